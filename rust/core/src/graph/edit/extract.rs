//! Copying out the part of a graph that some outputs need.

use hashbrown::HashMap;

use crate::{
    Result, bail,
    graph::{Attrs, Body, Graph, Link, NodeId, NodeSet, Output, Role, functions::Needs},
    tensor::{DType, Shape},
};

/// A tensor to be replaced by a Placeholder. What is not given comes from the graph.
#[derive(Clone, Debug)]
pub struct Cut {
    pub tensor: Output,
    pub dtype: Option<DType>,
    pub shape: Option<Shape>,
}

impl From<Output> for Cut {
    fn from(tensor: Output) -> Self {
        Self { tensor, dtype: None, shape: None }
    }
}

/// What some outputs need.
pub(crate) struct Subgraph<'a> {
    /// In order.
    pub nodes: Vec<NodeId>,
    /// The cuts that are reached, in the order given.
    pub cuts: Vec<&'a Cut>,
    members: NodeSet,
    /// For each tensor and node that is cut, the position in `cuts` of what stands in for it.
    stand_ins: HashMap<Link, usize>,
}

impl Subgraph<'_> {
    /// The position in `cuts` of what this link must point at instead.
    pub fn stand_in(&self, link: Link) -> Option<usize> {
        let is_replaced =
            !self.stand_ins.is_empty() && (link.data().is_some() || !self.members.contains(link.node()));
        let key = if link.data().is_some() { link } else { Link::Control(link.node()) };
        is_replaced.then(|| self.stand_ins.get(&key).copied())?
    }
}

impl Body {
    /// The nodes behind `outputs`, up to `cuts`. Colocation alone keeps no node.
    pub(crate) fn subgraph<'a>(&self, outputs: &[Link], cuts: &'a [Cut]) -> Result<Subgraph<'a>> {
        let mut cut_at = HashMap::new();
        for (position, cut) in cuts.iter().enumerate().rev() {
            cut_at.extend([(Link::Data(cut.tensor), position), (Link::Control(cut.tensor.node), position)]);
        }
        let (mut members, mut nodes, mut is_reached) =
            (NodeSet::default(), Vec::new(), vec![false; cuts.len()]);
        let mut stack = outputs.to_vec();
        while let Some(link) = stack.pop() {
            if let Some(&position) = (!cuts.is_empty()).then(|| cut_at.get(&link)).flatten() {
                is_reached[position] = true;
            } else if self.role(link.node()) == Role::Missing {
                bail!(Invalid, "the outputs depend on {}; name it as an input", self.describe(link.node()));
            } else if members.insert(link.node()) {
                nodes.push(link.node());
                stack.extend(self.links(link.node()).filter(|link| link.is_dependency()));
            }
        }
        let reached: Vec<_> = (0..cuts.len()).filter(|&position| is_reached[position]).collect();
        let stand_ins = cut_at
            .into_iter()
            .filter_map(|(link, old)| Some((link, reached.binary_search(&old).ok()?)))
            .collect();
        Ok(Subgraph {
            nodes: self.in_order(nodes),
            cuts: reached.iter().map(|&old| &cuts[old]).collect(),
            members,
            stand_ins,
        })
    }

    /// The dtype for what stands in for a cut tensor.
    pub(crate) fn cut_dtype(&self, cut: &Cut) -> Result<DType> {
        let asked = |&edge: &_| self.input_dtype(self.user(edge), self.slot(edge));
        let known = cut.dtype.or_else(|| self.dtype(cut.tensor));
        match known.or_else(|| self.tensor_uses(cut.tensor).iter().find_map(asked)) {
            Some(dtype) => Ok(dtype.base()),
            None => {
                let name = self.tensor_name(cut.tensor);
                bail!(
                    Invalid,
                    "the dtype of the input '{name}' is unknown; give it, as in inputs={{'{name}': 'float32'}}"
                )
            }
        }
    }

    /// Links the `copies` of the subgraph's nodes as they are linked in `other`, with `stand_ins` for
    /// its cuts.
    pub(crate) fn link_subgraph(
        &mut self,
        other: &Body,
        subgraph: &Subgraph,
        copies: &[NodeId],
        stand_ins: &[Output],
    ) -> Result<()> {
        let mut copy_of = vec![None; other.id_limit()];
        subgraph.nodes.iter().zip(copies).for_each(|(id, &copy)| copy_of[id.index()] = Some(copy));
        let keeps_spelling = self.interface.is_none() && other.interface.is_none();
        for (&id, &copy) in subgraph.nodes.iter().zip(copies) {
            let mut is_verbatim = keeps_spelling
                && other.verbatim(id).is_some()
                && self.head(copy).record.is(&other.head(id).record);
            for &edge in other.edges(id) {
                let link = other.link(edge);
                let stand_in = subgraph.stand_in(link).map(|position| stand_ins[position]);
                let new = match (link, stand_in, copy_of[link.node().index()]) {
                    (Link::Data(_), Some(tensor), _) => Link::Data(tensor),
                    (Link::Control(_), Some(tensor), _) => Link::Control(tensor.node),
                    (Link::Data(tensor), None, Some(node)) => {
                        Link::Data(self.import_port(other, tensor, node))
                    }
                    (_, None, Some(node)) => link.with_node(node),
                    _ => {
                        is_verbatim = false;
                        continue;
                    }
                };
                let new_edge = self.push_link(copy, new);
                self.edges[new_edge.index()].has_explicit_port =
                    keeps_spelling && other.edges[edge.index()].has_explicit_port;
                if stand_in.is_some() {
                    is_verbatim = false;
                    if let Some(problem) =
                        self.edge_problem(new_edge, other.slot(edge), other.input_dtype(id, other.slot(edge)))
                    {
                        bail!(Invalid, "cannot cut there: {problem}");
                    }
                }
            }
            self.nodes[copy.index()].head.is_dirty = !is_verbatim;
        }
        Ok(())
    }

    pub(crate) fn check_cuts(&mut self, cuts: &[Cut]) -> Result<()> {
        if let Some(cut) = cuts.iter().find(|cut| self.is_in_loop(Link::Data(cut.tensor))) {
            let name = self.tensor_name(cut.tensor);
            bail!(Invalid, "cannot cut at '{name}', which is inside a v1 loop; cut before its Enter");
        }
        Ok(())
    }

    pub(crate) fn placeholder_attrs(&self, cut: &Cut) -> Result<Attrs> {
        let shape = cut.shape.clone().or_else(|| self.shape(cut.tensor)).unwrap_or(Shape::UNKNOWN);
        Attrs::default().with("dtype", self.cut_dtype(cut)?)?.with("shape", shape)
    }

    fn push_placeholder(&mut self, other: &Body, cut: &Cut, name: &str) -> Result<NodeId> {
        let old = cut.tensor.node;
        if other.op(old) == "Placeholder" && cut.dtype.is_none() && cut.shape.is_none() {
            return Ok(self.push_copy(other, old, name));
        }
        let id = self.push_node(name, "Placeholder", other.device(old), other.placeholder_attrs(cut)?);
        if cut.shape.is_some() && cut.shape != other.shape(cut.tensor) {
            self.mark_stale_outputs(id);
        }
        Ok(id)
    }
}

impl Graph {
    /// A new graph with what `outputs` need, where each of `cuts` is a Placeholder. That has the
    /// name of the node that it replaces, or `node_1` for its port 1 or when the node stays.
    pub fn extract(&mut self, outputs: &[Link], cuts: &[Cut]) -> Result<Graph> {
        self.finish_edits()?;
        self.main.check_cuts(cuts)?;
        let (old, mut graph) = (&self.main, self.empty_like());
        let initializers = self.initializers_for(outputs, cuts)?;
        let outputs: Vec<_> =
            outputs.iter().copied().chain(initializers.iter().map(|&id| Link::Control(id))).collect();
        let (subgraph, new) = (old.subgraph(&outputs, cuts)?, &mut graph.main);
        new.reserve(subgraph.nodes.len() + subgraph.cuts.len());

        let mut placeholders = Vec::new();
        for cut in &subgraph.cuts {
            let (name, port) = (old.name(cut.tensor.node), cut.tensor.port);
            let is_free = |name: &String| old.find_entry(name).is_none() && new.find(name).is_none();
            let mut others = (0..).map(|count| format!("{name}_{port}{}", "_".repeat(count)));
            let keeps_name = port == 0 && !subgraph.members.contains(cut.tensor.node);
            let name = if keeps_name { name.to_owned() } else { others.find(is_free).unwrap_or_default() };
            placeholders.push(new.push_placeholder(old, cut, &name)?.output(0));
        }
        let copies: Vec<_> = subgraph.nodes.iter().map(|&id| new.push_copy(old, id, old.name(id))).collect();
        new.link_subgraph(old, &subgraph, &copies, &placeholders)?;
        Needs::of(self).supply(&mut graph)?;
        let stand_ins = subgraph.cuts.iter().map(|cut| cut.tensor).zip(placeholders);
        graph.inherit_model(self, subgraph.nodes.iter().copied().zip(copies), stand_ins, &initializers)?;
        Ok(graph)
    }
}
