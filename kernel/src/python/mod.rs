//! The binding. `bulk_io/_kernel.pyi` documents it. All real work runs with the GIL released.

mod commitlog;
pub mod describe;
pub mod errors;
mod index;
mod key_index;
mod read;
mod values;
mod write;

use arrow_array::{Array, ArrayRef, BinaryArray, cast::AsArray, make_array};
use arrow_data::ArrayData;
use arrow_pyarrow::PyArrowType;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

pub type PyArray = PyArrowType<ArrayData>;

pub fn export(array: ArrayRef) -> PyArray {
    PyArrowType(array.to_data())
}

pub fn binary(array: PyArray) -> PyResult<BinaryArray> {
    let array = make_array(array.0).as_binary_opt().cloned();
    array.ok_or_else(|| PyTypeError::new_err("expected a binary array"))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("Corrupt", py.get_type::<errors::Corrupt>())?;
    module.add("Refused", py.get_type::<errors::Refused>())?;
    module.add("PAGE_SIZE", crate::index::pages::PAGE_SIZE)?;
    module.add_class::<describe::PyTable>()?;
    module.add_class::<describe::PyLayout>()?;
    module.add_class::<read::PyEdges>()?;
    module.add_class::<read::PyMerge>()?;
    module.add_class::<read::PyDelta>()?;
    module.add_class::<read::PyEvents>()?;
    module.add_class::<commitlog::PyMutations>()?;
    module.add_class::<index::PyIndex>()?;
    module.add_class::<key_index::PyKeyIndex>()?;
    module.add_class::<write::PyRows>()?;
    module.add_class::<write::PySorter>()?;
    module.add_class::<write::PyRun>()?;
    module.add_class::<write::PyMergedRuns>()?;
    module.add_class::<write::PySSTableWriter>()?;
    module.add_function(wrap_pyfunction!(read::decompressed, module)?)?;
    module.add_function(wrap_pyfunction!(read::first_clustering_key, module)?)?;
    module.add_function(wrap_pyfunction!(index::may_hold, module)?)?;
    module.add_function(wrap_pyfunction!(values::arrow_type, module)?)?;
    module.add_function(wrap_pyfunction!(values::stored_width, module)?)?;
    module.add_function(wrap_pyfunction!(values::decode, module)?)?;
    module.add_function(wrap_pyfunction!(values::to_json, module)?)?;
    module.add_function(wrap_pyfunction!(values::hmac_sha256, module)?)?;
    module.add_function(wrap_pyfunction!(values::blake2b_128, module)?)?;
    module.add_function(wrap_pyfunction!(values::are_plain_numbers, module)?)?;
    module.add_function(wrap_pyfunction!(values::unscaled_numbers, module)?)?;
    module.add_function(wrap_pyfunction!(values::partition_keys, module)?)?;
    module.add_function(wrap_pyfunction!(values::rank, module)?)?;
    module.add_function(wrap_pyfunction!(values::union, module)?)?;
    Ok(())
}
