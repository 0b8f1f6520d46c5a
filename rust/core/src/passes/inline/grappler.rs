//! The two ends of a trip through TensorFlow's function optimizer: a graph that is light and safe
//! to hand over, and taking the result back.

use hashbrown::HashSet;

use super::{KeptCall, Options, Report, is_plain_call, target};
use crate::{
    Result, bail,
    graph::{Attr, Attrs, Body, Graph, Link, NodeId, Role, Scope},
    passes::effects::CallGraph,
    tensor::{DType, Tensor},
};

/// Marks a constant whose value was held back, with its position among those.
const HELD: &str = "_tfedit_held";
const SMALLEST_HELD: usize = 1024;
/// Waits for every call, as Grappler leaves a stateful one alone if nothing does.
const SINK: &str = "tfedit/all_calls";

const FUNCTIONAL_OPS: [&str; 6] = ["If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile"];
/// Has Grappler, or later the runtime, turn a functional op into Switch and Merge nodes.
pub const LOWER: &str = "_lower_using_switch_merge";
const WAS_TO_LOWER: &str = "_tfedit_was_to_lower";

pub struct Trip {
    /// What Grappler gets.
    pub graph: Graph,
    /// The nodes that must come back under their names; the last is the sink.
    pub fetches: Vec<String>,
    held: Vec<Tensor>,
}

impl Trip {
    pub fn prepare(original: &mut Graph, options: &Options, lower_control_flow: bool) -> Result<Self> {
        original.finish_edits()?;
        let mut graph = original.clone();
        let calls = CallGraph::of(&graph, &[Scope::Main])?;
        // Grappler aborts the process on some faults, and runs out of memory on runaway growth.
        let scopes: Vec<_> =
            std::iter::once(Scope::Main).chain(calls.order.iter().map(|&id| id.into())).collect();
        for &scope in &scopes {
            if let Some(problem) = graph.body(scope)?.problems(true).first() {
                bail!(Invalid, "Grappler cannot take this graph: {problem}");
            }
        }
        if let Some(&id) = calls.order.iter().find(|&&id| calls.is_recursive(id)) {
            bail!(
                Invalid,
                "Grappler cannot take the recursive function '{}'; use the native engine",
                graph.function(id)?.name()
            );
        }
        let main = graph.main();
        super::Inliner::new(&graph, options)?.admit(
            &graph,
            main,
            &Vec::from_iter(main.nodes().filter(|&id| is_plain_call(main, id))),
        )?;

        let is_fetched = |&id: &NodeId| !main.is_used(id) || main.is_exposed(id) || main.is_placeholder(id);
        let mut fetches: Vec<_> = main
            .nodes()
            .filter(is_fetched)
            .chain(options.fetched.iter().copied())
            .map(|id| main.name(id).to_owned())
            .collect();
        order_calls_after_effects(&mut graph, &calls)?;
        let main = graph.main_mut();
        let (waited, sink) =
            (Vec::from_iter(main.nodes().filter(|&id| is_plain_call(main, id))), main.unique_name(SINK));
        let sink_id = main.push_node(&sink, "NoOp", "", Attrs::default());
        waited.into_iter().for_each(|call| main.ensure_control(sink_id, call));
        fetches.push(sink);
        let mut held = Vec::new();
        for &scope in &scopes {
            let has_effects =
                graph.body(scope).map(|body| body.nodes().any(|id| calls.has_effect(&graph, body, id)))?;
            let body = graph.body_mut(scope)?;
            fill_defaults_and_hold_back(body, &mut held)?;
            set_lowering(body, lower_control_flow)?;
            if has_effects {
                order_outputs_after_effects(body)?;
            }
        }
        // Functions that only a SavedModel's objects name need not make the trip.
        let called: HashSet<_> = calls.order.iter().collect();
        graph.discard_functions(&Vec::from_iter(
            graph.functions().map(|(id, _)| id).filter(|id| !called.contains(id)),
        ));
        Ok(Self { graph, fetches, held })
    }

    /// Gives `original` the nodes of `result`. Those that kept their names keep their identity.
    pub fn finish(&self, original: &mut Graph, mut result: Graph) -> Result<Report> {
        for scope in result.scopes() {
            let body = result.body_mut(scope)?;
            for id in body.with_ops(&FUNCTIONAL_OPS) {
                if body.drop_attr(id, WAS_TO_LOWER) {
                    body.put_attr(id, LOWER, true)?;
                }
            }
            for id in body.with_ops(&["Const"]) {
                let position = body.attr(id, HELD).and_then(Attr::int);
                if let Some(value) = position.and_then(|position| self.held.get(position as usize)) {
                    body.drop_attr(id, HELD);
                    body.put_attr(id, "value", value.clone())?;
                }
            }
        }
        let main = result.main_mut();
        main.discard(&Vec::from_iter(self.fetches.last().and_then(|sink| main.find(sink))));
        main.drop_dangling_colocation();
        if let Some(problem) = result.check(false)?.first() {
            bail!(
                Invalid,
                "Grappler's result is broken, so nothing was changed; use the native engine: {problem}"
            );
        }
        result.remove_unused_functions(&[])?;
        let before = call_names(original.main());
        original.atomically(|graph| {
            let unused = graph.unused_functions()?;
            let renames = graph.import_functions(&mut result)?;
            take_nodes(graph.main_mut(), result.main())?;
            graph.remove_unused_functions(&unused)?;
            // A rewritten function gets its name back once the original is gone.
            let freed = renames.iter().filter(|(old, _)| graph.find_function(old).is_none());
            let freed: Vec<_> =
                freed.filter_map(|(old, new)| Some((graph.find_function(new)?, old))).collect();
            graph.rename_functions(&freed)
        })?;
        let main = original.main();
        let kept = main.nodes().filter(|&id| is_plain_call(main, id)).map(|id| {
            let (node, reason) = (main.name(id).to_owned(), "Grappler left it".to_owned());
            Ok(KeptCall { node, function: None, callee: target(main, id)?.0, reason })
        });
        let kept: Vec<_> = kept.collect::<Result<_>>()?;
        Ok(Report {
            inlined: before.iter().filter(|name| kept.iter().all(|call| call.node != **name)).count(),
            kept,
        })
    }
}

fn call_names(body: &Body) -> Vec<String> {
    body.nodes().filter(|&id| is_plain_call(body, id)).map(|id| body.name(id).to_owned()).collect()
}

fn fill_defaults_and_hold_back(body: &mut Body, held: &mut Vec<Tensor>) -> Result<()> {
    for id in body.nodes().collect::<Vec<_>>() {
        body.fill_default_attrs(id);
        if let Some(value) = body.constant(id)?.filter(|value| value.stored_size() >= SMALLEST_HELD) {
            let attrs = body
                .copy_attrs(id)
                .with("value", Tensor::zeros(value.dtype(), &value.shape())?)?
                .with(HELD, held.len() as i64)?;
            body.put_attrs(id, attrs);
            held.push(value);
        }
    }
    Ok(())
}

fn set_lowering(body: &mut Body, lowers: bool) -> Result<()> {
    for id in body.with_ops(&FUNCTIONAL_OPS) {
        if lowers {
            body.put_attr(id, LOWER, true)?;
        } else if body.has_flag(id, LOWER) {
            body.put_attrs(id, body.copy_attrs(id).with(LOWER, false)?.with(WAS_TO_LOWER, true)?);
        }
    }
    Ok(())
}

/// Grappler lets a function's reads start before its inputs are there, unless a control edge forbids it.
fn order_calls_after_effects(graph: &mut Graph, calls: &CallGraph) -> Result<()> {
    let (after_effects, body) = (calls.after_effects(graph, graph.main()), graph.main_mut());
    for id in
        body.nodes().filter(|&id| body.call_kind(id).first_argument_slot().is_some()).collect::<Vec<_>>()
    {
        for input in body.inputs(id).filter(|input| after_effects.contains(input.node)).collect::<Vec<_>>() {
            let anchor = body.control_anchor(input, id)?;
            body.ensure_control(id, anchor);
        }
    }
    Ok(())
}

/// Grappler keeps a function's effects only for callers that wait for the call by a control edge.
fn order_outputs_after_effects(body: &mut Body) -> Result<()> {
    let Some(interface) = body.interface().cloned() else { return Ok(()) };
    let effects: Vec<_> = interface.control_returns.iter().flat_map(|&id| body.control_inputs(id)).collect();
    for &output in interface.returns.iter().filter(|_| !effects.is_empty()) {
        // A loop must return its handles as it got them.
        let dtype = body.declared_dtype(output).filter(|&dtype| dtype != DType::RESOURCE);
        if let Some((tensor, dtype)) = body.input(output, 0).zip(dtype) {
            let name = body.unique_name("after_effects");
            let identity = body.push_node(&name, "Identity", "", Attrs::default().with("T", dtype)?);
            body.push_link(identity, Link::Data(tensor));
            effects.iter().for_each(|&effect| body.ensure_control(identity, effect));
            body.relink(body.data_edges(output)[0], Link::Data(identity.output(0)));
        }
    }
    Ok(())
}

fn take_nodes(body: &mut Body, new: &Body) -> Result<()> {
    let gone: Vec<_> = body.nodes().filter(|&id| new.find(body.name(id)).is_none()).collect();
    if let Some(&id) = gone.iter().find(|&&id| body.is_exposed(id)) {
        bail!(
            Invalid,
            "Grappler dropped {}, which the model names; use the native engine",
            body.describe(id)
        );
    }
    body.nodes().collect::<Vec<_>>().into_iter().for_each(|id| body.unlink_where(id, |_| true));
    body.discard(&gone);
    let mut own = vec![None; new.id_limit()];
    for id in new.nodes() {
        let node =
            body.find(new.name(id)).unwrap_or_else(|| body.push_node(new.name(id), "", "", Attrs::default()));
        body.put_op(node, new.op(id));
        body.put_device(node, new.device(id));
        body.put_attrs(node, new.copy_attrs(id));
        own[id.index()] = Some(node);
    }
    for (id, node) in
        new.entries().filter(|&id| new.role(id) == Role::Op).filter_map(|id| Some((id, own[id.index()]?)))
    {
        for link in new.links(id).filter_map(|link| Some(link.with_node(own[link.node().index()]?))) {
            body.push_link(node, link);
        }
    }
    Ok(())
}
