//! Putting a template in the place of one call.

use hashbrown::HashMap;

use super::template::Template;
use crate::{
    Result,
    graph::{Attr, AttrValue, Attrs, Body, CallKind, Device, Flow, Link, NodeId, Output, Role},
    tensor::DType,
};

/// Names repeat the path of calls down to this length, so a deep nest does not grow them without end.
const LONGEST_PREFIX: usize = 200;

/// Whether a node of the call's name is to give its outputs afterwards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    None,
    /// Only if one of the function's own nodes can take the name.
    IfFree,
    Required,
}

pub struct Call {
    pub id: NodeId,
    pub prefix: String,
    pub naming: Naming,
    /// The inputs that come after some effect, which the body must not overtake.
    pub ordered_slots: Vec<usize>,
    pub in_control_flow: bool,
}

struct Expansion<'a> {
    call: &'a Call,
    template: &'a Template,
    body: &'a mut Body,
    device: String,
    /// What stands for each entry of the template: a copy's output 0, or an argument's input.
    copies: Vec<Option<Output>>,
}

impl Call {
    /// Returns the calls that were nested in this one.
    pub fn expand(self, body: &mut Body, template: &Template) -> Result<Vec<Call>> {
        let (device, copies) = (body.device(self.id).to_owned(), vec![None; template.body.id_limit()]);
        let mut expansion = Expansion { call: &self, template, body, device, copies };
        let gate = expansion.gate()?;
        expansion.bind_arguments()?;
        expansion.copy_nodes()?;
        let roots: Vec<_> = template.roots.iter().map(|&id| expansion.copy(id)).collect();
        let gate = expansion.join(gate, roots.len(), "start");
        roots.into_iter().for_each(|root| expansion.wait(root, &gate));

        let mut nested: Vec<_> =
            template.calls.iter().map(|&(id, is_inside)| expansion.nested_call(id, is_inside)).collect();
        let heir = expansion.hand_over(&gate)?;
        nested.iter_mut().filter(|call| Some(call.id) == heir).for_each(|call| call.naming = self.naming);
        Ok(nested)
    }
}

impl Expansion<'_> {
    fn copy(&self, id: NodeId) -> NodeId {
        self.copies[id.index()].expect("the template's entries are copied or bound").node
    }

    fn push(&mut self, part: &str, op: &str, attrs: Attrs) -> NodeId {
        let name = self.body.unique_name(&format!("{}/{part}", self.call.prefix));
        self.body.push_node(&name, op, &self.device, attrs)
    }

    fn push_identity(&mut self, part: &str, tensor: Output, dtype: Option<DType>) -> Result<NodeId> {
        let id =
            self.push(part, "Identity", Attrs::default().with("T", dtype.unwrap_or(DType::INVALID).base())?);
        self.body.push_link(id, Link::Data(tensor));
        Ok(id)
    }

    /// What the body must wait for. In a v1 loop or branch that is every input, as a body that
    /// started on some of them would run in dead branches, or for one iteration too many.
    fn gate(&mut self) -> Result<Vec<NodeId>> {
        let (call, template) = (self.call, self.template);
        let mut gate: Vec<_> = self.body.control_inputs(call.id).collect();
        for (slot, input) in self.body.inputs(call.id).enumerate().collect::<Vec<_>>() {
            let could_overtake = template.is_stateful || !template.body.is_used(template.arguments[slot].0);
            if call.in_control_flow || could_overtake && call.ordered_slots.binary_search(&slot).is_ok() {
                gate.push(self.body.control_anchor(input, call.id)?);
            }
        }
        Ok(self.body.in_order(gate))
    }

    /// `sources`, or one NoOp in their place where that makes for fewer edges.
    fn join(&mut self, sources: Vec<NodeId>, user_count: usize, part: &str) -> Vec<NodeId> {
        if sources.len() <= 1 || user_count <= 1 { sources } else { vec![self.push_no_op(&sources, part)] }
    }

    fn push_no_op(&mut self, sources: &[NodeId], part: &str) -> NodeId {
        let id = self.push(part, "NoOp", Attrs::default());
        sources.iter().for_each(|&source| _ = self.body.push_link(id, Link::Control(source)));
        id
    }

    fn wait(&mut self, user: NodeId, sources: &[NodeId]) {
        for &source in sources {
            let is_implied = self.body.flow(user) != Some(Flow::Merge)
                && self.body.find_edge(user, Link::Data(source.output(0))).is_some();
            if !is_implied || self.body.call_kind(source) != CallKind::Other {
                self.body.ensure_control(user, source);
            }
        }
    }

    fn bind_arguments(&mut self) -> Result<()> {
        let inputs: Vec<_> = self.body.inputs(self.call.id).collect();
        for (&(argument, _), mut input) in self.template.arguments.iter().zip(inputs) {
            let inside = &self.template.body;
            // A call reads a ref once, and a Switch can only be waited for through an Identity.
            let is_awaited =
                || inside.uses(argument).any(|edge| matches!(inside.link(edge), Link::Control(_)));
            let is_ref = self.body.dtype(input).is_some_and(DType::is_ref)
                && !inside.declared_dtype(argument).is_some_and(DType::is_ref);
            if is_ref || self.body.flow(input.node) == Some(Flow::Switch) && is_awaited() {
                let identity =
                    self.push_identity(inside.name(argument), input, inside.declared_dtype(argument))?;
                self.wait(identity, &Vec::from_iter(self.body.control_inputs(self.call.id)));
                input = identity.output(0);
            }
            self.copies[argument.index()] = Some(input);
        }
        Ok(())
    }

    fn copy_nodes(&mut self) -> Result<()> {
        let (inside, mut devices, mut name) = (&self.template.body, HashMap::new(), String::new());
        let is_forced = self.body.call_kind(self.call.id) == CallKind::ByName;
        self.body.reserve(self.template.nodes.len());
        for &id in &self.template.nodes {
            name.clear();
            name.extend([&self.call.prefix, "/", inside.name(id)]);
            if self.body.find_entry(&name).is_some() {
                name = self.body.unique_name(&name);
            }
            let copy = self.body.push_copy(inside, id, &name);
            self.copies[id.index()] = Some(copy.output(0));
            if !self.device.is_empty() {
                let own = if is_forced { "" } else { inside.device(id) };
                self.body
                    .put_device(copy, devices.entry(own).or_insert_with(|| merge_devices(own, &self.device)));
            }
            if let Some(frame) = (inside.flow(id) == Some(Flow::Enter))
                .then(|| inside.attr(id, "frame_name").and_then(Attr::bytes))
                .flatten()
            {
                self.body.put_attr(
                    copy,
                    "frame_name",
                    [self.call.prefix.as_bytes(), b"/", frame].concat(),
                )?;
            }
        }
        for &id in &self.template.nodes {
            // A group that names nothing is ignored in a function, but stops a graph's import.
            for link in inside.links(id).filter(|link| inside.exists(link.node())) {
                let new = match link {
                    Link::Data(tensor) => Link::Data(self.tensor(id, tensor)?),
                    _ => link.with_node(self.copy(link.node())),
                };
                let edge = self.body.push_link(self.copy(id), new);
                if let Some((argument, input)) =
                    link.data().zip(new.data()).filter(|(old, _)| inside.role(old.node) == Role::Argument)
                    && self.contradicts(argument, input)
                {
                    self.body.mark_stale_input(edge);
                }
            }
        }
        Ok(())
    }

    /// Whether the input is known not to have the shape that the function was traced for.
    fn contradicts(&self, argument: Output, input: Output) -> bool {
        let position = self.template.arguments.binary_search_by_key(&argument.node, |&(id, _)| id).ok();
        let assumed = position.and_then(|position| self.template.arguments[position].1.as_ref());
        assumed.is_some_and(|assumed| {
            self.body.shape(input).is_some_and(|actual| !actual.is_compatible_with(assumed))
        })
    }

    fn tensor(&mut self, user: NodeId, tensor: Output) -> Result<Output> {
        let inside = &self.template.body;
        let tensor = match self.copies[tensor.node.index()] {
            Some(input) if inside.role(tensor.node) == Role::Argument => return Ok(input),
            _ if self.body.interface().is_some() => tensor,
            _ => inside.require_flat(user, Link::Data(tensor)).map(|()| tensor)?,
        };
        Ok(self.body.import_port(inside, tensor, self.copy(tensor.node)))
    }

    fn nested_call(&self, id: NodeId, is_inside: bool) -> Call {
        let (id, outer) = (self.copy(id), &self.call.prefix);
        let prefix = match self.body.name(id) {
            name if name.len() <= LONGEST_PREFIX => name.to_owned(),
            _ => format!("{}/call_{}", outer.split('/').next().unwrap_or(outer), id.index()),
        };
        Call {
            id,
            prefix,
            naming: Naming::None,
            ordered_slots: Vec::new(),
            in_control_flow: is_inside || self.call.in_control_flow,
        }
    }

    /// Moves the call's users to the copied body and removes it. Returns the node that has its name now.
    fn hand_over(&mut self, gate: &[NodeId]) -> Result<Option<NodeId>> {
        let (call, inside) = (self.call.id, &self.template.body);
        let results = self.template.results.iter().map(|&(tensor, _)| self.tensor(tensor.node, tensor));
        let results = results.collect::<Result<Vec<_>>>()?;
        let is_passed =
            |position: usize| inside.role(self.template.results[position].0.node) == Role::Argument;
        let is_complete =
            |position: usize| self.template.results[position].1 && (gate.is_empty() || !is_passed(position));

        let is_single = results.len() == 1
            && is_complete(0)
            && !is_passed(0)
            && self.body.output_count(results[0].node) == Some(1);
        // A resource may be known by its node's name.
        let own_heir = (self.call.naming != Naming::None && is_single).then(|| results[0].node);
        let own_heir = own_heir.filter(|&id| self.body.attr_standing_for_name(id).is_none());
        let needs_heir = self.call.naming == Naming::Required && own_heir.is_none();

        let uses = self.body.uses_where(call, |_| true);
        let is_for_heir = |body: &Body, edge| {
            needs_heir && body.interface().is_none() && body.role(body.user(edge)) != Role::Op
        };
        let ports = uses
            .iter()
            .filter(|&&edge| !is_for_heir(self.body, edge))
            .filter_map(|&edge| self.body.link(edge).data());
        let mut incomplete: Vec<_> =
            ports.map(|tensor| tensor.port as usize).filter(|&port| !is_complete(port)).collect();
        incomplete.sort_unstable();
        incomplete.dedup();
        let waiters = uses.iter().filter(|&&edge| matches!(self.body.link(edge), Link::Control(_))).count();

        // Everything in the body already follows the gate.
        let effects: Vec<_> = self.template.effects.iter().map(|&id| self.copy(id)).collect();
        let done = if effects.is_empty() { gate.to_vec() } else { effects };
        let done = self.join(done, incomplete.len() + waiters + usize::from(needs_heir), "done");
        let dtype = |body: &Body, port: usize| body.dtype(call.output(port as u32));
        let mut outputs = results.clone();
        for port in incomplete {
            let identity =
                self.push_identity(&format!("output_{port}"), results[port], dtype(self.body, port))?;
            self.wait(identity, &done);
            outputs[port] = identity.output(0);
        }
        let heir = if needs_heir {
            Some(self.push_heir(&results, &done, (0..results.len()).all(is_complete))?)
        } else {
            own_heir
        };
        let finished = if waiters > 0 { self.finished(done, &results, waiters)? } else { Vec::new() };

        for edge in uses {
            let (user, link) = (self.body.user(edge), self.body.link(edge));
            match (link, heir) {
                (Link::Colocation(_), Some(heir)) => self.body.relink(edge, link.with_node(heir)),
                (_, Some(heir)) if is_for_heir(self.body, edge) => {
                    self.body.relink(edge, link.with_node(heir))
                }
                (Link::Data(tensor), _) => self.body.relink(edge, Link::Data(outputs[tensor.port as usize])),
                (Link::Control(_), _) if self.body.role(user) != Role::Op => {
                    let node =
                        if let [only] = finished[..] { only } else { self.push_no_op(&finished, "done") };
                    self.body.relink(edge, Link::Control(node));
                }
                (Link::Control(_), _) => {
                    finished.iter().for_each(|&source| self.body.ensure_control(user, source))
                }
                (Link::Colocation(_), None) => {}
            }
        }
        let name = self.body.name(call).to_owned();
        self.body.discard(&[call]);
        heir.into_iter().for_each(|heir| self.body.put_name(heir, &name));
        Ok(heir)
    }

    /// What waiting for the call comes to. Without control outputs, that includes its results.
    fn finished(&mut self, mut done: Vec<NodeId>, results: &[Output], waiters: usize) -> Result<Vec<NodeId>> {
        if self.template.effects.is_empty() || self.body.call_kind(self.call.id) == CallKind::ByName {
            for &result in results {
                done.push(self.body.control_anchor(result, self.call.id)?);
            }
        }
        Ok(self.join(self.body.in_order(done), waiters, "finished"))
    }

    /// A node with the call's outputs, port for port.
    fn push_heir(&mut self, results: &[Output], done: &[NodeId], is_complete: bool) -> Result<NodeId> {
        let dtypes = (0..results.len() as u32)
            .map(|port| self.body.dtype(self.call.id.output(port)).unwrap_or(DType::INVALID).base());
        let (op, attrs) = match dtypes.collect::<Vec<_>>()[..] {
            [] => ("NoOp", Attrs::default()),
            [dtype] => ("Identity", Attrs::default().with("T", dtype)?),
            ref dtypes => ("IdentityN", Attrs::default().with("T", AttrValue::list(dtypes.iter().copied()))?),
        };
        let heir = self.push("outputs", op, attrs);
        results.iter().for_each(|&result| _ = self.body.push_link(heir, Link::Data(result)));
        if !is_complete || results.is_empty() {
            self.wait(heir, done);
        }
        Ok(heir)
    }
}

/// A node's device, with what it leaves open taken from its caller's.
fn merge_devices(own: &str, caller: &str) -> String {
    match (Device::parse(own), Device::parse(caller)) {
        _ if own.is_empty() => caller.to_owned(),
        (Ok(own), Ok(caller)) => own.within(&caller).to_string(),
        _ => own.to_owned(),
    }
}
