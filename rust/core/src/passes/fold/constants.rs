//! Turning nodes whose inputs are constants into constants.

use super::{
    evaluate::{evaluate, measure},
    view::SMALL_RESULT,
};
use crate::{
    Result,
    graph::{Attrs, Body, Graph, Link, NodeId, NodeSet, OUTPUT_SHAPES},
    passes::{
        boundary::{Boundary, Spared, each_body},
        sweep::sweep,
    },
    tensor::Tensor,
};

/// A constant up to this size is folded into one consumer even though others still need it.
const LARGEST_COPY: usize = 16 << 10;

/// Folds what [`evaluate`] knows, and drops the control edges that then wait for nothing. A folded
/// node keeps its name, and waits for all that its inputs did. Returns how many were folded.
pub fn fold_constants(graph: &mut Graph, boundary: &Boundary) -> Result<usize> {
    each_body(graph, |body| {
        let spared = Spared::new(body, boundary);
        let (mut idle, mut loosened, mut count) = (NodeSet::default(), Vec::new(), 0);
        for id in body.topological_order()? {
            let is_idle = |link: Link| matches!(link, Link::Control(source) if idle.contains(source));
            if body.control_inputs(id).any(|source| idle.contains(source)) {
                loosened.extend(body.control_inputs(id).filter(|&source| idle.contains(source)));
                body.unlink_where(id, is_idle);
            }
            if let Some(values) = folded_values(body, id, &spared) {
                loosened.extend(body.inputs(id).map(|input| input.node).chain([id]));
                replace(body, id, values)?;
                count += 1;
            }
            if (body.is_constant(id) || body.op(id) == "NoOp") && body.dependencies(id).next().is_none() {
                idle.insert(id);
            }
        }
        sweep(body, loosened, &spared);
        Ok(count)
    })
}

fn folded_values(body: &Body, id: NodeId, spared: &Spared) -> Option<Vec<Tensor>> {
    let first = body.input(id, 0).filter(|_| !spared.fixes(id))?;
    if matches!(body.op(id), "Shape" | "Size" | "Rank") && body.op(first.node) == "Placeholder" {
        return Some(vec![measure(body, id, body.shape(first)?.dims()?)?]);
    }
    let sources = || body.inputs(id).map(|input| input.node);
    if !sources().all(|source| body.is_constant(source) && !spared.fixes(source)) {
        return None;
    }
    let inputs = sources().map(|source| body.constant(source).ok()?).collect::<Option<Vec<_>>>()?;
    let values = evaluate(body, id, &inputs)?;

    let dies = |source: NodeId| {
        let is_own = |edge| body.user(edge) == id || body.link(edge).data().is_none();
        !spared.keeps(source) && body.uses(source).all(is_own)
    };
    let (mut read, mut freed, mut seen) = (0, 0, NodeSet::default());
    for (source, input) in sources().zip(&inputs).filter(|(source, _)| seen.insert(*source)) {
        read += input.stored_size();
        freed += if dies(source) { input.stored_size() } else { 0 };
    }
    let budget = read.min(LARGEST_COPY).max(freed).max(SMALL_RESULT as usize);
    let values = values.into_iter().map(|value| shortened(value, budget)).collect::<Option<Vec<_>>>()?;
    (values.iter().map(Tensor::stored_size).sum::<usize>() <= budget).then_some(values)
}

/// The value, spelled as one repeated element if it would otherwise take more than `budget` bytes.
fn shortened(value: Tensor, budget: usize) -> Option<Tensor> {
    if value.stored_size() <= budget { Some(value) } else { value.as_repeated().ok()? }
}

pub(super) fn constant_attrs(others: Attrs, value: Tensor) -> Result<Attrs> {
    others.with("dtype", value.dtype())?.with("value", value)
}

/// The attributes that say where and how the node runs, and that any op can have.
pub(super) fn annotations(body: &Body, id: NodeId) -> Attrs {
    let mut attrs = body.copy_attrs(id);
    let own = body.attrs(id).filter(|(key, _)| !key.starts_with('_') || *key == "_kernel");
    own.for_each(|(key, _)| attrs.remove(key));
    attrs
}

/// Gives the consumers of a node with several outputs a new constant for each.
fn replace(body: &mut Body, id: NodeId, mut values: Vec<Tensor>) -> Result<()> {
    let sources = body.inputs(id).map(|input| input.node).chain([id]);
    let controls = body.in_order(sources.flat_map(|source| body.control_inputs(source)).collect());
    for (value, port) in values.drain(1..).zip(1..) {
        if !body.tensor_uses(id.output(port)).is_empty() {
            let (name, device) = (format!("{}_{port}", body.name(id)), body.device(id).to_owned());
            let name = body.unique_name(&name);
            let extra = body.push_node(&name, "Const", &device, constant_attrs(Attrs::default(), value)?);
            controls.iter().for_each(|&control| body.ensure_control(extra, control));
            body.redirect(id.output(port), extra.output(0));
        }
    }
    let mut attrs = annotations(body, id);
    attrs.remove(OUTPUT_SHAPES);
    body.unlink_where(id, |link| link.data().is_some());
    controls.iter().for_each(|&control| body.ensure_control(id, control));
    body.put_op(id, "Const");
    body.put_attrs(id, constant_attrs(attrs, values.swap_remove(0))?);
    Ok(())
}
