//! The core's errors as the exceptions of `tfedit.errors`.

use std::io;

use pyo3::prelude::*;
use tfedit_core::{Error, ErrorKind};

pub type Outcome<T> = Result<T, Failure>;

/// Becomes an exception only at the boundary, so it can be made while detached from Python.
pub enum Failure {
    Core(Error),
    Python(PyErr),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Core(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let error = match failure {
            Failure::Core(error) => error,
            Failure::Python(error) => return error,
        };
        let class = match error.kind() {
            ErrorKind::NotFound => "NotFoundError",
            ErrorKind::Invalid => "EditError",
            ErrorKind::Format => "FormatError",
            ErrorKind::Limit => "LimitError",
            ErrorKind::Io(io::ErrorKind::NotFound) => "MissingFileError",
            ErrorKind::Io(io::ErrorKind::PermissionDenied) => "FilePermissionError",
            ErrorKind::Io(_) => "FileError",
        };
        Python::attach(|py| {
            let exception = py
                .import("tfedit.errors")
                .and_then(|errors| errors.call_method1(class, (error.to_string(),)));
            exception.map_or_else(|failure| failure, PyErr::from_value)
        })
    }
}
