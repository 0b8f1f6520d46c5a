//! Whether the init ops still do what they did, however their calls have been inlined or edited.
//!
//! Both versions are inlined in full, and nodes that compute the same get the same number.

use hashbrown::{HashMap, HashSet};

use crate::{
    Result,
    graph::{Body, Graph, NodeId, NodeSet, Output},
    passes::inline::{self, is_plain_call},
};

/// A node's number, and one of its ports.
type Value = (usize, u32);
/// The op, the inputs, and which node it is if it is a table, a variable or the like.
type Key<'a> = (&'a str, Vec<Option<Value>>, Option<NodeId>);

struct Numbering<'a> {
    /// Ids below this one mean the same node in both versions.
    shared_ids: usize,
    by_key: HashMap<Key<'a>, Vec<usize>>,
    /// The first node that got each number.
    examples: Vec<(&'a Body, NodeId)>,
}

struct Step {
    id: NodeId,
    number: usize,
    /// The number of the first input, which is the resource for ops that write to one.
    target: Option<usize>,
}

impl Graph {
    /// Describes a difference in what is initialised. The object graph shares the `captured` constants.
    pub(super) fn init_difference(&self, old: &Graph, captured: &NodeSet) -> Result<Option<String>> {
        let is_idle = |graph: &Graph| graph.init_nodes().iter().all(|&id| graph.main.op(id) == "NoOp");
        if is_idle(self) && is_idle(old) {
            return Ok(None);
        }
        let (before, after) = (old.with_flat_init(), self.with_flat_init());
        let shared_ids = old.main.id_limit();
        let mut numbering = Numbering { shared_ids, by_key: HashMap::new(), examples: Vec::new() };
        let is_followed = |id| captured.contains(id) && self.main.exists(id) && self.main.is_constant(id);
        let old_steps =
            numbering.steps(&before, |id| if is_followed(id) { &self.main } else { &before.main })?;
        let known = numbering.examples.len();
        let steps = numbering.steps(&after, |_| &after.main)?;
        // One that takes inputs tells more than a constant does.
        let added = steps.iter().filter(|step| step.number >= known).min_by_key(|step| step.target.is_none());
        if let Some(step) = added {
            let node = after.main.describe(step.id);
            return Ok(Some(format!("{node} was edited, and it makes or fills a variable or table")));
        }

        let mut outputs = Vec::new();
        for name in self.signature_names() {
            outputs.extend(self.signature_def(name)?.output_tensors().filter_map(|o| Some(o.tensor?.node)));
        }
        let served: NodeSet = self.main.with_ancestors(&outputs).into_iter().collect();
        let kept: HashSet<_> = steps.iter().map(|step| step.number).collect();
        let lost = old_steps.iter().filter(|step| !kept.contains(&step.number));
        let mut targets = lost
            .filter(|step| before.main.op(step.id) != "ReadVariableOp")
            .filter_map(|step| Some(numbering.examples[step.target?].1));
        let unfilled =
            targets.find(|&id| id.index() < shared_ids && served.contains(id) && !self.main.is_constant(id));
        Ok(unfilled.map(|id| format!("{} is no longer initialised as it was", self.main.describe(id))))
    }

    /// The init ops and all that they depend on.
    pub(super) fn init_nodes(&self) -> Vec<NodeId> {
        self.main.with_ancestors(&self.init_ops())
    }

    fn with_flat_init(&self) -> Graph {
        let (mut copy, mut calls) = (self.clone(), self.init_nodes());
        calls.retain(|&id| is_plain_call(&self.main, id));
        let options = inline::Options { calls: Some(calls), aggressive: true, ..Default::default() };
        // Calls that cannot be inlined are compared as calls.
        inline::inline(&mut copy, &options).ok();
        copy
    }
}

impl<'a> Numbering<'a> {
    /// The nodes that do the work of initialising. `source` says which body has a node's attributes.
    fn steps(&mut self, graph: &'a Graph, source: impl Fn(NodeId) -> &'a Body) -> Result<Vec<Step>> {
        let (main, wanted): (_, NodeSet) = (&graph.main, graph.init_nodes().into_iter().collect());
        let (mut steps, mut numbers) = (Vec::new(), HashMap::<NodeId, usize>::new());
        let mut forwarded = HashMap::<Output, Option<Value>>::new();
        for id in main.topological_order()?.into_iter().filter(|&id| wanted.contains(id)) {
            let value = |tensor: Output| match numbers.get(&tensor.node) {
                Some(&number) => Some((number, tensor.port)),
                None => *forwarded.get(&tensor)?,
            };
            let inputs: Vec<_> = main.inputs(id).map(value).collect();
            if matches!(main.op(id), "NoOp" | "Identity" | "IdentityN") {
                forwarded.extend((0..).map(|port| id.output(port)).zip(inputs));
                continue;
            }
            let target = inputs.first().and_then(|&input| Some(input?.0));
            let is_state = inputs.is_empty() && !main.is_constant(id) && id.index() < self.shared_ids;
            let number = self.number((main.op(id), inputs, is_state.then_some(id)), source(id), id);
            numbers.insert(id, number);
            steps.push(Step { id, number, target });
        }
        Ok(steps)
    }

    fn number(&mut self, key: Key<'a>, body: &'a Body, id: NodeId) -> usize {
        let (is_state, functions) = (key.2.is_some(), body.function_attrs(id));
        // Renaming changes shared names and the names of functions.
        let counts = |key: &str| {
            !(key.starts_with('_')
                || is_state && key == "shared_name"
                || functions.iter().any(|f| f.0 == key))
        };
        let (alike, examples) = (self.by_key.entry(key).or_default(), &mut self.examples);
        let same = alike.iter().copied().find(|&number| body.has_attrs_of(id, examples[number], counts));
        same.unwrap_or_else(|| {
            alike.push(examples.len());
            examples.push((body, id));
            examples.len() - 1
        })
    }
}
