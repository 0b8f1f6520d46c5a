//! Calls on what a model adds to its graph.

mod signatures;
mod variables;

use std::path::PathBuf;

use pyo3::prelude::*;
use tfedit_core::graph::{Graph, NodeId};

use crate::{
    args::{Many, Ref},
    body::Body,
    errors::Outcome,
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(tags, module)?)?;
    module.add_function(wrap_pyfunction!(set_tags, module)?)?;
    module.add_function(wrap_pyfunction!(assets, module)?)?;
    module.add_function(wrap_pyfunction!(init_ops, module)?)?;
    module.add_function(wrap_pyfunction!(collection_names, module)?)?;
    module.add_function(wrap_pyfunction!(collection_nodes, module)?)?;
    module.add_function(wrap_pyfunction!(remove_collection, module)?)?;
    module.add_function(wrap_pyfunction!(release, module)?)?;
    module.add_function(wrap_pyfunction!(has_object_graph, module)?)?;
    module.add_function(wrap_pyfunction!(drop_object_graph, module)?)?;
    signatures::register(module)?;
    variables::register(module)
}

fn names(graph: &Graph, ids: Vec<NodeId>) -> Vec<String> {
    ids.into_iter().map(|id| graph.main().name(id).to_owned()).collect()
}

#[pyfunction]
fn tags(py: Python<'_>, graph: &Body) -> Outcome<Vec<String>> {
    graph.handle.graph(py, |graph| Ok(graph.tags().to_vec()))
}

#[pyfunction]
fn set_tags(py: Python<'_>, graph: &Body, tags: Vec<String>) -> Outcome<()> {
    graph.handle.graph(py, |graph| {
        graph.set_tags(tags);
        Ok(())
    })
}

#[pyfunction]
fn assets(py: Python<'_>, graph: &Body) -> Outcome<Vec<(String, String, Option<PathBuf>)>> {
    graph.handle.graph(py, |graph| {
        let assets = graph.assets()?.into_iter();
        Ok(assets.map(|asset| (asset.name, graph.main().tensor_name(asset.tensor), asset.path)).collect())
    })
}

#[pyfunction]
fn init_ops(py: Python<'_>, graph: &Body) -> Outcome<Vec<String>> {
    graph.handle.graph(py, |graph| Ok(names(graph, graph.init_ops())))
}

#[pyfunction]
fn collection_names(py: Python<'_>, graph: &Body) -> Outcome<Vec<String>> {
    graph.handle.graph(py, |graph| Ok(graph.collection_names()))
}

#[pyfunction]
fn collection_nodes(py: Python<'_>, graph: &Body, key: &str) -> Outcome<Vec<String>> {
    graph.handle.graph(py, |graph| {
        graph.require_collection(key)?;
        Ok(names(graph, graph.collection_nodes(key)))
    })
}

#[pyfunction]
fn remove_collection(py: Python<'_>, graph: &Body, key: &str) -> Outcome<()> {
    graph.handle.graph(py, |graph| Ok(graph.remove_collection(key)?))
}

#[pyfunction]
fn release(py: Python<'_>, graph: &Body, nodes: Many<Ref>) -> Outcome<()> {
    let handle = &graph.handle;
    handle.detached(py, |graph| Ok(graph.release(&nodes.nodes(handle, graph.main())?)?))
}

#[pyfunction]
fn has_object_graph(py: Python<'_>, graph: &Body) -> Outcome<bool> {
    graph.handle.graph(py, |graph| Ok(graph.has_object_graph()))
}

#[pyfunction]
fn drop_object_graph(py: Python<'_>, graph: &Body) -> Outcome<()> {
    graph.handle.graph(py, |graph| {
        graph.drop_object_graph();
        Ok(())
    })
}
