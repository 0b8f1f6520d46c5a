//! Changing a node's op, device and attributes.

use crate::{
    Result, bail, error,
    graph::{
        AttrValue, Body, CLASS, Device, Flow, Link, NodeId, Problem, Role, body::location,
        stale::may_decide_shapes,
    },
    ops::Signature,
    tensor::Tensor,
};

impl Body {
    pub fn set_attr(&mut self, id: NodeId, key: &str, value: AttrValue) -> Result<()> {
        let signature = self.signature(id);
        if let Some(signature) = &signature {
            self.check_attr(id, signature, key, &value)?;
        }
        match (key, value) {
            (CLASS, value) => self.atomically(|body| body.set_class(id, &value)),
            ("value", AttrValue::Tensor(value)) if self.is_constant(id) => self.set_value(id, value),
            ("dtype", AttrValue::Type(dtype))
                if self.constant(id)?.is_some_and(|value| value.dtype() != dtype) =>
            {
                bail!(
                    Invalid,
                    "the dtype of {} is that of its value; set the value instead",
                    self.describe(id)
                )
            }
            (_, value)
                if signature
                    .is_some_and(|signature| signature.is_typed_by(key) || signature.takes_functions()) =>
            {
                self.retype(id, |body| body.change_attr(id, key, Some(value)))
            }
            (_, value) => self.change_attr(id, key, Some(value)),
        }
    }

    /// Tells whether there was such an attribute.
    pub fn remove_attr(&mut self, id: NodeId, key: &str) -> Result<bool> {
        let is_present = self.has_attr(id, key);
        if key == CLASS {
            self.put_groups(id, &[]);
            self.drop_attr(id, CLASS);
        } else if is_present {
            self.retype(id, |body| body.change_attr(id, key, None))?;
        }
        Ok(is_present)
    }

    fn change_attr(&mut self, id: NodeId, key: &str, value: Option<AttrValue>) -> Result<()> {
        let stays = |value: &AttrValue| {
            self.attr_value(id, key)
                .ok()
                .flatten()
                .is_some_and(|old| old.same_value(value).is_ok_and(|same| same))
        };
        // Attributes that an op does not declare, and those that name resources, decide no shapes.
        let is_declared =
            self.signature(id).map_or(!key.starts_with('_'), |signature| signature.attr(key).is_some());
        if self.role(id) == Role::Op
            && is_declared
            && !matches!(key, "shared_name" | "container")
            && !value.as_ref().is_some_and(stays)
        {
            self.mark_stale_outputs(id);
        }
        match value {
            Some(value) => self.put_attr(id, key, value)?,
            None => drop(self.drop_attr(id, key)),
        }
        Ok(())
    }

    fn set_class(&mut self, id: NodeId, value: &AttrValue) -> Result<()> {
        let mut groups = Vec::new();
        for item in value.items() {
            let (AttrValue::List(_), AttrValue::Bytes(entry)) = (value, item) else {
                bail!(Invalid, "the attribute '{CLASS}' of {} must be a list of strings", self.describe(id));
            };
            groups.extend(location(entry).map(|name| self.get(name)).transpose()?);
        }
        self.put_groups(id, &groups);
        self.put_attr(id, CLASS, value.clone())
    }

    /// Replaces a constant's value.
    pub fn set_value(&mut self, id: NodeId, value: Tensor) -> Result<()> {
        if !self.is_constant(id) {
            bail!(Invalid, "{} is not a constant, so it has no value", self.describe(id));
        }
        let (dtype, shape) = (value.dtype(), value.shape());
        let keeps_shapes =
            self.shape(id.output(0)).as_ref() == Some(&shape) && !may_decide_shapes(Some(dtype), &shape);
        let attrs = self.copy_attrs(id).with("dtype", dtype)?.with("value", value)?;
        let change = |body: &mut Self| {
            body.put_attrs(id, attrs);
            if keeps_shapes {
                body.mark_new_values(id)
            } else {
                body.mark_stale_outputs(id)
            }
            Ok(())
        };
        if self.dtype(id.output(0)) == Some(dtype) { change(self) } else { self.retype(id, change) }
    }

    /// Makes the node another op, with the inputs and attributes that it has.
    pub fn set_op(&mut self, id: NodeId, op: &str) -> Result<()> {
        self.require_op(id)?;
        if op.is_empty() {
            bail!(Invalid, "{} needs an op", self.describe(id));
        }
        let waits = |&edge: &_| matches!(self.link(edge), Link::Control(_));
        if let (Some(Flow::Switch), None, Some(edge)) =
            (Flow::of(op), self.flow(id), self.uses(id).find(waits))
        {
            bail!(
                Invalid,
                "{} cannot become a Switch while {} waits for it",
                self.describe(id),
                self.describe(self.user(edge))
            );
        }
        let on_loop = |&edge: &_| self.is_back_edge(self.user(edge), self.link(edge));
        if Flow::of(op) != self.flow(id)
            && self.uses(id).chain(self.data_edges(id).iter().copied()).any(|e| on_loop(&e))
        {
            bail!(Invalid, "{} closes a loop; as a {op} it would be on an illegal cycle", self.describe(id));
        }
        if self.op(id) == op {
            return Ok(());
        }
        self.retype(id, |body| {
            body.put_op(id, op);
            body.mark_stale_outputs(id);
            body.uses(id)
                .filter_map(|edge| body.link(edge).data())
                .try_for_each(|tensor| body.check_spellable(tensor))
        })
    }

    /// Sets the device of each node; an empty name clears it.
    pub fn set_device(&mut self, ids: &[NodeId], device: &str) -> Result<()> {
        Device::parse(device)?;
        ids.iter().try_for_each(|&id| self.require_op(id))?;
        ids.iter().for_each(|&id| self.put_device(id, device));
        Ok(())
    }

    /// Refuses a value that the op's signature rules out.
    pub(super) fn check_attr(
        &self,
        id: NodeId,
        signature: &Signature,
        key: &str,
        value: &AttrValue,
    ) -> Result<()> {
        let Some(declared) = signature.attr(key).filter(|_| !matches!(value, AttrValue::Placeholder(_)))
        else {
            return Ok(());
        };
        let refuse =
            |why: String| Err(error!(Invalid, "the attribute '{key}' of {} {why}", self.describe(id)));
        let listed_kind = declared.kind.strip_prefix("list(").and_then(|kind| kind.strip_suffix(')'));
        let is_list = matches!(value, AttrValue::List(_));
        if is_list != listed_kind.is_some()
            || value.items().iter().any(|item| item.kind() != listed_kind.unwrap_or(&declared.kind))
        {
            return refuse(format!("must be of the kind {}", declared.kind));
        }
        let size = if let AttrValue::Int(value) = value { *value } else { value.items().len() as i64 };
        if let Some(minimum) = declared.minimum.filter(|&minimum| size < minimum) {
            return refuse(format!(
                "must {} at least {minimum}, not {size}",
                if is_list { "have a length of" } else { "be" }
            ));
        }
        for item in value.items() {
            match item {
                AttrValue::Type(dtype)
                    if !declared.allowed_types.is_empty() && !declared.allowed_types.contains(dtype) =>
                {
                    let allowed: Vec<_> = declared.allowed_types.iter().map(ToString::to_string).collect();
                    return refuse(format!("cannot be {dtype}; it can be {}", allowed.join(", ")));
                }
                AttrValue::Bytes(text)
                    if !declared.allowed_strings.is_empty()
                        && !declared.allowed_strings.iter().any(|s| s == text) =>
                {
                    let allowed =
                        String::from_utf8_lossy(&declared.allowed_strings.join(&b", "[..])).into_owned();
                    return refuse(format!("cannot be '{}'; it can be {allowed}", text.escape_ascii()));
                }
                AttrValue::Func(function)
                    if !function.name.is_empty() && self.op_signature(&function.name).is_none() =>
                {
                    return refuse(format!(
                        "names the function '{}', which is not in the library",
                        function.name
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Runs an edit that may change the node's dtypes, and refuses it if the node then fits its
    /// neighbours worse. In a transaction they have until its end to follow.
    pub(super) fn retype(&mut self, id: NodeId, edit: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.misfits(id);
        self.atomically(|body| {
            edit(body)?;
            let is_new = |problem: &Problem| {
                !before.iter().any(|old| old.kind == problem.kind && old.node == problem.node)
            };
            match body.misfits(id).into_iter().find(is_new) {
                Some(_) if body.is_in_transaction() => body.pending.retyped.push(id),
                Some(problem) => {
                    bail!(Invalid, "{problem}; to change several nodes in step, use a transaction")
                }
                None => {}
            }
            Ok(())
        })
    }

    /// Refuses the dtypes that the open transaction has left at odds so far.
    pub fn verify_retyped(&self) -> Result<()> {
        for &id in &self.pending.retyped {
            if let Some(problem) = self.misfits(id).first() {
                bail!(Invalid, "the transaction was rolled back: {problem}");
            }
        }
        Ok(())
    }

    /// A dtype or string that the op does not allow, as when the node used to be another op.
    fn ruled_out_attr(&self, id: NodeId) -> Option<Problem> {
        let signature = self.signature(id)?;
        let limited =
            signature.attrs.iter().filter(|a| !(a.allowed_types.is_empty() && a.allowed_strings.is_empty()));
        let mut values =
            limited.filter_map(|attr| Some((&attr.name, self.attr_value(id, &attr.name).ok()??)));
        let error = values.find_map(|(key, value)| self.check_attr(id, &signature, key, &value).err())?;
        Some(Problem { message: error.to_string(), ..self.problem("bad-attribute", id, "") })
    }

    /// The faults of the node's attributes, its inputs and its outputs.
    fn misfits(&self, id: NodeId) -> Vec<Problem> {
        let mut problems = Vec::new();
        self.type_problems(id, &mut problems);
        self.call_problems(id, &mut problems);
        problems.extend(self.ruled_out_attr(id));
        for edge in self.uses_where(id, |link| link.data().is_some()) {
            let slot = self.slot(edge);
            problems.extend(self.edge_problem(edge, slot, self.input_dtype(self.user(edge), slot)));
        }
        problems
    }
}
