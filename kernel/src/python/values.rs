//! Functions over whole arrays of values and keys.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, StringArray, make_array};
use arrow_pyarrow::PyArrowType;
use arrow_schema::DataType;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::describe::{PyTable, cql_type, partitioner};
use super::read::to_slices;
use super::{PyArray, binary, export};
use crate::error::{Result, refused};
use crate::output::PartitionColumns;
use crate::token::Rank;
use crate::value::decode::ColumnBuilder;
use crate::value::{encode, hashes, json, plain_numbers};

#[pyfunction]
pub fn arrow_type(described: &Bound<PyAny>) -> PyResult<PyArrowType<DataType>> {
    Ok(PyArrowType(cql_type(described)?.arrow()))
}

#[pyfunction]
pub fn stored_width(described: &Bound<PyAny>) -> PyResult<Option<usize>> {
    Ok(cql_type(described)?.width())
}

#[pyfunction]
pub fn decode(described: &Bound<PyAny>, values: PyArray, empty_as_null: bool) -> PyResult<PyArray> {
    let mut builder = ColumnBuilder::new(&cql_type(described)?, empty_as_null);
    let values = binary(values)?;
    let decoded = described.py().detach(|| {
        let pushed = values.iter().try_for_each(|value| builder.push(value));
        pushed.map_err(|error| refused(error.into_reason()))?;
        builder.finish()
    });
    Ok(export(decoded?))
}

#[pyfunction]
pub fn to_json(py: Python, values: PyArray) -> PyResult<PyArray> {
    let texts = py.detach(|| json::to_json(&make_array(values.0)))?;
    Ok(export(Arc::new(texts)))
}

#[pyfunction]
pub fn hmac_sha256(py: Python, key: &[u8], values: PyArray) -> PyResult<PyArray> {
    let values = binary(values)?;
    Ok(export(Arc::new(
        py.detach(|| hashes::hmac_sha256(key, &values)),
    )))
}

#[pyfunction]
pub fn blake2b_128(py: Python, salt: &[u8], values: PyArray) -> PyResult<PyArray> {
    let values = binary(values)?;
    Ok(export(Arc::new(
        py.detach(|| hashes::blake2b_128(salt, &values)),
    )))
}

fn text(array: PyArray) -> PyResult<StringArray> {
    let array = make_array(array.0).as_string_opt().cloned();
    array.ok_or_else(|| PyTypeError::new_err("expected an array of text"))
}

#[pyfunction]
pub fn are_plain_numbers(py: Python, texts: PyArray) -> PyResult<PyArray> {
    let texts = text(texts)?;
    let marks = py.detach(|| plain_numbers::are_plain(&texts));
    Ok(export(Arc::new(marks)))
}

#[pyfunction]
pub fn unscaled_numbers(
    py: Python,
    texts: PyArray,
    whole_digits: usize,
    scale: usize,
) -> PyResult<PyArray> {
    let texts = text(texts)?;
    let numbers = py.detach(|| plain_numbers::unscaled(&texts, whole_digits, scale));
    Ok(export(Arc::new(numbers)))
}

#[pyfunction]
pub fn partition_keys(py: Python, table: &PyTable, parts: Vec<PyArray>) -> PyResult<Vec<PyArray>> {
    let (partitioner, columns) = (table.0.partitioner, &table.0.partition_key);
    let parts: Vec<_> = parts.into_iter().map(|part| make_array(part.0)).collect();
    let types = columns.iter().map(|column| column.cql_type.arrow());
    if !types.eq(parts.iter().map(|part| part.data_type().clone())) {
        return Err(PyTypeError::new_err("the arrays are not the key's types"));
    }
    let encoded = py.detach(|| -> Result<_> {
        let (mut output, mut key) = (PartitionColumns::new(partitioner), Vec::new());
        let typed = columns.iter().zip(&parts);
        let typed = typed.map(|(column, part)| encode::Encoder::new(&column.cql_type, part));
        let encoders: Vec<_> = typed.collect();
        for row in 0..parts[0].len() {
            key.clear();
            encode::put_partition_key(encoders.iter(), row, &mut key)
                .map_err(|(part, error)| error.at(&columns[part].name, Vec::new()))?;
            output.push(partitioner.rank(&key), &key)?;
        }
        output.finish_with([])
    })?;
    Ok(encoded.into_iter().map(export).collect())
}

#[pyfunction]
pub fn rank(partitioner_name: &str, key: &[u8]) -> PyResult<Rank> {
    Ok(partitioner(partitioner_name)?.rank(key))
}

#[pyfunction]
pub fn union(py: Python, slices: (PyArray, PyArray, PyArray)) -> PyResult<(PyArray, PyArray)> {
    let slices = to_slices(slices)?;
    let (starts, ends) = py.detach(|| slices.union());
    Ok((export(Arc::new(starts)), export(Arc::new(ends))))
}
