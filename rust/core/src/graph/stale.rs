//! Dropping the recorded shapes that edits have made stale; TensorFlow refuses to import wrong ones.

use smallvec::SmallVec;

use super::{
    AttrValue, Body, CallKind, EdgeId, FunctionId, Graph, NodeId, OUTPUT_SHAPES, Output, Role, Scope,
    body::Stale,
    codec::ARG_DEF,
    journal::Undo,
    record::{field, has_key},
    types::arg_def,
};
use crate::{
    Result,
    io::wire,
    tensor::{DType, Shape},
};

pub(super) const SHAPE_RECORDS: [&str; 3] = [OUTPUT_SHAPES, "_handle_shapes", "_handle_dtypes"];
/// A function's own record of its arguments' shapes.
pub const INPUT_SHAPES: &str = "_input_shapes";

/// Whether shape inference may read the tensor's value, as it does for Reshape's second input.
pub(super) fn may_decide_shapes(dtype: Option<DType>, shape: &Shape) -> bool {
    const LONGEST_SHAPE: u64 = 254;
    let is_small = shape.element_count().is_none_or(|count| count <= 2 * LONGEST_SHAPE);
    let rank = shape.dims().map_or(0, <[i64]>::len);
    match dtype.map(DType::base) {
        Some(dtype) if dtype.is_integer() => is_small && rank <= 2,
        // What a handle holds has a shape of its own.
        Some(DType::RESOURCE | DType::VARIANT) | None => true,
        // Scalars can be the bounds of a Range.
        Some(_) => rank == 0,
    }
}

fn is_shape_record(field: &wire::Field) -> bool {
    field.delimited() == Some(field::EXPERIMENTAL_TYPE) || SHAPE_RECORDS.iter().any(|key| has_key(field, key))
}

/// What reaches beyond one body.
#[derive(Default)]
struct Spill {
    /// Inputs of nodes that may call functions.
    inputs: Vec<EdgeId>,
    reaches_returns: bool,
}

impl Body {
    /// Marks what may change when `edge` comes to carry `new` in the place of `old`.
    pub(super) fn mark_replaced(&mut self, edge: EdgeId, old: Output, new: Output) {
        let passes_on =
            |from: Output, to: Output| self.op(to.node) == "Identity" && self.input(to.node, 0) == Some(from);
        if passes_on(old, new) || passes_on(new, old) {
            return;
        }
        // While there are marks, the recorded shapes may themselves be stale.
        let shape = (!self.has_stale_marks()).then(|| self.shape(old)).flatten();
        let is_fixed =
            |shape: &Shape| shape.element_count().is_some() && !may_decide_shapes(self.dtype(old), shape);
        if shape.filter(is_fixed).is_some_and(|shape| Some(shape) == self.shape(new)) {
            self.mark_new_values(self.user(edge));
        } else {
            self.mark_stale_input(edge);
        }
    }

    pub(super) fn records_shapes(&self, id: NodeId) -> bool {
        let record = self.record(id);
        record.unindexed_fields().any(|field| is_shape_record(&field))
            || self.declares_shapes(id)
            || record.large_attrs().any(|(key, _)| SHAPE_RECORDS.contains(&key))
    }

    /// Ends the promise that there are no recorded shapes downstream, for the node and all upstream.
    #[cold]
    pub(super) fn reopen_shapes(&mut self, id: NodeId) {
        let mut stack = vec![id];
        while let Some(id) = stack.pop() {
            if std::mem::take(&mut self.nodes[id.index()].is_shapeless) {
                stack.extend(self.inputs(id).map(|input| input.node));
            }
        }
    }

    /// Tells that the node's outputs keep their shapes but not their values. Shape inference computes
    /// with constants, so a scale that is cast to an integer a few nodes on still decides shapes.
    pub(super) fn mark_new_values(&mut self, id: NodeId) {
        const MOST_VISITED: usize = 16;
        let (mut nodes, mut next) = (SmallVec::<[NodeId; MOST_VISITED]>::from_slice(&[id]), 0);
        while let Some(&id) = nodes.get(next) {
            next += 1;
            let makes_integers = || self.dtype(id.output(0)).is_some_and(DType::is_integer);
            if matches!(self.op(id), "Cast" | "Where" | "Bitcast") && makes_integers() {
                self.mark_stale_outputs(id);
                continue;
            }
            let uses = self.uses(id).take(MOST_VISITED - nodes.len());
            nodes.extend(uses.filter(|&edge| self.link(edge).data().is_some()).map(|edge| self.user(edge)));
        }
    }

    fn drop_stale_shapes(&mut self, has_functions: bool) -> Spill {
        let (mut spill, mut stack) = (Spill::default(), Vec::new());
        let mut follow = |body: &Self, edge: EdgeId, stack: &mut Vec<NodeId>| {
            let user = body.user(edge);
            spill.reaches_returns |= body.role(user) == Role::Return;
            if has_functions
                && body
                    .signature(user)
                    .is_none_or(|s| s.takes_functions() || body.catalog.has_function(&s.name))
            {
                spill.inputs.push(edge);
            }
            stack.push(user);
        };
        let marks = std::mem::take(&mut self.pending.stale);
        for &mark in &marks {
            match mark {
                Stale::Input(edge) if self.is_linked(edge) => follow(self, edge, &mut stack),
                Stale::Outputs(id) => stack.push(id),
                Stale::Input(_) => {}
            }
        }
        self.journal.note(|| Undo::Stale(marks));
        while let Some(id) = stack.pop() {
            if !self.nodes[id.index()].is_shapeless {
                self.drop_shape_records(id);
                self.nodes[id.index()].is_shapeless = true;
                self.journal.note(|| Undo::Shapeless(id));
                self.uses(id)
                    .filter(|&edge| self.link(edge).data().is_some())
                    .for_each(|edge| follow(self, edge, &mut stack));
            }
        }
        spill
    }

    /// Whether the node is an If, Case or While that states the shapes of its outputs.
    fn declares_shapes(&self, id: NodeId) -> bool {
        matches!(self.call_kind(id), CallKind::Branch | CallKind::Loop)
            && self.attr(id, "output_shapes").is_some_and(|attr| {
                (0..).map_while(|index| attr.shape_at(index)).any(|shape| shape.dims().is_some())
            })
    }

    fn drop_shape_records(&mut self, id: NodeId) {
        let declares_shapes = self.declares_shapes(id);
        let is_handle =
            |field: wire::Field| matches!(field.number, arg_def::HANDLE_DATA | arg_def::FULL_TYPE);
        let declares_handle =
            self.role(id) != Role::Op && wire::valid_fields(self.arg_def(id)).any(is_handle);
        if !(declares_handle || self.records_shapes(id)) {
            return;
        }
        let mut attrs = self.copy_attrs(id);
        attrs.remove_fields(|field| is_shape_record(field) || declares_handle && field.number == ARG_DEF);
        SHAPE_RECORDS.iter().for_each(|key| attrs.remove(key));
        if declares_shapes {
            // One shape of unknown rank for each output: Python's gradients need the list's length.
            let unknown = vec![Shape::UNKNOWN; self.output_count(id).unwrap_or(0)];
            attrs.set("output_shapes", AttrValue::list(unknown)).expect("shapes can be encoded");
        }
        if declares_handle {
            let rest = wire::without(self.arg_def(id), &[arg_def::HANDLE_DATA, arg_def::FULL_TYPE]);
            wire::put_bytes(&mut attrs.fields, ARG_DEF, &rest);
        }
        self.put_attrs(id, attrs);
    }

    /// Forgets the shapes of the arguments at these positions, and of all that follows from them.
    fn mark_stale_arguments(&mut self, positions: &[usize]) -> Result<()> {
        let Some(interface) = self.interface.clone() else { return Ok(()) };
        let mut shapes = self.attr_value(interface.header, INPUT_SHAPES)?.map(|list| list.items().to_vec());
        for &position in positions {
            self.mark_stale_outputs(interface.arguments[position]);
            if let Some(shape) = shapes.as_mut().and_then(|shapes| shapes.get_mut(position)) {
                *shape = Shape::UNKNOWN.into();
            }
        }
        shapes.map_or(Ok(()), |shapes| self.put_attr(interface.header, INPUT_SHAPES, AttrValue::List(shapes)))
    }

    fn has_stale_marks(&self) -> bool {
        !self.pending.stale.is_empty()
    }
}

impl Graph {
    /// Drops every recorded shape that edits have made stale, in callees and callers too.
    #[inline]
    pub fn settle(&mut self) -> Result<()> {
        if self.touched.is_empty() && !self.main.has_stale_marks() { Ok(()) } else { self.settle_marks() }
    }

    fn settle_marks(&mut self) -> Result<()> {
        let edited = std::iter::once(Scope::Main).chain(self.touched.iter().map(|&id| id.into()));
        let is_marked = |&scope: &Scope| self.indexed(scope).is_some_and(Body::has_stale_marks);
        // Callers only need to know of a function's own edits, not of what another caller passed it.
        let mut work: Vec<(Scope, bool)> = edited.filter(is_marked).map(|scope| (scope, true)).collect();
        let (mut call_sites, mut argument_work) = (None, Vec::new());
        while let Some((scope, tells_callers)) = work.pop().or_else(|| argument_work.pop()) {
            let has_functions = self.has_functions();
            let spill = self.body_mut(scope)?.drop_stale_shapes(has_functions);
            for (callee, positions) in self.stale_arguments(scope, &spill.inputs)? {
                self.body_mut(callee)?.mark_stale_arguments(&positions)?;
                argument_work.push((callee.into(), false));
            }
            if let (Scope::Function(id), true) = (scope, tells_callers && spill.reaches_returns) {
                let sites = call_sites.take().map_or_else(|| self.call_sites(), Ok)?;
                for &(caller, call) in sites.get(&id).into_iter().flatten() {
                    let body = self.body_mut(caller)?;
                    body.mark_stale_outputs(call);
                    if body.call_kind(call) == CallKind::Loop {
                        // What the body returns comes back in as its arguments.
                        body.data_edges(call)
                            .to_vec()
                            .into_iter()
                            .for_each(|edge| body.mark_stale_input(edge));
                    }
                    work.push((caller, true));
                }
                call_sites = Some(sites);
            }
        }
        let touched = std::mem::take(&mut self.touched).into_iter();
        self.touched = touched.filter(|&id| self.has_unverified_edges(id.into())).collect();
        Ok(())
    }

    fn has_unverified_edges(&self, scope: Scope) -> bool {
        self.indexed(scope).is_some_and(|body| !body.pending.unverified.is_empty())
    }

    /// The arguments that still record shapes and that these inputs of calls reach.
    fn stale_arguments(&self, scope: Scope, inputs: &[EdgeId]) -> Result<Vec<(FunctionId, Vec<usize>)>> {
        let body = self.body(scope)?;
        let mut inputs: Vec<_> = inputs.iter().map(|&edge| (body.user(edge), body.slot(edge))).collect();
        inputs.sort_unstable();
        let mut stale = Vec::new();
        for of_call in inputs.chunk_by(|a, b| a.0 == b.0) {
            let (call, kind) = (of_call[0].0, body.call_kind(of_call[0].0));
            for callee in self.callees(body, call) {
                let function = self.body(callee)?;
                let arguments = function.interface().map_or(&[][..], |interface| &interface.arguments);
                let is_reached = |&position: &usize| {
                    let fed = |first| of_call.binary_search(&(call, first + position)).is_ok();
                    // In a loop, any value can flow into any other but a handle.
                    let is_carried = kind == CallKind::Loop
                        && function.declared_dtype(arguments[position]) != Some(DType::RESOURCE);
                    (is_carried || kind.first_argument_slot().is_none_or(fed))
                        && !function.nodes[arguments[position].index()].is_shapeless
                };
                let positions: Vec<_> = (0..arguments.len()).filter(is_reached).collect();
                stale.extend((!positions.is_empty()).then_some((callee, positions)));
            }
        }
        Ok(stale)
    }

    /// Does the work that edits have put off: [`Self::settle`], and one full check for the cycles
    /// that they could not rule out cheaply. Free when there is none.
    pub fn finish_edits(&mut self) -> Result<()> {
        self.settle()?;
        let edited = std::iter::once(Scope::Main).chain(self.touched.iter().map(|&id| id.into()));
        let waiting: Vec<_> = edited.filter(|&scope| self.has_unverified_edges(scope)).collect();
        waiting.into_iter().try_for_each(|scope| self.body_mut(scope)?.verify_acyclic())
    }
}
