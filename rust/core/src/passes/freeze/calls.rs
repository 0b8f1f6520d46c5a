//! How calls hand tensors to functions, and giving each call functions of its own.

use std::ops::Range;

use hashbrown::HashSet;

use crate::{
    Result, bail,
    graph::{Body, CallKind, FunctionId, Graph, NodeId, Scope},
    io::Rope,
    passes::{effects::CallGraph, inline::MAX_NODES},
};

/// Some inputs of a call, and the arguments of one function that they become.
pub struct Binding {
    pub callee: FunctionId,
    pub slots: Range<usize>,
    pub first_argument: usize,
    /// The attribute that lists the dtypes of those inputs.
    pub types_key: Option<String>,
    /// Whether the function's outputs are the call's.
    pub gives_outputs: bool,
}

pub fn bindings(graph: &Graph, body: &Body, call: NodeId) -> Result<Vec<Binding>> {
    let (kind, count) = (body.call_kind(call), body.data_edges(call).len());
    let mut callees: Vec<_> =
        body.function_attrs(call).into_iter().map(|(key, function)| (key, function.name)).collect();
    callees.retain(|(key, _)| !key.starts_with('_') && kind != CallKind::ByName);
    callees.extend((kind == CallKind::ByName).then(|| ("", body.op(call).to_owned())));
    let mut bindings = Vec::new();
    for (key, name) in &callees {
        let Some(callee) = graph.find_function(name) else { continue };
        let arguments = graph.body(callee)?.function_interface()?.arguments.len();
        let (slots, types_key) = match kind.first_argument_slot() {
            Some(first) => (first..count, body.call_type_keys(call).map(|(key, _)| key.to_owned())),
            None => captures(body, call, key, callees.len() == 1).unwrap_or_default(),
        };
        // Captures are a function's last arguments.
        let Some(first_argument) = arguments.checked_sub(slots.len()) else { continue };
        bindings.push(Binding {
            callee,
            slots,
            first_argument,
            types_key,
            gives_outputs: kind != CallKind::Other && *key != "cond",
        });
    }
    Ok(bindings)
}

/// The inputs that a dataset op or the like passes on to the function in its attribute `key`.
fn captures(body: &Body, call: NodeId, key: &str, is_only: bool) -> Option<(Range<usize>, Option<String>)> {
    let is_for_function = |name: &str| {
        name.strip_prefix(key).is_some_and(|rest| rest.starts_with("_other_arg"))
            || is_only && matches!(name, "other_arguments" | "captured_tensors" | "captured_inputs")
    };
    let signature = body.signature(call)?;
    let (arg, slots) = signature
        .inputs
        .iter()
        .zip(body.input_arg_slots(call)?)
        .find(|(arg, _)| is_for_function(&arg.name))?;
    Some((slots, arg.type_list_attr.clone()))
}

/// Clones functions until each has one caller, so that what one call passes says nothing of
/// another. Clones that stay equal are merged again by [`name_functions_by_content`].
pub fn unshare_functions(graph: &mut Graph) -> Result<()> {
    let calls = CallGraph::of(graph, &[Scope::Main])?;
    let (mut claimed, mut stack, mut added) = (HashSet::new(), vec![Scope::Main], 0);
    while let Some(scope) = stack.pop() {
        let body = graph.body(scope)?;
        let sites: Vec<_> = body
            .nodes()
            .map(|id| (id, graph.callees(body, id)))
            .filter(|(_, callees)| !callees.is_empty())
            .collect();
        for (call, mut callees) in sites {
            callees.sort_unstable();
            callees.dedup();
            for callee in callees {
                if claimed.insert(callee) {
                    stack.push(callee.into());
                } else if !calls.is_recursive(callee) {
                    added += graph.body(callee)?.len() + 1;
                    let name = graph.function(callee)?.name().to_owned();
                    if added > MAX_NODES {
                        bail!(
                            Limit,
                            "following the calls of '{name}' would take more than {MAX_NODES} nodes"
                        );
                    }
                    let new_name =
                        graph.unique_function_name(&format!("{}{CLONE_MARK}{}", stem(&name), claimed.len()));
                    let clone = graph.clone_function(callee, &new_name)?;
                    graph.body_mut(scope)?.rename_callees(call, &[(name, new_name)].into())?;
                    claimed.insert(clone);
                    stack.push(clone.into());
                }
            }
        }
    }
    Ok(())
}

const CLONE_MARK: &str = "_frozen_";

/// The name without what freezing adds to it.
fn stem(name: &str) -> &str {
    name.split_once(CLONE_MARK).map_or(name, |(stem, _)| stem)
}

/// Ends each function's name in a hash of its content, as an eager program cannot hold two bodies
/// under one name. Equal functions become one.
pub fn name_functions_by_content(graph: &mut Graph) -> Result<()> {
    let (calls, sites) = (CallGraph::of(graph, &[Scope::Main])?, graph.call_sites()?);
    for &id in &calls.order {
        let old = graph.function(id)?.name().to_owned();
        let body = graph.body_mut(id)?;
        let header = body.function_interface()?.header;
        // They name functions for training, which a frozen graph has no use for.
        ["api_implements", "forward_function_name", "backward_function_name"]
            .iter()
            .for_each(|key| _ = body.drop_attr(header, key));
        body.put_name(header, stem(&old));
        let new = format!("{}{CLONE_MARK}{:016x}", stem(&old), digest(&graph.function(id)?.encode()?)?);
        let twin = graph.find_function(&new).filter(|&twin| twin != id);
        graph.body_mut(id)?.put_name(header, if twin.is_some() { &old } else { &new });
        graph.publish_signature(id, &old);
        for &(scope, call) in sites.get(&id).into_iter().flatten() {
            graph.body_mut(scope)?.rename_callees(call, &[(old.clone(), new.clone())].into())?;
        }
    }
    graph.remove_unused_functions(&[]).map(drop)
}

/// A hash that is the same on every machine and in every run.
pub fn digest(bytes: &Rope) -> Result<u64> {
    let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc64Nvme);
    bytes.write_to(&mut digest).map(|()| digest.finalize())
}
