//! The few nodes that let a variable or table set itself up.

use crate::{
    Result,
    graph::{Attrs, Body, Link, NodeId, Output},
    tensor::{DType, Tensor},
};

impl Body {
    /// Adds a node that serves `owner`, and is named and placed after it.
    pub(super) fn push_helper(
        &mut self,
        owner: NodeId,
        part: &str,
        op: &str,
        attrs: Attrs,
        inputs: &[Output],
    ) -> NodeId {
        let (name, device) =
            (self.unique_name(&format!("{}/{part}", self.name(owner))), self.device(owner).to_owned());
        let id = self.push_node(&name, op, &device, attrs);
        inputs.iter().for_each(|&input| _ = self.push_link(id, Link::Data(input)));
        id
    }

    /// Adds a constant in the same loop or branch as `owner`, which has no data inputs.
    pub(super) fn push_value(&mut self, owner: NodeId, part: &str, value: Tensor) -> Result<Output> {
        let id = self.push_helper(owner, part, "", Attrs::default(), &[]);
        self.control_inputs(owner)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|control| self.ensure_control(id, control));
        self.become_constant(id, value).map(|()| id.output(0))
    }

    pub(super) fn push_assign(
        &mut self,
        owner: NodeId,
        handle: Output,
        value: Output,
        dtype: DType,
    ) -> Result<NodeId> {
        let (op, attrs) = match self.dtype(handle) {
            Some(DType::RESOURCE) => ("AssignVariableOp", Attrs::default().with("dtype", dtype)?),
            _ => ("Assign", Attrs::default().with("T", dtype)?.with("validate_shape", false)?),
        };
        Ok(self.push_helper(owner, "initialize", op, attrs, &[handle, value]))
    }

    /// The handle, once `steps` have run.
    pub(super) fn push_after(&mut self, handle: Output, steps: &[NodeId]) -> Result<Output> {
        let id = self.push_helper(handle.node, "ready", "", Attrs::default(), &[handle]);
        self.become_identity(id, 0, self.dtype(handle).unwrap_or(DType::RESOURCE))?;
        steps.iter().for_each(|&step| self.ensure_control(id, step));
        Ok(id.output(0))
    }

    /// Has the steps from `first` to `last` run only when `is_done` is false, and returns a node that follows either way.
    pub(super) fn run_unless(
        &mut self,
        owner: NodeId,
        first: NodeId,
        last: NodeId,
        is_done: Output,
    ) -> Result<NodeId> {
        let flag = || Attrs::default().with("T", DType::BOOL);
        let switch = self.push_helper(owner, "switch", "Switch", flag()?, &[is_done, is_done]);
        let first_call = self.push_helper(owner, "first_call", "Identity", flag()?, &[switch.output(0)]);
        self.ensure_control(first, first_call);
        let stepped = self.push_helper(owner, "initialized", "Identity", flag()?, &[first_call.output(0)]);
        self.ensure_control(stepped, last);
        Ok(self.push_helper(
            owner,
            "merge",
            "Merge",
            flag()?.with("N", 2)?,
            &[stepped.output(0), switch.output(1)],
        ))
    }
}
