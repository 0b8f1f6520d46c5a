//! Loading and saving.

use std::path::PathBuf;

use pyo3::{prelude::*, types::PyBytes};
use tfedit_core::formats::{self, Encoding, LoadOptions, Message, text::Unknown};

use crate::{body::Body, errors::Outcome, handle::Store, tensors::share};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(load_file, module)?)?;
    module.add_function(wrap_pyfunction!(load_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(save, module)?)?;
    module.add_function(wrap_pyfunction!(to_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(to_text, module)?)
}

fn text_encoding(drop_unknown: bool) -> Encoding {
    Encoding::Text(if drop_unknown { Unknown::Drop } else { Unknown::Refuse })
}

#[pyfunction]
fn load_file(
    py: Python<'_>,
    path: PathBuf,
    tags: Option<Vec<String>>,
    lazy: bool,
    checkpoint: Option<PathBuf>,
) -> Outcome<Store> {
    Ok(py.detach(|| formats::load(&path, &LoadOptions { tags, lazy, checkpoint }))?.into())
}

#[pyfunction]
fn load_bytes(
    py: Python<'_>,
    data: &Bound<'_, PyBytes>,
    tags: Option<Vec<String>>,
    checkpoint: Option<PathBuf>,
) -> Outcome<Store> {
    let bytes = share(data)?;
    Ok(py.detach(|| formats::load_bytes(bytes, &LoadOptions { tags, lazy: false, checkpoint }))?.into())
}

#[pyfunction]
fn save(py: Python<'_>, graph: &Body, path: PathBuf, text: bool, drop_unknown: bool) -> Outcome<()> {
    let encoding = if text { text_encoding(drop_unknown) } else { Encoding::Binary };
    graph.handle.detached(py, |graph| Ok(formats::save(graph, &path, encoding)?))
}

#[pyfunction]
fn to_bytes(py: Python<'_>, graph: &Body) -> Outcome<Py<PyBytes>> {
    graph.handle.detached(py, |graph| {
        let rope = formats::encode(graph)?;
        let mut filled = Ok(());
        let bytes = Python::attach(|py| {
            let fill = |target: &mut [u8]| {
                filled = py.detach(|| rope.fill(target));
                Ok(())
            };
            PyBytes::new_with(py, rope.size(), fill).map(Bound::unbind)
        })?;
        Ok(filled.map(|()| bytes)?)
    })
}

#[pyfunction]
fn to_text(py: Python<'_>, graph: &Body, drop_unknown: bool) -> Outcome<String> {
    graph.handle.detached(py, |graph| {
        let mut text = Vec::new();
        formats::write(&formats::encode(graph)?, Message::GraphDef, text_encoding(drop_unknown), &mut text)?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    })
}
