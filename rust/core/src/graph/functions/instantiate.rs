//! A polymorphic function, made concrete for the attribute values of one call.

use smallvec::{SmallVec, smallvec};

use super::manage::free_name;
use crate::{
    Result, bail, error,
    graph::{AttrValue, Attrs, Body, EdgeId, Interface, Link, NodeId, Output, Role, types::Run},
    ops::{Arg, Signature},
};

/// The entries that each entry of the original became: several for a list argument.
type Copies = Vec<SmallVec<[NodeId; 1]>>;

impl Body {
    /// Whether the function has attributes to fill in, or lists of tensors to spell out.
    pub fn is_polymorphic(&self) -> bool {
        let has_attrs = self.declares_attrs();
        let is_whole_list = |link: Link| link.data().is_some_and(|tensor| self.whole_list(tensor).is_some());
        has_attrs || self.edges.iter().any(|edge| edge.is_linked && is_whole_list(edge.link))
    }

    /// The function with `bindings` in the place of each `$attr`, and one entry for each tensor.
    pub fn instantiate(&self, bindings: &Attrs) -> Result<Body> {
        let interface = self.function_interface()?;
        let name = self.name(interface.header);
        let signature = Signature::decode(&self.write_signature(interface))?;
        let mut body = Body::new_function(self.texts.source.clone(), self.catalog.clone(), name);
        let header = body.function_interface()?.header;
        let mut attrs = self.copy_attrs(interface.header);
        attrs.put_op_def_without_attrs(self.arg_def(interface.header));
        body.put_attrs(header, attrs);

        let mut copies: Copies = vec![SmallVec::new(); self.id_limit()];
        let expand = |body: &mut Body, copies: &mut Copies, ids: &[NodeId], args: &[Arg]| {
            for (&id, arg) in ids.iter().zip(args) {
                copies[id.index()] = self.expand_arg(id, arg, &signature, bindings, body)?;
            }
            Ok::<_, crate::Error>(ids.iter().flat_map(|id| copies[id.index()].clone()).collect::<Vec<_>>())
        };
        let arguments = expand(&mut body, &mut copies, &interface.arguments, &signature.inputs)?;
        let returns = expand(&mut body, &mut copies, &interface.returns, &signature.outputs)?;
        for id in self
            .entries()
            .filter(|&id| matches!(self.role(id), Role::Op | Role::Missing | Role::ControlReturn))
        {
            let copy = body.push_copy(self, id, self.name(id));
            body.bind_attrs(copy, bindings)?;
            copies[id.index()].push(copy);
        }
        for id in self.entries() {
            for &edge in self.edges(id) {
                let (users, links) = (&copies[id.index()], self.expand_edge(edge, &copies, &mut body)?);
                if self.role(id) == Role::Return && users.len() != links.len() {
                    bail!(
                        Invalid,
                        "{} is given {} tensor(s), but stands for {}",
                        self.describe(id),
                        links.len(),
                        users.len()
                    );
                }
                links
                    .into_iter()
                    .zip(users.iter().cycle())
                    .for_each(|(link, &user)| _ = body.push_link(user, link));
            }
        }
        let control_returns = interface.control_returns.iter().map(|id| copies[id.index()][0]).collect();
        body.interface = Some(Interface { header, arguments, returns, control_returns });
        Ok(body)
    }

    fn expand_arg(
        &self,
        id: NodeId,
        arg: &Arg,
        signature: &Signature,
        bindings: &Attrs,
        body: &mut Body,
    ) -> Result<SmallVec<[NodeId; 1]>> {
        let unbound =
            || error!(Invalid, "the type of {} depends on an attribute that is not given", self.describe(id));
        let run = Run::of(arg, signature, bindings.view()).ok_or_else(unbound)?;
        let one = |index| {
            let name = match arg.length_attr() {
                None => arg.name.clone(),
                Some(_) => {
                    free_name(&format!("{}_{index}", arg.name), |name| self.find_entry(name).is_none())
                }
            };
            let mut attrs = self.copy_attrs(id);
            attrs.put_declared_dtype(&[], run.dtype(index).ok_or_else(unbound)?);
            Ok(body.push_entry(self.role(id), &name, attrs))
        };
        (0..run.len).map(one).collect()
    }

    fn bind_attrs(&mut self, id: NodeId, bindings: &Attrs) -> Result<()> {
        let open = self.attrs(id).filter(|(_, attr)| attr.placeholder().is_some() || attr.holds_functions());
        for (key, mut value) in
            open.map(|(key, attr)| Ok((key.to_owned(), attr.value()?))).collect::<Result<Vec<_>>>()?
        {
            let mut unbound = None;
            value.visit_mut(&mut |value| {
                if let AttrValue::Placeholder(name) = value {
                    match bindings.get(name).and_then(|attr| attr.value().ok()) {
                        Some(bound) => *value = bound,
                        None => unbound = Some(name.clone()),
                    }
                }
            });
            if let Some(name) = unbound {
                bail!(
                    Invalid,
                    "{} needs the function's attribute '{name}', which is not given",
                    self.describe(id)
                );
            }
            self.put_attr(id, &key, value)?;
        }
        Ok(())
    }

    fn expand_edge(&self, edge: EdgeId, copies: &Copies, body: &mut Body) -> Result<SmallVec<[Link; 1]>> {
        let link = self.link(edge);
        let sources = &copies[link.node().index()];
        let Link::Data(tensor) = link else {
            return Ok(sources.iter().map(|&node| link.with_node(node)).collect());
        };
        let tensors: SmallVec<[Output; 1]> = if self.role(tensor.node) != Role::Argument {
            let tensor = body.import_port(self, tensor, sources[0]);
            body.whole_list(tensor)
                .map_or(smallvec![tensor], |ports| ports.map(|port| tensor.node.output(port)).collect())
        } else if self.edges[edge.index()].has_explicit_port || tensor.port > 0 {
            smallvec![
                sources.get(tensor.port as usize).ok_or_else(|| self.unknown_outputs(tensor.node))?.output(0)
            ]
        } else {
            sources.iter().map(|node| node.output(0)).collect()
        };
        Ok(tensors.into_iter().map(Link::Data).collect())
    }
}
