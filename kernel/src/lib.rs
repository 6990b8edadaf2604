//! ringsync's per-cell work: buffers in, Arrow or bytes out. Only `python` knows of Python.

// The binding is the only caller of most of the kernel.
#![cfg_attr(not(feature = "python"), allow(dead_code))]

mod commitlog;
mod cursor;
mod delta;
mod error;
mod index;
mod key_index;
mod merge;
mod output;
#[cfg(feature = "python")]
mod python;
mod sstable;
mod table;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod testing_rows;
mod token;
mod value;
mod write;

#[cfg(feature = "python")]
use pyo3::prelude::*;

#[cfg(feature = "python")]
#[pymodule]
fn _kernel(module: &Bound<'_, PyModule>) -> PyResult<()> {
    python::register(module)
}
