//! Replacing calls by the bodies of their functions.
//!
//! Calls are expanded from the outside in, each from a [`Template`] that is made once for its
//! function, so the time is that of writing the result.

mod expand;
pub mod grappler;
mod template;

use std::{collections::VecDeque, sync::Arc};

use hashbrown::{HashMap, HashSet};

use self::{
    expand::{Call, Naming},
    template::Template,
};
use super::effects::CallGraph;
use crate::{
    Result, bail,
    graph::{Attrs, Body, CallKind, FunctionId, Graph, NodeId, NodeSet, Role, Scope},
};

/// How many nodes inlining may add by default. A few nested functions can stand for trillions.
pub const MAX_NODES: usize = 10_000_000;

#[derive(Clone, Debug)]
pub struct Options {
    pub scope: Scope,
    /// Only these calls of `scope`, with those nested in them. By default all, and also those in
    /// the branches, loop bodies and other functions that `scope` goes on to need.
    pub calls: Option<Vec<NodeId>>,
    /// Calls whose outputs will be fetched by name, although other nodes take them.
    pub fetched: Vec<NodeId>,
    /// Also inline functions marked `_noinline` or `api_implements`.
    pub aggressive: bool,
    pub max_nodes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { scope: Scope::Main, calls: None, fetched: Vec::new(), aggressive: false, max_nodes: MAX_NODES }
    }
}

/// A call that has to stay one.
#[derive(Clone, Debug)]
pub struct KeptCall {
    pub node: String,
    /// The function that the call is in.
    pub function: Option<String>,
    pub callee: String,
    pub reason: String,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub inlined: usize,
    pub kept: Vec<KeptCall>,
}

/// Inlines calls, and drops the functions that this leaves unused.
pub fn inline(graph: &mut Graph, options: &Options) -> Result<Report> {
    graph.atomically(|graph| {
        graph.finish_edits()?;
        let unused = graph.unused_functions()?;
        let mut inliner = Inliner::new(graph, options)?;
        let (mut scopes, mut seen) = (vec![options.scope], HashSet::<_>::from([options.scope]));
        while let Some(scope) = scopes.pop() {
            inliner.inline_body(graph, scope)?;
            let body = graph.body(scope)?;
            let callees =
                body.nodes().take_while(|_| options.calls.is_none()).flat_map(|id| graph.callees(body, id));
            scopes.extend(callees.map(Scope::from).filter(|&callee| seen.insert(callee)));
        }
        if inliner.report.inlined > 0 {
            graph.remove_unused_functions(&unused)?;
        }
        Ok(inliner.report)
    })
}

pub(crate) fn is_plain_call(body: &Body, id: NodeId) -> bool {
    matches!(body.call_kind(id), CallKind::ByName | CallKind::Partitioned)
}

/// The name of a plain call's function, and the values for its attributes.
fn target(body: &Body, id: NodeId) -> Result<(String, Attrs)> {
    if body.call_kind(id) == CallKind::ByName {
        return Ok((body.op(id).to_owned(), body.copy_attrs(id)));
    }
    let function = body.function_attrs(id).into_iter().find(|(key, _)| *key == "f").unwrap_or_default().1;
    Ok((function.name.clone(), function.bindings()?))
}

/// A template, or why the call has to stay.
type Verdict = std::result::Result<Arc<Template>, String>;

struct Inliner<'a> {
    options: &'a Options,
    calls: CallGraph,
    /// How many nodes each function stands for once the calls in it are inlined too.
    sizes: HashMap<FunctionId, usize>,
    added: usize,
    templates: HashMap<(FunctionId, Vec<Vec<u8>>), Verdict>,
    report: Report,
}

impl<'a> Inliner<'a> {
    fn new(graph: &Graph, options: &'a Options) -> Result<Self> {
        let calls = CallGraph::of(graph, &[options.scope])?;
        let (sizes, templates, report) = Default::default();
        let mut inliner = Self { options, calls, sizes, added: 0, templates, report };
        for id in inliner.calls.order.clone() {
            let body = graph.body(id)?;
            let nested =
                inliner.growth(graph, body, body.nodes().filter(|&node| is_plain_call(body, node)))?;
            inliner.sizes.insert(id, nested.saturating_add(body.len()));
        }
        Ok(inliner)
    }

    fn growth(&self, graph: &Graph, body: &Body, calls: impl Iterator<Item = NodeId>) -> Result<usize> {
        let mut total = 0usize;
        for id in calls {
            if let Some(callee) = graph.find_function(&target(body, id)?.0)
                && self.marked_reason(body, id, graph.body(callee)?, callee)?.is_none()
            {
                total = total.saturating_add(self.sizes.get(&callee).copied().unwrap_or(0));
            }
        }
        Ok(total)
    }

    /// Counts what these calls will add against the limit.
    fn admit(&mut self, graph: &Graph, body: &Body, calls: &[NodeId]) -> Result<()> {
        self.added = self.added.saturating_add(self.growth(graph, body, calls.iter().copied())?);
        if self.added > self.options.max_nodes {
            let (added, most) = (self.added, self.options.max_nodes);
            bail!(
                Limit,
                "inlining would add {added} nodes or more, and the limit is {most}; choose calls, or raise max_nodes"
            );
        }
        Ok(())
    }

    fn inline_body(&mut self, graph: &mut Graph, scope: Scope) -> Result<()> {
        let body = graph.body(scope)?;
        let ids = match &self.options.calls {
            Some(ids) => body.in_order(ids.clone()),
            // Its calls are inlined where it is instantiated.
            None if body.is_polymorphic() => Vec::new(),
            None => body.nodes().filter(|&id| is_plain_call(body, id)).collect(),
        };
        if let Some(&id) = ids.iter().find(|&&id| !is_plain_call(body, id)) {
            bail!(
                Invalid,
                "{} is not a plain call of a function, so it cannot be inlined",
                body.describe(id)
            );
        }
        self.admit(graph, body, &ids)?;
        let mut queue = self.first_calls(graph, scope, ids)?;
        while let Some(call) = queue.pop_front() {
            let (name, bindings) = target(graph.body(scope)?, call.id)?;
            match self.verdict(graph, scope, call.id, &name, &bindings)? {
                Ok(template) => {
                    queue.extend(call.expand(graph.body_mut(scope)?, &template)?);
                    self.report.inlined += 1;
                }
                Err(reason) => {
                    let body = graph.body(scope)?;
                    let (node, function) =
                        (body.name(call.id).to_owned(), body.function_name().map(str::to_owned));
                    self.report.kept.push(KeptCall { node, function, callee: name, reason });
                }
            }
        }
        Ok(())
    }

    fn first_calls(&self, graph: &mut Graph, scope: Scope, ids: Vec<NodeId>) -> Result<VecDeque<Call>> {
        // Tracing orders a function's effects by control edges; in a graph, data edges may do it too.
        let is_main = scope == Scope::Main;
        let after_effects = if is_main && !ids.is_empty() {
            self.calls.after_effects(graph, graph.main())
        } else {
            NodeSet::default()
        };
        let fetched: NodeSet =
            self.options.fetched.iter().copied().filter(|_| scope == self.options.scope).collect();
        let body = graph.body_mut(scope)?;
        let describe = |id| {
            let used: HashSet<_> = body.uses(id).filter_map(|edge| body.link(edge).data()).collect();
            let is_loose =
                !body.is_used(id) || !used.is_empty() && used.len() < body.output_count(id).unwrap_or(0);
            let naming = match is_main {
                _ if fetched.contains(id) => Naming::Required,
                true if is_loose || body.is_exposed(id) => Naming::Required,
                true => Naming::IfFree,
                false => Naming::None,
            };
            let ordered_slots =
                body.inputs(id).enumerate().filter(|(_, input)| after_effects.contains(input.node));
            let ordered_slots = ordered_slots.map(|(slot, _)| slot).collect();
            Call {
                id,
                prefix: body.name(id).to_owned(),
                naming,
                ordered_slots,
                in_control_flow: body.is_in_control_flow(id),
            }
        };
        Ok(ids.into_iter().map(describe).collect())
    }

    /// What the call's and the function's own attributes, or recursion, say against inlining.
    fn marked_reason(
        &self,
        body: &Body,
        id: NodeId,
        function: &Body,
        callee: FunctionId,
    ) -> Result<Option<&'static str>> {
        let header = function.function_interface()?.header;
        let is_flagged = |key| body.has_flag(id, key) || function.has_flag(header, key);
        let is_compiled = is_flagged("_XlaMustCompile")
            || ["_xla_compile_id", "_tpu_replicate"].iter().any(|key| body.has_attr(id, key));
        Ok(match self.options.aggressive {
            _ if self.calls.is_recursive(callee) => Some("the function is recursive"),
            _ if is_compiled => Some("it must be compiled by XLA"),
            false if is_flagged("_noinline") => Some("it is marked _noinline"),
            false if function.has_attr(header, "api_implements") => {
                Some("TensorFlow may swap in another implementation (api_implements)")
            }
            _ => None,
        })
    }

    fn verdict(
        &mut self,
        graph: &Graph,
        scope: Scope,
        id: NodeId,
        name: &str,
        bindings: &Attrs,
    ) -> Result<Verdict> {
        let body = graph.body(scope)?;
        let mut problems = Vec::new();
        body.type_problems(id, &mut problems);
        body.call_problems(id, &mut problems);
        let (Some(callee), None) = (graph.find_function(name), problems.first()) else {
            return Ok(Err(problems
                .first()
                .map_or_else(|| format!("'{name}' is not a function"), ToString::to_string)));
        };
        let function = graph.body(callee)?;
        if let Some(reason) = self.marked_reason(body, id, function, callee)? {
            return Ok(Err(reason.to_owned()));
        }
        if let Some(pin) =
            body.uses(id).map(|edge| body.user(edge)).filter(|&user| body.role(user) == Role::Pin).min()
        {
            return Ok(Err(format!("{} names it", body.describe(pin))));
        }
        let declared = body
            .op_signature(name)
            .map(|signature| signature.attrs.iter().map(|attr| attr.name.clone()).collect());
        let encode = |key: &String| bindings.get(key).map_or(Ok(Vec::new()), |attr| attr.value()?.encode());
        let key = (callee, declared.unwrap_or_else(Vec::new).iter().map(encode).collect::<Result<_>>()?);
        if !self.templates.contains_key(&key) {
            let template = Template::new(graph, &self.calls, function, bindings)
                .map(Arc::new)
                .map_err(|why| why.to_string());
            self.templates.insert(key.clone(), template);
        }
        Ok(self.templates[&key].clone().and_then(|template| match template.fits(body, id) {
            true => Ok(template),
            false => Err(format!("its inputs or outputs do not fit '{name}'")),
        }))
    }
}
