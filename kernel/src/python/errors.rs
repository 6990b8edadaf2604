//! Kernel failures as Python exceptions, and back.

use pyo3::exceptions::PyException;
use pyo3::{PyErr, create_exception};

use crate::error::{Error, Failure};

create_exception!(_kernel, Corrupt, PyException);
create_exception!(_kernel, Refused, PyException);

type Key = Vec<Option<Vec<u8>>>;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        convert(error, 0)
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Failure::Caller(Box::new(error)).into()
    }
}

fn convert(error: Error, input: usize) -> PyErr {
    match *error.0 {
        Failure::Input(input, cause) => convert(cause, input),
        Failure::Truncated => Corrupt::new_err(("a structure is cut short", input)),
        Failure::Corrupt(reason) => Corrupt::new_err((reason, input)),
        Failure::Refused(reason) => Refused::new_err((reason, "", Key::new())),
        Failure::RefusedAt {
            reason,
            column,
            key,
        } => Refused::new_err((reason, column, key)),
        Failure::Caller(cause) => match cause.downcast::<PyErr>() {
            Ok(cause) => *cause,
            Err(_) => PyException::new_err("a callback failed"),
        },
    }
}
