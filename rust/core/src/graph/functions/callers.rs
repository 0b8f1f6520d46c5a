//! Changing a function's signature together with every call.

use std::collections::BTreeSet;

use super::gradients::Subject;
use crate::{
    Result, bail, error,
    graph::{
        AttrValue, Body, CallKind, EdgeId, FunctionId, Graph, Link, NewNode, NodeId, OUTPUT_SHAPES, Operand,
        Output, Scope, edit::Copies,
    },
    tensor::{DType, Shape},
};

/// The slots of the handles that a call only reads, as TensorFlow's tracing records them.
pub(crate) const READ_ONLY_INPUTS: &str = "_read_only_resource_inputs";

/// What a call is to pass for a new argument, given its body; `None` if the caller does not know.
pub type Feed<'a> = dyn FnMut(Scope, &mut Body, NodeId) -> Result<Option<Operand>> + 'a;

/// Functions that must keep one signature, as the branches of an If do, and all their calls.
struct Family {
    functions: BTreeSet<FunctionId>,
    calls: BTreeSet<(Scope, NodeId)>,
    /// Those that return their arguments to the next iteration.
    loop_bodies: BTreeSet<FunctionId>,
}

impl Graph {
    /// With `whole`, the function's siblings in any If, Case or While belong to it too.
    fn family(&self, id: FunctionId, whole: impl Fn(CallKind) -> bool) -> Result<Family> {
        let sites = self.call_sites()?;
        let mut family =
            Family { functions: BTreeSet::from([id]), calls: BTreeSet::new(), loop_bodies: BTreeSet::new() };
        let (mut stack, gradients) = (vec![id], self.gradients());
        while let Some(member) = stack.pop() {
            let name = self.function(member)?.name();
            let refuse =
                |why: String| error!(Invalid, "cannot change the signature of function '{name}': {why}");
            if self.body(member)?.is_polymorphic() {
                return Err(refuse("it is polymorphic".to_owned()));
            }
            if gradients
                .iter()
                .any(|row| row.function == name || row.of == Subject::Function(name.to_owned()))
            {
                return Err(refuse(
                    "it has or is a gradient function; clone it under another name".to_owned(),
                ));
            }
            for &(scope, call) in sites.get(&member).into_iter().flatten() {
                let body = self.body(scope)?;
                let (kind, mut problems) = (body.call_kind(call), Vec::new());
                body.type_problems(call, &mut problems);
                body.call_problems(call, &mut problems);
                if kind == CallKind::Other || !whole(kind) {
                    return Err(refuse(format!(
                        "{} depends on it as it is; clone the function and call the copy",
                        body.describe(call)
                    )));
                }
                if let Some(problem) = problems.iter().find(|problem| problem.kind == "input-count") {
                    return Err(refuse(problem.to_string()));
                }
                family.calls.insert((scope, call));
                for (key, sibling) in
                    body.function_attrs(call).into_iter().filter(|(key, _)| !key.starts_with('_'))
                {
                    let sibling = self.get_function(&sibling.name)?;
                    family.loop_bodies.extend((key == "body").then_some(sibling));
                    stack.extend(family.functions.insert(sibling).then_some(sibling));
                }
            }
        }
        let count = |&id: &FunctionId| {
            self.body(id).ok().and_then(Body::interface).map(|interface| interface.arguments.len())
        };
        let is_loop = |&(scope, call): &(Scope, NodeId)| {
            self.body(scope).is_ok_and(|body| body.call_kind(call) == CallKind::Loop)
        };
        if family.functions.iter().any(|member| count(member) != count(&id))
            || !family.loop_bodies.is_empty() && !family.calls.iter().all(is_loop)
        {
            let name = self.function(id)?.name();
            bail!(
                Invalid,
                "cannot change the signature of function '{name}': its calls need different things of it; clone it"
            );
        }
        Ok(family)
    }

    /// Changes each function of the family, then each call, and has their dtypes checked at the end.
    fn edit_family(
        &mut self,
        family: &Family,
        mut edit_function: impl FnMut(FunctionId, &mut Body) -> Result<()>,
        mut edit_call: impl FnMut(Scope, &mut Body, NodeId) -> Result<()>,
    ) -> Result<()> {
        self.atomically(|graph| {
            for &id in &family.functions {
                edit_function(id, graph.body_mut(id)?)?;
                graph.publish_interface(id)?;
            }
            for &(scope, call) in &family.calls {
                let body = graph.body_mut(scope)?;
                edit_call(scope, body, call)?;
                body.pending.retyped.push(call);
            }
            Ok(())
        })
    }

    /// Appends an argument, which each call feeds. The other branches of an If or Case get it too,
    /// and a While carries it through unchanged.
    pub fn add_argument(
        &mut self,
        id: FunctionId,
        name: &str,
        dtype: DType,
        shape: Option<Shape>,
        feed: &mut Feed,
    ) -> Result<NodeId> {
        let (family, position) =
            (self.family(id, |_| true)?, self.body(id)?.function_interface()?.arguments.len());
        let edit_function = |member, body: &mut Body| {
            let name = if member == id { name.to_owned() } else { body.unique_name(name) };
            let argument = body.push_argument(&name, dtype, shape.clone())?;
            if family.loop_bodies.contains(&member) {
                body.push_return(&body.unique_output_name(&name), argument.output(0), dtype)?;
            }
            Ok(())
        };
        self.edit_family(&family, edit_function, |scope, body, call| {
            let Some(operand) = feed(scope, body, call)? else {
                bail!(
                    Invalid,
                    "{} must pass the new argument '{name}'; give a value for it",
                    body.describe(call)
                );
            };
            let tensor = body.operand(operand)?;
            let (target, slot) = (body.place_of_node(call), body.data_edges(call).len());
            let link = body.bring(Link::Data(tensor), call, target, &mut Copies::new())?;
            body.connect_acyclic(call, link, |body| body.insert_link(call, slot, link))?;
            match (body.call_kind(call), body.call_type_keys(call)) {
                (CallKind::Loop, _) => body.resize_call_outputs(call, position, Some(dtype)),
                (_, Some((key, _))) => body.edit_list(call, key, |dtypes| dtypes.push(dtype.into())),
                _ => Ok(()),
            }
        })?;
        Ok(self.body(id)?.function_interface()?.arguments[position])
    }

    /// Removes an argument that nothing uses, from the function, its siblings and their calls.
    pub fn remove_argument(&mut self, id: FunctionId, position: usize) -> Result<()> {
        let family = self.family(id, |_| true)?;
        let edit_function = |member, body: &mut Body| {
            if family.loop_bodies.contains(&member) {
                body.discard_return(position)?;
            }
            let argument = body.function_interface()?.arguments[position];
            if let Some(&edge) = body.uses_where(argument, Link::is_dependency).first() {
                bail!(
                    Invalid,
                    "cannot remove {}: {} uses it",
                    body.describe(argument),
                    body.describe(body.user(edge))
                );
            }
            body.discard_argument(position)
        };
        self.edit_family(&family, edit_function, |_, body, call| body.discard_call_argument(call, position))
    }

    /// Gives an argument another dtype. With `cast`, Casts keep its feeds and users as they are;
    /// otherwise they must fit by the end of the transaction.
    pub fn retype_argument(
        &mut self,
        id: FunctionId,
        position: usize,
        dtype: DType,
        cast: bool,
    ) -> Result<()> {
        let family = self.family(id, |_| true)?;
        let edit_function = |member, body: &mut Body| {
            let interface = body.function_interface()?.clone();
            body.retype_source(interface.arguments[position].output(0), cast, |body| {
                body.put_declared_dtype(interface.arguments[position], dtype);
                Ok(())
            })?;
            if family.loop_bodies.contains(&member) {
                body.retype_return(interface.returns[position], dtype, cast)
            } else {
                Ok(())
            }
        };
        self.edit_family(&family, edit_function, |_, body, call| {
            let edge = body.input_edge(call, body.argument_slot(call, position))?;
            body.link(edge)
                .data()
                .filter(|_| cast)
                .map_or(Ok(()), |tensor| body.cast_edges(tensor, &[edge], dtype))?;
            let Some((key, _)) = body.call_type_keys(call) else { return Ok(()) };
            let is_loop = body.call_kind(call) == CallKind::Loop;
            body.retype_source(call.output(position as u32), cast && is_loop, |body| {
                body.put_listed_dtype(call, key, position, dtype)
            })
        })
    }

    /// Appends an output, named after its node by default, and returns its name.
    pub fn add_output(&mut self, id: FunctionId, tensor: Output, name: Option<&str>) -> Result<String> {
        let family = self.family(id, |kind| matches!(kind, CallKind::ByName | CallKind::Partitioned))?;
        let body = self.body(id)?;
        let name = name.map_or_else(|| body.unique_output_name(body.name(tensor.node)), str::to_owned);
        let (dtype, position) = (body.cut_dtype(&tensor.into())?, body.function_interface()?.returns.len());
        let edit_function = |_, body: &mut Body| body.push_return(&name, tensor, dtype).map(drop);
        self.edit_family(&family, edit_function, |_, body, call| {
            body.resize_call_outputs(call, position, Some(dtype))
        })?;
        Ok(name)
    }

    /// Removes an output that no caller uses, from the function, its sibling branches and their calls.
    pub fn remove_output(&mut self, id: FunctionId, position: usize) -> Result<()> {
        let family = self.family(id, |kind| kind != CallKind::Loop)?;
        self.edit_family(
            &family,
            |_, body| body.discard_return(position),
            |_, body, call| body.resize_call_outputs(call, position, None),
        )
    }

    /// Gives an output another dtype; `cast` is as for [`Self::retype_argument`].
    pub fn retype_output(&mut self, id: FunctionId, position: usize, dtype: DType, cast: bool) -> Result<()> {
        let family = self.family(id, |kind| kind != CallKind::Loop)?;
        let old = self
            .body(id)
            .and_then(|body| Ok(body.declared_dtype(body.function_interface()?.returns[position])))?;
        let edit_function = |_, body: &mut Body| {
            body.retype_return(body.function_interface()?.returns[position], dtype, cast)
        };
        self.edit_family(&family, edit_function, |_, body, call| {
            let (tensor, key) = (call.output(position as u32), body.call_type_keys(call));
            key.map_or(Ok(()), |(_, key)| body.put_listed_dtype(call, key, position, dtype))?;
            old.filter(|_| cast).map_or(Ok(()), |old| body.cast_edges(tensor, &body.tensor_uses(tensor), old))
        })
    }

    /// Has the function return `tensor` at `position`, taking on its dtype.
    pub fn set_output(&mut self, id: FunctionId, position: usize, tensor: Operand) -> Result<()> {
        self.atomically(|graph| {
            let body = graph.body_mut(id)?;
            let (tensor, output) = (body.operand(tensor)?, body.function_interface()?.returns[position]);
            if let Some((dtype, _)) =
                body.dtype(tensor).map(DType::base).zip(body.declared_dtype(output)).filter(|(a, b)| a != b)
            {
                graph.retype_output(id, position, dtype, false)?;
            }
            let body = graph.body_mut(id)?;
            if body.edges(output).is_empty() {
                body.push_link(output, Link::Data(tensor));
            }
            body.set_input(output, 0, tensor)
        })
    }

    pub fn rename_output(&mut self, id: FunctionId, position: usize, name: &str) -> Result<()> {
        let body = self.body(id)?;
        body.check_new_name(name, "output", body.find_output(name).is_some_and(|other| other != position))?;
        // Only calls by name spell it, and they must be indexed while they still resolve.
        let calls = self.call_sites()?.remove(&id).unwrap_or_default();
        let family =
            Family { functions: [id].into(), calls: calls.into_iter().collect(), loop_bodies: [].into() };
        let rename = |_, body: &mut Body| {
            body.function_interface().map(|i| i.returns[position]).map(|id| body.put_name(id, name))
        };
        self.edit_family(&family, rename, |_, body, call| {
            if body.call_kind(call) == CallKind::ByName && body.interface().is_some() {
                body.respell(call);
            }
            Ok(())
        })
    }
}

impl Body {
    /// Runs `change`, which gives `tensor` another dtype; with `cast`, its users still get the old one.
    fn retype_source(
        &mut self,
        tensor: Output,
        cast: bool,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let old = self.dtype(tensor);
        change(self)?;
        self.pending.retyped.push(tensor.node);
        old.filter(|_| cast).map_or(Ok(()), |old| self.cast_edges(tensor, &self.tensor_uses(tensor), old))
    }

    fn retype_return(&mut self, id: NodeId, dtype: DType, cast: bool) -> Result<()> {
        self.put_declared_dtype(id, dtype);
        self.pending.retyped.push(id);
        let edges = self.data_edges(id).to_vec();
        self.input(id, 0).filter(|_| cast).map_or(Ok(()), |tensor| self.cast_edges(tensor, &edges, dtype))
    }

    /// Records that a call has gained an output at the end, or lost the one at `position`.
    fn resize_call_outputs(&mut self, call: NodeId, position: usize, added: Option<DType>) -> Result<()> {
        let resize = |new: AttrValue| {
            move |items: &mut Vec<AttrValue>| match added {
                Some(_) if items.len() == position => items.push(new),
                None if position < items.len() => drop(items.remove(position)),
                _ => {}
            }
        };
        if let Some((_, key)) = self.call_type_keys(call) {
            self.edit_list(call, key, resize(added.unwrap_or(DType::INVALID).into()))?;
        }
        for key in ["output_shapes", OUTPUT_SHAPES] {
            self.edit_list(call, key, resize(Shape::UNKNOWN.into()))?;
        }
        self.drop_full_type(call);
        self.respell(call);
        if added.is_none() { self.shift_ports(call, position as u32, false) } else { Ok(()) }
    }

    /// Removes what a call passes as the argument at `position`; for a While, its output too.
    fn discard_call_argument(&mut self, call: NodeId, position: usize) -> Result<()> {
        let slot = self.argument_slot(call, position);
        self.unlink(self.input_edge(call, slot)?);
        self.edit_list(call, READ_ONLY_INPUTS, |slots| {
            slots.retain(|item| !matches!(*item, AttrValue::Int(other) if other == slot as i64));
            for item in slots {
                if let AttrValue::Int(other) = item {
                    *other -= i64::from(*other > slot as i64);
                }
            }
        })?;
        match (self.call_kind(call), self.call_type_keys(call)) {
            (CallKind::Loop, _) => self.resize_call_outputs(call, position, None),
            (_, Some((key, _))) => self.edit_list(call, key, |dtypes| drop(dtypes.remove(position))),
            _ => Ok(()),
        }
    }

    fn argument_slot(&self, call: NodeId, position: usize) -> usize {
        self.call_kind(call).first_argument_slot().unwrap_or(0) + position
    }

    fn put_listed_dtype(&mut self, call: NodeId, key: &str, position: usize, dtype: DType) -> Result<()> {
        self.drop_full_type(call);
        self.edit_list(call, key, |dtypes| {
            dtypes.get_mut(position).into_iter().for_each(|item| *item = dtype.into())
        })
    }

    /// Puts a Cast to `dtype` on each of these edges from `tensor`, whose own dtype must be set already.
    fn cast_edges(&mut self, tensor: Output, edges: &[EdgeId], dtype: DType) -> Result<()> {
        if !edges.is_empty() && self.dtype(tensor).map(DType::base) != Some(dtype) {
            let cast = self.add(NewNode {
                attrs: vec![("DstT".into(), dtype.into())],
                ..NewNode::new("Cast", [tensor])
            })?;
            edges.iter().for_each(|&edge| self.relink(edge, Link::Data(cast.output(0))));
        }
        Ok(())
    }
}
