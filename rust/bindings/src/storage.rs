//! Writing files that are not graphs.

use std::{io::Write, path::PathBuf};

use pyo3::prelude::*;
use tfedit_core::io;

use crate::errors::Outcome;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(write_file, module)?)
}

/// A failure leaves any old file whole.
#[pyfunction]
fn write_file(py: Python<'_>, path: PathBuf, data: &[u8]) -> Outcome<()> {
    Ok(py.detach(|| io::write_file(&path, |file| Ok(file.write_all(data)?)))?)
}
