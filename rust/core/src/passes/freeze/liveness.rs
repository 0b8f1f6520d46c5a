//! Which resources the outputs' values depend on.
//!
//! It follows data edges, through calls one output at a time. A control edge only counts for the
//! predicates that decide whether its source runs: tracing has every output wait for every write.

use hashbrown::{HashMap, HashSet};

use super::flow::{Calls, Resource, Site, Value};
use crate::{
    Result,
    graph::{CallKind, Flow, Graph, Link, Role, Scope},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Need {
    Value(Value),
    /// The node runs on the values of all its inputs.
    Node(Site),
    /// It matters whether the node runs.
    Gate(Site),
    /// It matters whether, and how often, the function runs.
    Entry(Scope),
    Resource(usize),
}

/// For each resource, whether what it holds can reach an output.
pub fn live_resources(graph: &Graph, resources: &[Resource]) -> Result<Vec<bool>> {
    let (calls, main) = (Calls::of(graph)?, graph.main());
    let mut touched: HashMap<Site, Vec<usize>> = HashMap::new();
    for (index, resource) in resources.iter().enumerate() {
        resource.accesses.iter().for_each(|access| touched.entry(access.site()).or_default().push(index));
    }
    let mut stack = Vec::new();
    for id in main.entries().filter(|&id| matches!(main.role(id), Role::Return | Role::ControlReturn)) {
        stack.push(Need::Node((Scope::Main, id)));
        if main.role(id) == Role::ControlReturn {
            // An op that is asked for by name is wanted for its effects, however deep they lie.
            return Ok(vec![true; resources.len()]);
        }
    }
    let mut needed = HashSet::new();
    while let Some(need) = stack.pop() {
        if !needed.insert(need) {
            continue;
        }
        match need {
            Need::Resource(index) => {
                stack.extend(resources[index].writes().map(|write| Need::Node(write.site())))
            }
            Need::Value(value) => value_needs(graph, &calls, value, &mut stack)?,
            Need::Node(site @ (scope, id)) => {
                stack.extend(graph.body(scope)?.inputs(id).map(|input| Need::Value((scope, input))));
                stack.extend(touched.get(&site).into_iter().flatten().map(|&index| Need::Resource(index)));
                stack.push(Need::Gate(site));
                for binding in calls.bindings.get(&site).into_iter().flatten() {
                    let returns = &graph.body(binding.callee)?.function_interface()?.returns;
                    stack.extend(returns.iter().map(|&output| Need::Node((binding.callee.into(), output))));
                }
            }
            Need::Gate((scope, id)) => {
                let body = graph.body(scope)?;
                stack.push(Need::Entry(scope));
                if body.has_control_flow() {
                    stack.extend(
                        body.links(id)
                            .filter(|link| link.is_dependency())
                            .map(|link| Need::Gate((scope, Link::node(link)))),
                    );
                    stack.extend(
                        body.input(id, 1)
                            .filter(|_| body.flow(id) == Some(Flow::Switch))
                            .map(|p| Need::Value((scope, p))),
                    );
                }
            }
            Need::Entry(scope) => {
                for (site @ (caller, call), _) in calls.of_function(scope) {
                    let body = graph.body(caller)?;
                    stack.push(Need::Gate(site));
                    match body.call_kind(call) {
                        CallKind::Branch => stack
                            .extend(body.input(call, 0).map(|predicate| Need::Value((caller, predicate)))),
                        CallKind::Other => stack.push(Need::Node(site)),
                        _ => {}
                    }
                    for condition in calls.bindings[&site].iter().filter(|binding| !binding.gives_outputs) {
                        let returns = &graph.body(condition.callee)?.function_interface()?.returns;
                        stack.extend(
                            returns.iter().map(|&output| Need::Node((condition.callee.into(), output))),
                        );
                    }
                }
            }
        }
    }
    Ok((0..resources.len()).map(|index| needed.contains(&Need::Resource(index))).collect())
}

fn value_needs(graph: &Graph, calls: &Calls, (scope, tensor): Value, stack: &mut Vec<Need>) -> Result<()> {
    let (body, id, port) = (graph.body(scope)?, tensor.node, tensor.port as usize);
    if body.role(id) == Role::Argument {
        let position = body.argument_position(id)?;
        for (site @ (caller, call), binding) in calls.of_function(scope) {
            let outer = graph.body(caller)?;
            match outer.call_kind(call) {
                CallKind::Other => stack.push(Need::Node(site)),
                // The loop's output stands for both the first value and what the body returns.
                CallKind::Loop => stack.push(Need::Value((caller, call.output(position as u32)))),
                _ => stack.extend(
                    outer
                        .input(call, binding.slots.start + position)
                        .map(|input| Need::Value((caller, input))),
                ),
            }
        }
        return Ok(());
    }
    let kind = body.call_kind(id);
    if kind == CallKind::Other && body.op(id) != "IdentityN" {
        stack.push(Need::Node((scope, id)));
        return Ok(());
    }
    stack.push(Need::Gate((scope, id)));
    if matches!(kind, CallKind::Loop | CallKind::Other) {
        stack.extend(body.input(id, port).map(|input| Need::Value((scope, input))));
    }
    for binding in
        calls.bindings.get(&(scope, id)).into_iter().flatten().filter(|binding| binding.gives_outputs)
    {
        let returns = &graph.body(binding.callee)?.function_interface()?.returns;
        stack.extend(returns.get(port).map(|&output| Need::Node((binding.callee.into(), output))));
    }
    Ok(())
}
