//! Copying nodes under a prefix: a whole graph into another, or part of a body into itself.

use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{boundary::survey, sweep::retire};
use crate::{
    Result, bail,
    graph::{
        Attr, Body, Control, Graph, Link, NodeId, NodeSet, Output, Role, SignatureValue, is_legal_name,
        strip_scope,
    },
    tensor::Tensor,
};

const FRAME_NAME: &str = "frame_name";
/// The attributes by which nodes find each other, and which must therefore differ between copies.
const LINKING_ATTRS: [&str; 3] = [FRAME_NAME, "shared_name", "var_name"];
/// The `shared_name` that asks TensorFlow for a new resource each time.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// How copies are named: `new` goes in front, in the place of the scope `old` where a name has that.
#[derive(Clone, Copy)]
pub struct Prefix<'a> {
    pub old: &'a str,
    pub new: &'a str,
}

impl Prefix<'_> {
    fn apply(self, name: &str) -> String {
        let (old, new) = (self.old.trim_end_matches('/'), self.new.trim_end_matches('/'));
        let inner =
            strip_scope(name, old).filter(|_| !old.is_empty()).and_then(|rest| rest.strip_prefix('/'));
        let inner = inner.unwrap_or(name);
        if new.is_empty() { inner.to_owned() } else { [new, "/", inner].concat() }
    }
}

/// How two graphs are joined. In each pair, the second tensor takes the place of the first.
#[derive(Clone, Debug, Default)]
pub struct Joints {
    /// A tensor of the other graph, and one of this.
    pub inputs: Vec<(Output, Output)>,
    /// A tensor of this graph, and one of the other.
    pub outputs: Vec<(Output, Output)>,
}

/// Adds the nodes and functions of `other`, and returns the new nodes. A Placeholder that a joint
/// replaces is dropped.
pub fn merge(graph: &mut Graph, mut other: Graph, prefix: &str, joints: &Joints) -> Result<Vec<NodeId>> {
    let prefix = Prefix { old: "", new: prefix };
    other.finish_edits()?;
    let values = stored_values(&other)?;
    for scope in other.scopes().into_iter().skip(1) {
        separate_resources(other.body_mut(scope)?, prefix)?;
    }
    graph.atomically(|graph| {
        graph.import_functions(&mut other)?;
        graph.lower_versions_to(&other)?;
        let (body, other) = (graph.main_mut(), other.main());
        body.catalog().declare_like(other.catalog());
        let first_new = body.id_limit();
        let mut copies = Copies::make(body, Some(other), &Vec::from_iter(other.nodes()), prefix)?;
        for &(old, new) in &joints.inputs {
            copies.join(body, copies.of(other, old)?, new, |user| user.index() >= first_new)?;
        }
        for &(old, new) in &joints.outputs {
            copies.join(body, old, copies.of(other, new)?, |user| user.index() < first_new)?;
        }
        for (variable, value) in values {
            graph.set_variable_value(copies.by_original[&variable], value)?;
        }
        for &(old, new) in &joints.outputs {
            move_signature_inputs(graph, old, copies.of(other, new)?)?;
        }
        Ok(copies.finish(graph.main_mut()))
    })
}

/// The values of a model's variables. Refuses a model that has to be set up in any other way.
fn stored_values(other: &Graph) -> Result<Vec<(NodeId, Tensor)>> {
    let (body, restored, init_ops) = (other.main(), other.restored_nodes()?, other.init_ops());
    let steps = body.ancestors(&init_ops, Link::is_dependency).into_iter().chain(init_ops);
    let others = restored.iter().copied().filter(|&id| !body.is_variable(id));
    if let Some(id) = steps.filter(|&id| body.op(id) != "NoOp").chain(others).last() {
        bail!(
            Invalid,
            "loading the merged model sets up {}, which would be lost; freeze it first",
            body.describe(id)
        );
    }
    let stored = restored.into_iter().filter(|&id| other.stored_slots(id).is_ok());
    stored.map(|id| Ok((id, other.variable_value(id)?))).collect()
}

/// Has the signatures that fed `old` feed the Placeholders behind `new`: one under the same key, or
/// several under their names.
fn move_signature_inputs(graph: &mut Graph, old: Output, new: Output) -> Result<()> {
    for name in Vec::from_iter(graph.signature_names().map(str::to_owned)) {
        let (mut def, body) = (graph.signature_def(&name)?, graph.main());
        let is_old = |value: &SignatureValue| matches!(&*value.tensors, [only] if only.tensor == Some(old));
        let Some((key, value)) = def.inputs.iter().find(|(_, value)| is_old(value)) else { continue };
        let (key, value) = (key.clone(), value.clone());
        let mut sources = body.ancestors(&[new.node], Link::is_dependency);
        sources.push(new.node);
        let is_fed = |id: NodeId| def.input_tensors().any(|input| input.tensor == Some(id.output(0)));
        sources.retain(|&id| body.op(id) == "Placeholder" && !is_fed(id));
        def.inputs.remove(&key);
        for &id in &sources {
            let tensors = vec![body.signature_tensor(id.output(0))];
            let key = if sources.len() == 1 { &key } else { body.name(id) };
            def.inputs.insert(key.to_owned(), SignatureValue { tensors, ..value.clone() });
        }
        graph.set_signature(&name, def)?;
    }
    Ok(())
}

/// Copies nodes within their body, and returns the copies. These take what the originals take from
/// other nodes, except that they take the second tensor of each of `inputs` instead of the first.
pub fn copy_nodes(
    body: &mut Body,
    ids: &[NodeId],
    prefix: Prefix,
    inputs: &[(Output, Output)],
) -> Result<Vec<NodeId>> {
    if let Some(&id) = ids.iter().find(|&&id| body.role(id) != Role::Op) {
        bail!(Invalid, "{} is not an ordinary node, so it cannot be copied", body.describe(id));
    }
    body.atomically(|body| {
        let first_new = body.id_limit();
        let mut copies = Copies::make(body, None, &body.in_order(ids.to_vec()), prefix)?;
        for &(old, new) in inputs {
            let old = copies.of(body, old).unwrap_or(old);
            copies.join(body, old, new, |user| user.index() >= first_new)?;
        }
        Ok(copies.finish(body))
    })
}

fn linking_attr<'a>(body: &'a Body, id: NodeId, key: &str) -> Option<&'a str> {
    body.attr(id, key).and_then(Attr::str).filter(|name| !matches!(*name, "" | ANONYMOUS))
}

/// Prefixes the names of a function's resources, though its nodes keep theirs.
fn separate_resources(body: &mut Body, prefix: Prefix) -> Result<()> {
    let key = LINKING_ATTRS[1];
    let name = |id| {
        let own = (body.attr_standing_for_name(id) == Some(key)).then(|| body.name(id));
        own.or_else(|| linking_attr(body, id, key)).filter(|_| !prefix.new.is_empty())
    };
    let renames = survey(body, |id| Some((id, prefix.apply(name(id)?))));
    renames.into_iter().try_for_each(|(id, name)| body.put_attr(id, key, name))
}

struct Copies {
    nodes: Vec<NodeId>,
    by_original: HashMap<NodeId, NodeId>,
    /// The Placeholders that joints have replaced.
    replaced: Vec<NodeId>,
}

impl Copies {
    /// `other` is where the originals are, unless they are in `body` itself.
    fn make(body: &mut Body, other: Option<&Body>, ids: &[NodeId], prefix: Prefix) -> Result<Self> {
        let renames = linking_renames(body, other, ids, prefix)?;
        body.reserve(ids.len());
        let mut nodes = Vec::with_capacity(ids.len());
        for &id in ids {
            let name = prefix.apply(other.unwrap_or(body).name(id));
            if !is_legal_name(&name) {
                bail!(Invalid, "'{}' is not a legal node name; give another prefix", name.escape_debug());
            }
            if let Some(holder) = body.find_entry(&name) {
                bail!(
                    Invalid,
                    "the name '{name}' is taken by {}; give another prefix",
                    body.describe(holder)
                );
            }
            nodes.push(match other {
                Some(other) => body.push_copy(other, id, &name),
                None => body.push_twin(id, &name),
            });
        }
        let by_original = ids.iter().copied().zip(nodes.iter().copied()).collect();
        let copies = Self { nodes, by_original, replaced: Vec::new() };
        let opens_loop = renames.iter().any(|&(_, key, _)| key == FRAME_NAME);
        ids.iter().try_for_each(|&id| copies.link(body, other, id, opens_loop))?;
        for (id, key, name) in renames {
            body.put_attr(copies.by_original[&id], key, name)?;
        }
        Ok(copies)
    }

    fn link(&self, body: &mut Body, other: Option<&Body>, id: NodeId, opens_loop: bool) -> Result<()> {
        let copy = self.by_original[&id];
        for link in SmallVec::<[Link; 4]>::from_iter(other.unwrap_or(body).links(id)) {
            match (self.by_original.get(&link.node()), other) {
                (Some(&node), _) => drop(body.push_link(copy, link.with_node(node))),
                (None, Some(other)) if link.is_dependency() => {
                    bail!(
                        Invalid,
                        "{} takes '{}', which does not exist",
                        other.describe(id),
                        other.name(link.node())
                    )
                }
                (None, Some(_)) => {}
                (None, None) if opens_loop && link.is_dependency() && body.is_in_loop(link) => {
                    let (user, input) = (body.describe(id), body.name(link.node()));
                    bail!(Invalid, "{user} takes '{input}' from inside a v1 loop; copy the whole loop")
                }
                (None, None) => drop(body.push_link(copy, link)),
            }
        }
        Ok(())
    }

    /// The copy of a tensor of `source`.
    fn of(&self, source: &Body, tensor: Output) -> Result<Output> {
        match self.by_original.get(&tensor.node) {
            Some(copy) => Ok(copy.output(tensor.port)),
            None => bail!(Invalid, "{} is not among the nodes that are copied", source.describe(tensor.node)),
        }
    }

    fn join(
        &mut self,
        body: &mut Body,
        old: Output,
        new: Output,
        wanted: impl Fn(NodeId) -> bool,
    ) -> Result<()> {
        if let (Some(asked), Some(given)) = (body.shape(old), body.shape(new))
            && !asked.is_compatible_with(&given)
        {
            let (old, new) = (body.tensor_name(old), body.tensor_name(new));
            bail!(
                Invalid,
                "'{old}' has the shape {asked}, so '{new}' of the shape {given} cannot replace it"
            );
        }
        body.replace_uses(old, new, &wanted)?;
        if body.is_placeholder(old.node) {
            for user in body.consumers(old.node, |link| matches!(link, Link::Control(_))) {
                if wanted(user) {
                    body.add_control_input(user, Control::Output(new))?;
                    body.unlink_where(user, |link| link == Link::Control(old.node));
                }
            }
            self.replaced.extend(wanted(old.node).then_some(old.node));
        }
        Ok(())
    }

    fn finish(mut self, body: &mut Body) -> Vec<NodeId> {
        self.replaced.retain(|&id| !body.is_used(id));
        retire(body, &body.in_order(self.replaced));
        self.nodes.retain(|&id| body.exists(id));
        self.nodes
    }
}

/// The new value of each of the [`LINKING_ATTRS`] of `ids`. Copies of a part of a loop stay in that loop.
fn linking_renames(
    body: &Body,
    other: Option<&Body>,
    ids: &[NodeId],
    prefix: Prefix,
) -> Result<Vec<(NodeId, &'static str, String)>> {
    let source = other.unwrap_or(body);
    let held = |body, id| {
        LINKING_ATTRS.into_iter().filter_map(move |key| Some((id, key, linking_attr(body, id, key)?)))
    };
    let mut originals: Vec<_> = ids.iter().flat_map(|&id| held(source, id)).collect();
    let ops: HashSet<_> = originals.iter().map(|&(id, ..)| source.op(id)).collect();
    let present: Vec<_> =
        body.with_ops(&Vec::from_iter(ops)).into_iter().flat_map(|id| held(body, id)).collect();
    if other.is_none() {
        let copied = NodeSet::from_iter(ids.iter().copied());
        let left = present.iter().filter(|&&(id, key, _)| key == FRAME_NAME && !copied.contains(id));
        let staying: HashSet<_> = left.map(|&(_, key, name)| (key, name)).collect();
        originals.retain(|&(_, key, name)| !staying.contains(&(key, name)));
    }
    let taken: HashSet<_> = present.iter().map(|&(_, key, name)| (key, name)).collect();
    let rename = |(id, key, old)| match prefix.apply(old) {
        new if taken.contains(&(key, &*new)) => {
            bail!(
                Invalid,
                "the {key} '{new}' of {} is in use already; give another prefix",
                source.describe(id)
            )
        }
        new => Ok((id, key, new)),
    };
    originals.into_iter().map(rename).collect()
}
