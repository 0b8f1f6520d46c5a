//! The rewrites of a whole graph, and joining graphs.

use pyo3::prelude::*;
use tfedit_core::{
    Result, bail,
    graph::{self, Graph, Output, Scope},
    passes::{Boundary, fold, merge, structure},
};

use crate::{
    args::{Many, Ref},
    body::Body,
    errors::Outcome,
    graph::CutArg,
    handle::Handle,
    node::Node,
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Steps>()?;
    module.add_function(wrap_pyfunction!(merge_graphs, module)?)?;
    module.add_function(wrap_pyfunction!(copy_nodes, module)?)
}

fn whole(graph: &Body) -> Result<&Handle> {
    if graph.handle.scope != Scope::Main {
        bail!(Invalid, "this takes a whole graph; pass the function's graph, or what its to_graph() gives");
    }
    Ok(&graph.handle)
}

/// The steps of `tfedit.transforms`, for a graph and the inputs and outputs to spare.
#[pyclass(frozen, module = "tfedit._core")]
struct Steps {
    handle: Handle,
    boundary: Boundary,
}

impl Steps {
    fn run(
        &self,
        py: Python<'_>,
        step: impl FnOnce(&mut Graph, &Boundary) -> Result<usize> + Send,
    ) -> Outcome<usize> {
        self.handle.detached(py, |graph| Ok(step(graph, &self.boundary)?))
    }
}

#[pymethods]
impl Steps {
    #[new]
    #[pyo3(signature = (graph, inputs = None, outputs = None))]
    fn new(
        py: Python<'_>,
        graph: &Body,
        inputs: Option<Many<Ref>>,
        outputs: Option<Many<Ref>>,
    ) -> Outcome<Self> {
        let handle = whole(graph)?.clone();
        let boundary = handle.edit(py, |body| {
            let inputs = inputs.iter().flat_map(|all| &all.0).map(|input| input.tensor(&handle, body));
            let inputs = inputs.collect::<Result<_>>()?;
            let outputs = outputs.iter().flat_map(|all| &all.0).map(|output| output.target(&handle, body));
            Ok(Boundary { inputs, outputs: outputs.collect::<Result<_>>()? })
        })?;
        Ok(Self { handle, boundary })
    }

    fn knows_outputs(&self, py: Python<'_>) -> Outcome<bool> {
        self.handle.read(py, |body| Ok(self.boundary.knows_outputs(body)))
    }

    /// Raises now what the end of the outermost transaction would.
    fn verify(&self, py: Python<'_>) -> Outcome<()> {
        self.handle.detached(py, |graph| {
            Ok(graph.scopes().into_iter().try_for_each(|scope| graph.body(scope)?.verify_retyped())?)
        })
    }

    fn strip_unused_nodes(&self, py: Python<'_>, cuts: Vec<CutArg>) -> Outcome<usize> {
        self.run(py, |graph, boundary| {
            let cuts = cuts.into_iter().map(|cut| cut.resolve(&self.handle, graph.main_mut()));
            let cuts = cuts.collect::<Result<Vec<_>>>()?;
            structure::strip_unused_nodes(graph, boundary, &cuts)
        })
    }

    fn remove_nodes(&self, py: Python<'_>, ops: Many<String>, max_inputs: usize) -> Outcome<usize> {
        self.run(py, |graph, boundary| structure::remove_nodes(graph, boundary, &ops.0, max_inputs))
    }

    fn remove_training_nodes(&self, py: Python<'_>) -> Outcome<usize> {
        self.run(py, structure::remove_training_nodes)
    }

    fn remove_control_dependencies(&self, py: Python<'_>) -> Outcome<usize> {
        self.run(py, structure::remove_control_dependencies)
    }

    fn set_device(&self, py: Python<'_>, device: &str, if_default: bool) -> Outcome<usize> {
        self.run(py, |graph, _| structure::set_device(graph, device, if_default))
    }

    fn remove_attribute(&self, py: Python<'_>, key: &str, op: Option<&str>) -> Outcome<usize> {
        self.run(py, |graph, _| structure::remove_attribute(graph, key, op))
    }

    fn rename_attribute(&self, py: Python<'_>, old: &str, new: &str, op: Option<&str>) -> Outcome<usize> {
        self.run(py, |graph, _| structure::rename_attribute(graph, old, new, op))
    }

    fn rename_op(&self, py: Python<'_>, old: &str, new: &str) -> Outcome<usize> {
        self.run(py, |graph, _| structure::rename_op(graph, old, new))
    }

    fn add_default_attributes(&self, py: Python<'_>) -> Outcome<usize> {
        self.run(py, |graph, _| structure::add_default_attributes(graph))
    }

    fn strip_default_attributes(&self, py: Python<'_>) -> Outcome<usize> {
        self.run(py, |graph, _| structure::strip_default_attributes(graph))
    }

    fn merge_duplicate_nodes(&self, py: Python<'_>) -> Outcome<usize> {
        self.run(py, structure::merge_duplicate_nodes)
    }

    fn sort_by_execution_order(&self, py: Python<'_>) -> Outcome<usize> {
        self.run(py, |graph, _| structure::sort_by_execution_order(graph))
    }

    fn obfuscate_names(&self, py: Python<'_>) -> Outcome<usize> {
        self.run(py, structure::obfuscate_names)
    }

    fn fold_constants(&self, py: Python<'_>) -> Outcome<usize> {
        self.run(py, fold::fold_constants)
    }

    fn fold_batch_norms(&self, py: Python<'_>) -> Outcome<usize> {
        self.run(py, fold::fold_batch_norms)
    }
}

fn tensors<'a>(
    handle: &Handle,
    body: &mut graph::Body,
    refs: impl Iterator<Item = &'a Ref>,
) -> Result<Vec<Output>> {
    refs.map(|tensor| tensor.tensor(handle, body)).collect()
}

#[pyfunction]
fn merge_graphs(
    py: Python<'_>,
    graph: &Body,
    other: &Body,
    prefix: &str,
    input_map: Vec<(Ref, Ref)>,
    output_map: Vec<(Ref, Ref)>,
) -> Outcome<Vec<Node>> {
    let sides = |is_own: bool| {
        let inputs = input_map.iter().map(move |(theirs, own)| if is_own { own } else { theirs });
        inputs.chain(output_map.iter().map(move |(own, theirs)| if is_own { own } else { theirs }))
    };
    whole(graph).and(whole(other))?;
    // The two may be one graph, whose lock cannot be taken twice.
    let (copy, theirs) = other.handle.detached(py, |graph| {
        let theirs = tensors(&other.handle, graph.main_mut(), sides(false));
        let place = "in the merged graph, which has the keys of input_map and the values of output_map";
        Ok((graph.clone(), theirs.map_err(|error| error.within(place))?))
    })?;
    let handle = &graph.handle;
    handle.detached(py, |graph| {
        let mut pairs = theirs.into_iter().zip(tensors(handle, graph.main_mut(), sides(true))?);
        let inputs = pairs.by_ref().take(input_map.len()).collect();
        let joints = merge::Joints { inputs, outputs: pairs.map(|(theirs, own)| (own, theirs)).collect() };
        Ok(handle.nodes(merge::merge(graph, copy, prefix, &joints)?))
    })
}

#[pyfunction]
fn copy_nodes(
    py: Python<'_>,
    body: &Body,
    nodes: Many<Ref>,
    old_prefix: &str,
    prefix: &str,
    input_map: Vec<(Ref, Ref)>,
) -> Outcome<Vec<Node>> {
    let handle = &body.handle;
    handle.edit_detached(py, |body| {
        let olds = tensors(handle, body, input_map.iter().map(|pair| &pair.0))?;
        let news = tensors(handle, body, input_map.iter().map(|pair| &pair.1))?;
        let (ids, inputs) = (nodes.nodes(handle, body)?, Vec::from_iter(olds.into_iter().zip(news)));
        let prefix = merge::Prefix { old: old_prefix, new: prefix };
        Ok(handle.nodes(merge::copy_nodes(body, &ids, prefix, &inputs)?))
    })
}
