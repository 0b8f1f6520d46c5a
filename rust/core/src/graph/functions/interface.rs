//! A function's arguments, outputs and own attributes, seen from inside.

use std::collections::BTreeSet;

use super::manage::free_name;
use crate::{
    Error, Result, error,
    graph::{
        Attr, AttrValue, Attrs, Body, INPUT_SHAPES, Interface, Link, NodeId, OUTPUT_SHAPES, Output, Role,
        is_legal_name,
    },
    tensor::{DType, Shape},
};

impl Body {
    pub fn function_interface(&self) -> Result<&Interface> {
        self.interface().ok_or_else(|| error!(Invalid, "the top-level graph has no arguments or outputs"))
    }

    pub fn find_output(&self, name: &str) -> Option<usize> {
        self.interface()?.returns.iter().position(|&id| self.name(id) == name)
    }

    /// The position of an output, with an error that suggests near names.
    pub fn output_position(&self, name: &str) -> Result<usize> {
        let known = self.function_interface()?.returns.iter().map(|&id| self.name(id));
        self.find_output(name).ok_or_else(|| self.locate(Error::not_found("output", name, known)))
    }

    pub fn argument_position(&self, id: NodeId) -> Result<usize> {
        let position = self.function_interface()?.arguments.iter().position(|&argument| argument == id);
        position.ok_or_else(|| error!(Invalid, "{} is not an argument", self.describe(id)))
    }

    /// The shape that the function records for each argument.
    pub fn input_shapes(&self) -> Result<Vec<Option<Shape>>> {
        let interface = self.function_interface()?;
        let listed = self.attr_value(interface.header, INPUT_SHAPES)?;
        let listed = |position| match listed.as_ref()?.items().get(position)? {
            AttrValue::Shape(shape) => shape.dims().is_some().then(|| shape.clone()),
            _ => None,
        };
        Ok(interface
            .arguments
            .iter()
            .enumerate()
            .map(|(position, id)| self.shape(id.output(0)).or_else(|| listed(position)))
            .collect())
    }

    /// `prefix` if no output has that name, or else `prefix/_<count of outputs>`, as in Grappler.
    pub fn unique_output_name(&self, prefix: &str) -> String {
        let count = self.interface().map_or(0, |interface| interface.returns.len());
        let mut names =
            std::iter::once(prefix.to_owned()).chain((count..).map(|count| format!("{prefix}/_{count}")));
        names.find(|name| self.find_output(name).is_none()).unwrap_or_default()
    }

    pub(super) fn check_new_name(&self, name: &str, what: &str, is_taken: bool) -> Result<()> {
        match (is_legal_name(name), is_taken) {
            (false, _) => Err(self.locate(error!(
                Invalid,
                "'{}' is not a legal name for an {what}",
                name.escape_debug()
            ))),
            (_, true) => Err(self.locate(error!(Invalid, "the name '{name}' is taken"))),
            _ => Ok(()),
        }
    }

    /// Appends an argument, without a look at the callers.
    pub(crate) fn push_argument(&mut self, name: &str, dtype: DType, shape: Option<Shape>) -> Result<NodeId> {
        self.check_new_name(name, "argument", self.find_entry(name).is_some())?;
        let mut attrs = Attrs::default();
        attrs.put_declared_dtype(&[], dtype);
        shape.iter().try_for_each(|shape| attrs.set(OUTPUT_SHAPES, AttrValue::list([shape.clone()])))?;
        let id = self.push_entry(Role::Argument, name, attrs);
        self.edit_interface(|interface| interface.arguments.push(id));
        self.edit_input_shapes(|shapes| shapes.push(shape.unwrap_or(Shape::UNKNOWN).into()))?;
        Ok(id)
    }

    /// Appends an output, without a look at the callers.
    pub(crate) fn push_return(&mut self, name: &str, tensor: Output, dtype: DType) -> Result<NodeId> {
        self.check_new_name(name, "output", self.find_output(name).is_some())?;
        self.check_spellable(tensor)?;
        let mut attrs = Attrs::default();
        attrs.put_declared_dtype(&[], dtype.base());
        let id = self.push_entry(Role::Return, name, attrs);
        self.push_link(id, Link::Data(tensor));
        self.edit_interface(|interface| interface.returns.push(id));
        Ok(id)
    }

    /// Has every call run the node, even if no output needs it.
    pub fn add_control_output(&mut self, node: NodeId) -> Result<()> {
        self.require_op(node)?;
        if self.control_returns_of(node).is_empty() {
            let taken = &self.function_interface()?.control_returns;
            let name = free_name(self.name(node), |name| taken.iter().all(|&id| self.name(id) != name));
            let id = self.push_entry(Role::ControlReturn, &name, Attrs::default());
            self.push_link(id, Link::Control(node));
            self.edit_interface(|interface| interface.control_returns.push(id));
        }
        Ok(())
    }

    /// Does nothing if the node is no control output.
    pub fn remove_control_output(&mut self, node: NodeId) {
        let ids = self.control_returns_of(node);
        if !ids.is_empty() {
            self.discard(&ids);
            self.edit_interface(|interface| interface.control_returns.retain(|id| !ids.contains(id)));
        }
    }

    fn control_returns_of(&self, node: NodeId) -> Vec<NodeId> {
        self.uses(node)
            .map(|edge| self.user(edge))
            .filter(|&id| self.role(id) == Role::ControlReturn)
            .collect()
    }

    /// Removes an argument with all edges from it, without a look at the callers.
    pub(crate) fn discard_argument(&mut self, position: usize) -> Result<()> {
        self.discard(&[self.function_interface()?.arguments[position]]);
        self.edit_interface(|interface| _ = interface.arguments.remove(position));
        self.edit_input_shapes(|shapes| {
            shapes.drain(position.min(shapes.len())..(position + 1).min(shapes.len())).for_each(drop)
        })
    }

    pub(crate) fn discard_return(&mut self, position: usize) -> Result<()> {
        self.discard(&[self.function_interface()?.returns[position]]);
        self.edit_interface(|interface| _ = interface.returns.remove(position));
        Ok(())
    }

    pub(crate) fn edit_input_shapes(&mut self, change: impl FnOnce(&mut Vec<AttrValue>)) -> Result<()> {
        self.edit_list(self.function_interface()?.header, INPUT_SHAPES, change)
    }

    /// Changes a list attribute, unless it is absent.
    pub(crate) fn edit_list(
        &mut self,
        id: NodeId,
        key: &str,
        change: impl FnOnce(&mut Vec<AttrValue>),
    ) -> Result<()> {
        let Some(AttrValue::List(mut items)) = self.attr_value(id, key)? else { return Ok(()) };
        change(&mut items);
        self.put_attr(id, key, AttrValue::List(items))
    }

    /// Gives an argument or a return another dtype, and forgets what was known of its handle.
    pub(crate) fn put_declared_dtype(&mut self, id: NodeId, dtype: DType) {
        let mut attrs = self.copy_attrs(id);
        attrs.put_declared_dtype(self.arg_def(id), dtype);
        self.put_attrs(id, attrs);
    }

    pub(crate) fn has_stateful_nodes(&self) -> bool {
        self.nodes().any(|id| self.signature(id).is_none_or(|signature| signature.is_stateful))
    }

    /// The distinct devices that the nodes ask for, sorted.
    pub fn devices(&self) -> Vec<&str> {
        let devices: BTreeSet<_> =
            self.nodes().map(|id| self.device(id)).filter(|device| !device.is_empty()).collect();
        devices.into_iter().collect()
    }

    /// Whether a boolean attribute is there and true.
    pub fn has_flag(&self, id: NodeId, key: &str) -> bool {
        self.attr(id, key).and_then(Attr::bool) == Some(true)
    }
}
