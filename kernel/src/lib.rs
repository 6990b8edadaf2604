//! ringsync's per-cell work: buffers in, Arrow or bytes out. Only `python` knows of Python.

mod cursor;
mod error;
mod index;
mod merge;
mod output;
mod python;
mod sstable;
mod table;
mod token;
mod value;
mod write;

use pyo3::prelude::*;

#[pymodule]
fn _kernel(module: &Bound<'_, PyModule>) -> PyResult<()> {
    python::register(module)
}
