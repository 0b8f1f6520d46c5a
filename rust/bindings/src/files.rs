//! Loading and saving.

use std::{ffi::OsString, path::PathBuf};

use bytes::Bytes;
use pyo3::{prelude::*, types::PyBytes};
use tfedit_core::{
    formats::{self, Encoding, LoadOptions, Message, text::Unknown},
    graph::ExportOptions,
};

use crate::{body::Body, errors::Outcome, handle::Store, tensors::share};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(load_file, module)?)?;
    module.add_function(wrap_pyfunction!(load_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(save, module)?)?;
    module.add_function(wrap_pyfunction!(save_model, module)?)?;
    module.add_function(wrap_pyfunction!(save_meta_graph, module)?)?;
    module.add_function(wrap_pyfunction!(save_checkpoint, module)?)?;
    module.add_function(wrap_pyfunction!(is_from_saved_model, module)?)?;
    module.add_function(wrap_pyfunction!(has_saved_state, module)?)?;
    module.add_function(wrap_pyfunction!(pack, module)?)?;
    module.add_function(wrap_pyfunction!(unpack, module)?)?;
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
fn save_model(
    py: Python<'_>,
    graph: &Body,
    path: PathBuf,
    drops_object_graph: bool,
    size_limit: Option<usize>,
) -> Outcome<()> {
    let most = ExportOptions::default().size_limit;
    let options = ExportOptions { drops_object_graph, size_limit: size_limit.unwrap_or(most).min(most) };
    graph.handle.detached(py, |graph| Ok(formats::save_model(graph, &path, options)?))
}

#[pyfunction]
fn save_meta_graph(py: Python<'_>, graph: &Body, path: PathBuf, prefix: Option<PathBuf>) -> Outcome<()> {
    let prefix = prefix.as_deref();
    graph.handle.detached(py, |graph| Ok(formats::save_meta_graph(graph, &path, prefix)?))
}

#[pyfunction]
fn save_checkpoint(py: Python<'_>, graph: &Body, prefix: PathBuf) -> Outcome<()> {
    graph.handle.detached(py, |graph| Ok(formats::save_checkpoint(graph, &prefix)?))
}

#[pyfunction]
fn is_from_saved_model(py: Python<'_>, graph: &Body) -> Outcome<bool> {
    graph.handle.graph(py, |graph| Ok(graph.is_from_saved_model()))
}

#[pyfunction]
fn has_saved_state(py: Python<'_>, graph: &Body) -> Outcome<bool> {
    graph.handle.detached(py, |graph| Ok(graph.has_saved_state()?))
}

type Files<'py> = Vec<(OsString, Bound<'py, PyBytes>)>;

/// None for a graph that its GraphDef holds in full.
#[pyfunction]
fn pack<'py>(py: Python<'py>, graph: &Body) -> Outcome<Option<Files<'py>>> {
    let parcel = graph
        .handle
        .detached(py, |graph| Ok(graph.is_model().then(|| formats::pack(graph)).transpose()?))?;
    let convert = |(name, contents): (PathBuf, Bytes)| (name.into(), PyBytes::new(py, &contents));
    Ok(parcel.map(|parcel| parcel.into_iter().map(convert).collect()))
}

#[pyfunction]
fn unpack(py: Python<'_>, files: Files<'_>) -> Outcome<Store> {
    let parcel = files.into_iter().map(|(name, contents)| Ok((name.into(), share(&contents)?)));
    let parcel = parcel.collect::<PyResult<_>>()?;
    Ok(py.detach(|| formats::unpack(parcel))?.into())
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
