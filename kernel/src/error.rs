//! The kernel's failures. `python::errors` turns them into exceptions.

use std::any::Any;

pub type Result<T> = std::result::Result<T, Error>;

/// Boxed, so that a `Result` stays small on the paths that run for every cell.
pub struct Error(pub Box<Failure>);

pub enum Failure {
    /// A buffer ended before the structure in it did.
    Truncated,
    Corrupt(String),
    /// A failure while reading the merge input of this number.
    Input(usize, Error),
    /// A value that cannot be carried exactly.
    Refused(String),
    /// A refusal, with the place of the value.
    RefusedAt {
        reason: String,
        column: String,
        key: Vec<Option<Vec<u8>>>,
    },
    /// The caller's own error, passed through untouched.
    Caller(Box<dyn Any + Send>),
}

impl From<Failure> for Error {
    #[cold]
    fn from(failure: Failure) -> Self {
        Self(Box::new(failure))
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        refused(error.to_string())
    }
}

impl Error {
    pub fn is_truncated(&self) -> bool {
        matches!(*self.0, Failure::Truncated)
    }

    #[cold]
    pub fn in_input(self, input: usize) -> Self {
        Failure::Input(input, self).into()
    }

    /// Why a value could not be decoded or encoded.
    pub fn into_reason(self) -> String {
        match *self.0 {
            Failure::Refused(reason) | Failure::Corrupt(reason) => reason,
            _ => "the value is malformed".into(),
        }
    }

    #[cold]
    pub fn at(self, column: &str, key: Vec<Option<Vec<u8>>>) -> Self {
        Failure::RefusedAt {
            reason: self.into_reason(),
            column: column.into(),
            key,
        }
        .into()
    }
}

#[cold]
pub fn truncated() -> Error {
    Failure::Truncated.into()
}

#[cold]
pub fn corrupt(reason: impl Into<String>) -> Error {
    Failure::Corrupt(reason.into()).into()
}

#[cold]
pub fn refused(reason: impl Into<String>) -> Error {
    Failure::Refused(reason.into()).into()
}
