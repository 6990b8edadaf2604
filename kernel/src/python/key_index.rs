//! `KeyIndex`, over Arrow arrays.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::make_array;
use pyo3::prelude::*;

use super::{PyArray, binary, export};
use crate::key_index::{KeyIndex, Keys, Tokens};

type KeyArrays = (PyArray, PyArray, PyArray);

#[pyclass(name = "KeyIndex", frozen)]
pub struct PyKeyIndex(KeyIndex);

#[pymethods]
impl PyKeyIndex {
    #[new]
    fn new(py: Python, batches: Vec<KeyArrays>) -> PyResult<Self> {
        let batches = batches.into_iter().map(keys).collect::<PyResult<_>>()?;
        Ok(Self(py.detach(|| KeyIndex::new(batches))))
    }

    fn has_repeats(&self, py: Python) -> bool {
        py.detach(|| self.0.has_repeats())
    }

    fn order(&self, py: Python) -> PyArray {
        export(Arc::new(py.detach(|| self.0.order())))
    }

    fn find(&self, py: Python, sought: KeyArrays) -> PyResult<PyArray> {
        let sought = keys(sought)?;
        Ok(export(Arc::new(py.detach(|| self.0.find(&sought)))))
    }
}

fn keys((tokens, partitions, clusterings): KeyArrays) -> PyResult<Keys> {
    let tokens = match make_array(tokens.0.clone()).as_primitive_opt() {
        Some(numbers) => Tokens::Numbers(numbers.clone()),
        None => Tokens::Bytes(binary(tokens)?),
    };
    Ok(Keys {
        tokens,
        partitions: binary(partitions)?,
        clusterings: binary(clusterings)?,
    })
}
