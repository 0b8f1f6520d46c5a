//! Whether a call fits the functions that it names.

use crate::{
    graph::{Attr, AttrValue, Attrs, Body, CallKind, FuncRef, NodeId, Problem, Role, types::Layout},
    ops::{Arg, Signature},
    tensor::DType,
};

impl FuncRef {
    /// The values for the function's attributes, ready for lookups.
    pub fn bindings(&self) -> crate::Result<Attrs> {
        self.attrs.iter().try_fold(Attrs::default(), |attrs, (key, value)| attrs.with(key, value.clone()))
    }
}

/// The dtypes of the arguments under these attribute values, if all are known.
fn dtypes(args: &[Arg], signature: &Signature, bindings: &Attrs) -> Option<Vec<DType>> {
    let layout = Layout::of(args, signature, bindings.view())?;
    layout.0.iter().flat_map(|run| (0..run.len).map(|index| run.dtype(index))).collect()
}

fn spell(dtypes: &[DType]) -> String {
    format!("({})", dtypes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

impl Body {
    /// The functions in the node's attributes, each with its attribute's name.
    pub fn function_attrs(&self, id: NodeId) -> Vec<(&str, FuncRef)> {
        let values = self
            .attrs(id)
            .filter(|(_, attr)| attr.holds_functions())
            .filter_map(|(key, attr)| Some((key, attr.value().ok()?)));
        let functions = |(key, value): (_, AttrValue)| {
            let items = if let AttrValue::List(items) = value { items } else { vec![value] };
            items.into_iter().filter_map(move |item| {
                if let AttrValue::Func(function) = item { Some((key, function)) } else { None }
            })
        };
        let mut found: Vec<_> = values.flat_map(functions).collect();
        found.sort_by_key(|&(key, _)| key);
        found
    }

    /// The attributes that list the dtypes of a call's arguments and of its results.
    pub(crate) fn call_type_keys(&self, id: NodeId) -> Option<(&'static str, &'static str)> {
        match self.call_kind(id) {
            CallKind::Partitioned | CallKind::Branch => Some(("Tin", "Tout")),
            CallKind::Loop => Some(("T", "T")),
            CallKind::ByName | CallKind::Other => None,
        }
    }

    /// Callees that are missing, or that take or return other dtypes than the call says.
    pub(crate) fn call_problems(&self, id: NodeId, problems: &mut Vec<Problem>) {
        if self.role(id) != Role::Op
            || !self.signature(id).is_some_and(|signature| signature.takes_functions())
        {
            return;
        }
        for (key, function) in
            self.function_attrs(id).into_iter().filter(|(key, f)| !key.starts_with('_') && !f.name.is_empty())
        {
            let name = &function.name;
            let Some(signature) = self.op_signature(name) else {
                problems.push(self.problem(
                    "missing-function",
                    id,
                    format_args!("calls '{name}', which is not in the library"),
                ));
                continue;
            };
            let (Some((inputs, outputs)), Ok(bindings)) = (self.call_type_keys(id), function.bindings())
            else {
                continue;
            };
            let listed = |key| self.attr(id, key).and_then(Attr::dtypes);
            let sides = [
                ("passes", "takes", listed(inputs), &signature.inputs),
                ("expects", "returns", listed(outputs), &signature.outputs),
            ];
            for (verb, callee_verb, listed, args) in sides.into_iter().take(if key == "cond" { 1 } else { 2 })
            {
                if let Some((listed, actual)) =
                    listed.zip(dtypes(args, &signature, &bindings)).filter(|(a, b)| a != b)
                {
                    let text = format_args!(
                        "{verb} {}, but '{name}' {callee_verb} {}",
                        spell(&listed),
                        spell(&actual)
                    );
                    problems.push(self.problem("call-mismatch", id, text));
                }
            }
            if key == "cond" && signature.outputs.len() != 1 {
                problems.push(self.problem(
                    "call-mismatch",
                    id,
                    format_args!("needs one result from its condition '{name}'"),
                ));
            }
        }
    }
}
