//! Matching a pattern from its root upstream, backtracking over alternatives and input orders.

use std::ops::ControlFlow;

use smallvec::SmallVec;

use crate::{
    Result, bail,
    graph::{AttrValue, Body, NodeId, Output, Role},
    tensor::DType,
};

/// It bounds the depth of the search's recursion.
const MOST_EDGES: usize = 512;
/// The orders of more inputs than this are too many to try.
const MOST_PERMUTED: usize = 6;

/// One part of a pattern. Terms refer to earlier ones by position.
#[derive(Clone, Debug)]
pub enum Term {
    /// Any tensor.
    Any,
    OneOf(Vec<usize>),
    Op(OpTerm),
}

#[derive(Clone, Debug, Default)]
pub struct OpTerm {
    /// Empty for any op.
    pub ops: Vec<String>,
    pub inputs: Vec<usize>,
    /// Whether the node may have further data inputs.
    pub is_open: bool,
    /// Whether the inputs may come in any order; by default, if the op is commutative.
    pub is_commutative: Option<bool>,
    /// Each attribute, or its default, must have one of the values.
    pub attrs: Vec<(String, Vec<AttrValue>)>,
    /// `None` for any output.
    pub port: Option<u32>,
    /// Whether only one edge may leave the node.
    pub is_single_use: bool,
}

/// The tensor that each term stands for, or `None` in an alternative that was not taken.
pub type Bindings = Vec<Option<Output>>;

/// A DAG of terms whose last is the root. A term that is used twice stands for one tensor.
#[derive(Clone, Debug)]
pub struct Pattern {
    terms: Vec<Term>,
    /// For each term, the others of its name, which must stand for the same.
    namesakes: Vec<Vec<usize>>,
    names: Vec<Option<String>>,
}

impl Pattern {
    pub fn new(terms: Vec<(Term, Option<String>)>) -> Result<Self> {
        let (terms, names): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
        if terms.iter().map(|term| term.parts().len()).sum::<usize>().max(terms.len()) > MOST_EDGES {
            bail!(Limit, "a pattern may have at most {MOST_EDGES} parts");
        }
        for (position, term) in terms.iter().enumerate() {
            if term.parts().iter().any(|&part| part >= position) {
                bail!(Invalid, "a pattern's terms must come before those that use them");
            }
            if let Term::Op(OpTerm { is_commutative: Some(true), inputs, is_open, .. }) = term
                && (*is_open || inputs.len() > MOST_PERMUTED)
            {
                bail!(Limit, "a commutative op must list all its inputs, and at most {MOST_PERMUTED}");
            }
        }
        if terms.is_empty() {
            bail!(Invalid, "a pattern needs a term");
        }
        let namesakes_of = |term: usize| {
            (0..names.len()).filter(|&i| i != term && names[i].is_some() && names[i] == names[term]).collect()
        };
        Ok(Self { namesakes: (0..terms.len()).map(namesakes_of).collect(), terms, names })
    }

    /// The ops that a term can be; `None` if it can be any.
    fn ops(&self, term: usize) -> Option<Vec<&str>> {
        match &self.terms[term] {
            Term::Op(op) if !op.ops.is_empty() => Some(op.ops.iter().map(String::as_str).collect()),
            Term::OneOf(options) => {
                let mut ops =
                    options.iter().map(|&option| self.ops(option)).collect::<Option<Vec<_>>>()?.concat();
                ops.sort_unstable();
                ops.dedup();
                Some(ops)
            }
            _ => None,
        }
    }

    /// The matches in order of their roots: the first at each root, or with `every_way` all.
    pub fn find(&self, body: &Body, root: Option<NodeId>, every_way: bool) -> Vec<Bindings> {
        let roots = match (root, self.ops(self.terms.len() - 1)) {
            (Some(root), _) => Vec::from_iter((body.role(root) == Role::Op).then_some(root)),
            (None, Some(ops)) => body.with_ops(&ops),
            (None, None) => body.nodes().collect(),
        };
        let mut search = Search::new(self, body, every_way);
        roots.into_iter().for_each(|root| search.start(root));
        search.found
    }

    /// Why there is no match at `root`: what stopped the attempt that came furthest.
    pub fn explain(&self, body: &Body, root: NodeId) -> Option<String> {
        let mut search = Search { reason: Some((0, String::new())), ..Search::new(self, body, false) };
        search.start(root);
        search.reason.filter(|_| search.found.is_empty()).map(|(_, reason)| reason)
    }
}

impl Term {
    fn parts(&self) -> &[usize] {
        match self {
            Self::Any => &[],
            Self::OneOf(parts) | Self::Op(OpTerm { inputs: parts, .. }) => parts,
        }
    }
}

struct Search<'a> {
    pattern: &'a Pattern,
    body: &'a Body,
    every_way: bool,
    root: Option<NodeId>,
    bindings: Bindings,
    /// What is still to be matched, the next last.
    goals: Vec<(usize, Output)>,
    found: Vec<Bindings>,
    /// If it is asked for, the best reason for a failure, with how many terms were bound then.
    reason: Option<(usize, String)>,
}

impl<'a> Search<'a> {
    fn new(pattern: &'a Pattern, body: &'a Body, every_way: bool) -> Self {
        let (bindings, goals, found) = (vec![None; pattern.terms.len()], Vec::new(), Vec::new());
        Self { pattern, body, every_way, root: None, bindings, goals, found, reason: None }
    }

    fn start(&mut self, root: NodeId) {
        self.root = Some(root);
        _ = self.pursue(self.bindings.len() - 1, root.output(0));
    }

    fn fail(&mut self, reason: impl FnOnce() -> String) -> ControlFlow<()> {
        if let Some(best) = &mut self.reason {
            let progress = 1 + self.bindings.iter().flatten().count();
            if progress > best.0 {
                *best = (progress, reason());
            }
        }
        ControlFlow::Continue(())
    }

    /// Matches the remaining goals, and leaves them as they were. Breaks once enough is found.
    fn proceed(&mut self) -> ControlFlow<()> {
        let Some((term, tensor)) = self.goals.pop() else {
            self.found.push(self.bindings.clone());
            return if self.every_way { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
        };
        let flow = self.pursue(term, tensor);
        self.goals.push((term, tensor));
        flow
    }

    fn pursue(&mut self, term: usize, tensor: Output) -> ControlFlow<()> {
        let (pattern, body) = (self.pattern, self.body);
        let is_op = |term: usize| matches!(pattern.terms[term], Term::Op(_));
        for &other in pattern.namesakes[term].iter().chain([&term]) {
            // Two ops of one name are one node, of which they may take different outputs.
            let is_same = |bound: &Output| {
                *bound == tensor || other != term && is_op(other) && is_op(term) && bound.node == tensor.node
            };
            if let Some(bound) = self.bindings[other].filter(|bound| !is_same(bound)) {
                let what = pattern.names[term].as_ref().map_or("one term".into(), |name| format!("'{name}'"));
                let names = || [bound, tensor].map(|tensor| body.tensor_name(tensor)).join("' and '");
                return self.fail(|| format!("{what} would have to be both '{}'", names()));
            }
        }
        if self.bindings[term].is_some() {
            return self.proceed();
        }
        self.bindings[term] = Some(tensor);
        let flow = match &pattern.terms[term] {
            Term::Any => self.proceed(),
            Term::OneOf(options) => options.iter().try_for_each(|&option| self.pursue(option, tensor)),
            Term::Op(op) => self.pursue_op(op, tensor),
        };
        self.bindings[term] = None;
        flow
    }

    fn pursue_op(&mut self, term: &OpTerm, tensor: Output) -> ControlFlow<()> {
        let (body, id) = (self.body, tensor.node);
        let (count, listed) = (body.data_edges(id).len(), term.inputs.len());
        let node = || body.describe(id);
        if body.role(id) != Role::Op || !term.ops.is_empty() && !term.ops.iter().any(|op| op == body.op(id)) {
            let wanted = || if term.ops.is_empty() { "node".to_owned() } else { term.ops.join(" or ") };
            return self.fail(|| format!("{} is no {}", node(), wanted()));
        }
        if let Some(port) = term.port.filter(|&port| port != tensor.port && self.root != Some(id)) {
            return self.fail(|| format!("'{}' is not output {port}", body.tensor_name(tensor)));
        }
        if count < listed || count > listed && !term.is_open {
            return self.fail(|| format!("{} has {count} data input(s), not {listed}", node()));
        }
        if let Some((key, _)) = term.attrs.iter().find(|(key, values)| !has_value(body, id, key, values)) {
            return self
                .fail(|| format!("the attribute '{key}' of {} does not have the wanted value", node()));
        }
        if term.is_single_use
            && body.uses(id).filter(|&edge| body.link(edge).is_dependency()).nth(1).is_some()
        {
            return self.fail(|| format!("{} has more than one use", node()));
        }
        let mut inputs: SmallVec<[Output; 4]> = body.inputs(id).take(listed).collect();
        let permutes = term.is_commutative.unwrap_or_else(|| {
            (2..=MOST_PERMUTED).contains(&listed) && count == listed && is_commutative(body, id)
        });
        self.assign(&term.inputs, &mut inputs, if permutes { 0 } else { listed })
    }

    /// Tries each order of the inputs from `fixed` on.
    fn assign(&mut self, terms: &[usize], inputs: &mut [Output], fixed: usize) -> ControlFlow<()> {
        if fixed + 1 >= inputs.len() {
            let depth = self.goals.len();
            self.goals.extend(terms.iter().copied().zip(inputs.iter().copied()).rev());
            let flow = self.proceed();
            self.goals.truncate(depth);
            return flow;
        }
        for next in fixed..inputs.len() {
            if !inputs[fixed..next].contains(&inputs[next]) {
                inputs.swap(fixed, next);
                self.assign(terms, inputs, fixed + 1)?;
                inputs.swap(fixed, next);
            }
        }
        ControlFlow::Continue(())
    }
}

fn is_commutative(body: &Body, id: NodeId) -> bool {
    match body.op(id) {
        "Maximum" | "Minimum" => true,
        "Add" => body.dtype(id.output(0)) != Some(DType::STRING),
        _ => body.signature(id).is_some_and(|signature| signature.is_commutative),
    }
}

fn has_value(body: &Body, id: NodeId, key: &str, values: &[AttrValue]) -> bool {
    let own = body.attr_value_or_default(id, key).ok().flatten();
    own.is_some_and(|own| values.iter().any(|value| own.same_value(value).is_ok_and(|same| same)))
}
