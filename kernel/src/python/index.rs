//! Reading the indexes and the Bloom filter.

use std::sync::Mutex;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use super::describe::{PyLayout, PyTable, partitioner};
use super::read::{Data, locked};
use super::{PyArray, binary};
use crate::error::Result;
use crate::index::big::BigIndex;
use crate::index::bti::BtiIndex;
use crate::index::pages::Pages;
use crate::index::{PartitionIndex, bloom, confirm};
use crate::sstable::scanner::Scanner;
use crate::token::{Partitioner, Rank};

#[derive(FromPyObject)]
pub struct PagedFile {
    size: u64,
    page_size: u64,
    page: Py<PyAny>,
}

impl From<PagedFile> for Pages {
    fn from(file: PagedFile) -> Self {
        let fetch = move |number: u64| {
            Python::attach(|py| {
                let page = file.page.bind(py).call1((number,))?;
                let page = page.extract::<PyBackedBytes>().map_err(PyErr::from)?;
                Ok(page.to_vec())
            })
        };
        Self::new(file.size, file.page_size, Box::new(fetch))
    }
}

/// A key's number, its partition's start and end, and where its row index is.
type PyFound = (usize, u64, u64, Option<u64>);
/// A block's offset, the timestamp of the range deletion open there, and its first key.
type PyBlock = (u64, Option<i64>, Option<Vec<u8>>);

#[pyclass(name = "Index", frozen)]
pub struct PyIndex(Partitioner, Mutex<Box<dyn PartitionIndex>>);

#[pymethods]
impl PyIndex {
    #[staticmethod]
    fn big(
        partitioner_name: &str,
        data_length: u64,
        index: PagedFile,
        summary: Option<PagedFile>,
    ) -> PyResult<Self> {
        let partitioner = partitioner(partitioner_name)?;
        let index = BigIndex {
            partitioner,
            data_length,
            index: index.into(),
            summary: summary.map(Into::into),
            resume_at: 0,
        };
        Ok(Self(partitioner, Mutex::new(Box::new(index))))
    }

    #[staticmethod]
    fn bti(
        partitioner_name: &str,
        data_length: u64,
        partitions: PagedFile,
        rows: PagedFile,
    ) -> PyResult<Self> {
        let partitioner = partitioner(partitioner_name)?;
        let index = BtiIndex {
            partitioner,
            data_length,
            partitions: partitions.into(),
            rows: rows.into(),
        };
        Ok(Self(partitioner, Mutex::new(Box::new(index))))
    }

    fn around(&self, py: Python, rank: Rank, key: &[u8]) -> PyResult<Vec<u64>> {
        let token = match self.0 {
            Partitioner::ByteOrdered => self.0.token(key),
            _ => (rank, &[][..]),
        };
        Ok(py.detach(|| locked(&self.1).around(token))?)
    }

    fn find(&self, py: Python, keys: PyArray) -> PyResult<Vec<PyFound>> {
        let keys = binary(keys)?;
        Ok(py.detach(|| -> Result<_> {
            let mut index = locked(&self.1);
            let mut all = Vec::new();
            for (number, key) in keys.iter().enumerate() {
                let found = index.find(key.unwrap_or_default())?;
                all.extend(found.map(|found| (number, found.start, found.end, found.row_index)));
            }
            Ok(all)
        })?)
    }

    #[pyo3(signature = (row_index, layout, table=None))]
    fn blocks(
        &self,
        py: Python,
        row_index: u64,
        layout: &PyLayout,
        table: Option<&PyTable>,
    ) -> PyResult<Vec<PyBlock>> {
        let table = table.map(|table| &*table.0);
        let blocks = py.detach(|| locked(&self.1).blocks(row_index, table, &layout.0))?;
        let blocks = blocks.into_iter().map(|block| {
            let open = block.open.exists().then_some(block.open.timestamp);
            (block.offset, open, block.first)
        });
        Ok(blocks.collect())
    }

    #[staticmethod]
    fn keys_at(py: Python, data: Data) -> PyResult<Vec<Vec<u8>>> {
        let (mut window, spans) = data.open()?;
        Ok(py.detach(|| confirm::keys_at(&mut window, &spans))?)
    }

    #[staticmethod]
    fn skip(
        py: Python,
        table: &PyTable,
        layout: &PyLayout,
        data: Data,
    ) -> PyResult<(u64, bool, Option<i64>)> {
        let (window, spans) = data.open()?;
        let [span] = spans[..] else {
            return Err(PyValueError::new_err("one span is needed"));
        };
        let mut scanner = Scanner::new(table.0.clone(), layout.0.clone(), window, spans);
        let stop = py.detach(|| confirm::skip(&mut scanner, span))?;
        let open = stop.open.exists().then_some(stop.open.timestamp);
        Ok((stop.position, stop.ends_partition, open))
    }
}

#[pyfunction]
#[pyo3(signature = (filter, words, keys, partitions=None))]
pub fn may_hold(
    py: Python,
    filter: PagedFile,
    words: bool,
    keys: PyArray,
    partitions: Option<u64>,
) -> PyResult<Vec<bool>> {
    let keys = binary(keys)?;
    let keys: Vec<_> = keys.iter().map(Option::unwrap_or_default).collect();
    Ok(py.detach(|| bloom::may_hold(&mut filter.into(), words, &keys, partitions))?)
}
