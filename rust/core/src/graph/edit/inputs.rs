//! Inserting and removing data inputs, with the attributes that count and type them.

use std::ops::Range;

use super::frames::Copies;
use crate::{
    Result, bail, error,
    graph::{AttrValue, Body, Link, NodeId, Output, types::Layout},
    ops::{Arg, Signature},
    tensor::DType,
};

/// A list argument, and what else its length decides.
struct ListArg<'s> {
    arg: &'s Arg,
    inputs: Range<usize>,
    /// The ports of the output lists that have the same length, last first.
    outputs: Vec<Range<usize>>,
}

impl Body {
    /// Inserts `new` before the input at `slot`, or after the last one of a list.
    pub fn insert_input(&mut self, user: NodeId, slot: usize, new: Output) -> Result<()> {
        self.require_op(user)?;
        if slot > self.data_edges(user).len() {
            self.input_edge(user, slot)?;
        }
        self.check_port(new)?;
        self.check_spellable(new)?;
        self.retype(user, |body| {
            body.resize_list(user, slot, Some(new))?;
            let target = body.place_of_node(user);
            let link = body.bring(Link::Data(new), user, target, &mut Copies::new())?;
            if body.dependencies(user).next().is_some() {
                body.check_same_frame(link, user, target)?;
            }
            let edge = body.connect_acyclic(user, link, |body| body.insert_link(user, slot, link))?;
            body.mark_stale_input(edge);
            Ok(())
        })
    }

    /// The dtype that an input inserted at `slot` must have, if its list asks for one.
    pub fn inserted_dtype(&self, id: NodeId, slot: usize) -> Option<DType> {
        let signature = self.signature(id)?;
        match self.list_arg(id, &signature, slot, true).ok()? {
            Some(ListArg { arg, .. }) => {
                arg.dtype.or_else(|| self.attr_or_default(id, arg.type_attr.as_deref()?)?.dtype())
            }
            None => self.input_dtype(id, slot),
        }
    }

    pub fn remove_input(&mut self, user: NodeId, slot: usize) -> Result<()> {
        self.require_op(user)?;
        let edge = self.input_edge(user, slot)?;
        self.retype(user, |body| {
            body.resize_list(user, slot, None)?;
            body.unlink(edge);
            body.mark_stale_outputs(user);
            Ok(())
        })
    }

    /// Makes room for `new` at `slot`, or closes the gap there, in attributes and matching outputs.
    fn resize_list(&mut self, id: NodeId, slot: usize, new: Option<Output>) -> Result<()> {
        let Some(signature) = self.signature(id) else { return Ok(()) };
        let Some(ListArg { arg, inputs, outputs }) = self.list_arg(id, &signature, slot, new.is_some())?
        else {
            return Ok(());
        };
        let (key, index) = (arg.length_attr().unwrap_or_default(), slot - inputs.start);
        let value = if arg.type_list_attr.is_some() {
            let mut dtypes = self.attr(id, key).and_then(|attr| attr.dtypes()).unwrap_or_default();
            match new.map(|new| self.dtype(new).ok_or(new)) {
                None => drop(dtypes.remove(index)),
                Some(Ok(dtype)) => dtypes.insert(index, dtype.base()),
                Some(Err(new)) => bail!(
                    Invalid,
                    "the dtype of '{}' is unknown, and {} must list it",
                    self.tensor_name(new),
                    self.describe(id)
                ),
            }
            AttrValue::list(dtypes)
        } else {
            AttrValue::Int(inputs.len() as i64 + if new.is_some() { 1 } else { -1 })
        };
        self.check_attr(id, &signature, key, &value)?;
        self.put_attr(id, key, value)?;
        for port in outputs.into_iter().map(|ports| (ports.start + index) as u32) {
            self.shift_ports(id, port, new.is_some())?;
        }
        Ok(())
    }

    /// Moves the users of the outputs from `port` on up by one, or those after it down by one.
    pub(crate) fn shift_ports(&mut self, id: NodeId, port: u32, is_inserted: bool) -> Result<()> {
        let is_moved = |link: Link| link.data().is_some_and(|t| t.index().is_some() && t.port >= port);
        for edge in self.uses_where(id, is_moved) {
            let old = self.link(edge).data().map_or(port, |tensor| tensor.port);
            if !is_inserted && old == port {
                bail!(
                    Invalid,
                    "output {port} of {} would go too, but {} uses it",
                    self.describe(id),
                    self.describe(self.user(edge))
                );
            }
            self.relink(edge, Link::Data(id.output(if is_inserted { old + 1 } else { old - 1 })));
        }
        Ok(())
    }

    /// `None` when the inputs do not fit the attributes now, so that the edit is a repair.
    fn list_arg<'s>(
        &self,
        id: NodeId,
        signature: &'s Signature,
        slot: usize,
        grows: bool,
    ) -> Result<Option<ListArg<'s>>> {
        let layout = |args| Layout::of(args, signature, self.record(id));
        let Some(inputs) =
            layout(&signature.inputs).filter(|layout| layout.len() == self.data_edges(id).len())
        else {
            return Ok(None);
        };
        let refuse = |why: &str| {
            error!(Invalid, "cannot change the number of inputs of {} at {slot}: {why}", self.describe(id))
        };
        if signature.takes_functions() {
            return Err(refuse("they are a function's arguments; edit that function's arguments instead"));
        }
        let holds_slot = |range: &Range<usize>| range.contains(&slot) || grows && range.end == slot;
        let mut lists = signature.inputs.iter().zip(inputs.ranges());
        let (arg, range) =
            lists.find(|(arg, range)| arg.length_attr().is_some() && holds_slot(range)).ok_or_else(|| {
                refuse("that position is not in a list of inputs; use set_input to replace one")
            })?;
        let shares_length = |other: &Arg| other.length_attr() == arg.length_attr();
        if signature.inputs.iter().filter(|other| shares_length(other)).count() > 1 {
            return Err(refuse("another list of inputs must have the same length; add a new node instead"));
        }
        let ports =
            layout(&signature.outputs).map(|layout| layout.ranges().collect::<Vec<_>>()).unwrap_or_default();
        let outputs = signature.outputs.iter().zip(ports).rev().filter(|(output, _)| shares_length(output));
        Ok(Some(ListArg { arg, inputs: range, outputs: outputs.map(|(_, ports)| ports).collect() }))
    }
}
