//! A function as a graph, and a part of a graph as a function.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::{Needs, manage::free_name};
use crate::{
    Result, bail,
    graph::{
        Attr, AttrValue, Attrs, Body, Cut, Function, FunctionId, Graph, Link, NodeId, OUTPUT_SHAPES, Output,
        Role, Scope,
    },
    io::parallel,
    tensor::{DType, Shape},
};

/// The part of a body that is to become a function.
#[derive(Clone, Debug, Default)]
pub struct FunctionSpec {
    /// The arguments, in order, each with its name if that is not to be its node's.
    pub inputs: Vec<(Option<String>, Cut)>,
    pub outputs: Vec<(Option<String>, Output)>,
    /// Nodes that every call must run.
    pub control_outputs: Vec<NodeId>,
}

/// How a function's tensors and control inputs are spelled in its graph.
#[derive(Debug, Default)]
pub struct TensorNames {
    text: String,
    /// Where each name ends, as the function spells it and as the graph does.
    ends: Vec<[usize; 2]>,
}

impl TensorNames {
    /// Each name in the function, with that in the graph where it is another.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.ends.iter().scan(0, |start, &[middle, end]| {
            Some((
                &self.text[std::mem::replace(start, end)..middle],
                (end > middle).then(|| &self.text[middle..end]),
            ))
        })
    }

    fn push<'a>(&mut self, nested: impl IntoIterator<Item = &'a str>, flat: &[&str]) {
        self.text.extend(nested);
        let middle = self.text.len();
        self.text.extend(flat.iter().copied());
        self.ends.push([middle, self.text.len()]);
    }
}

impl Graph {
    /// The function's body with a Placeholder for each argument, and the functions that it needs.
    /// Also how each tensor and control input of the function is spelled in that graph.
    ///
    /// `shapes`, unless empty, has one entry for each argument; those given win over recorded ones.
    pub fn function_to_graph(
        &self,
        id: FunctionId,
        shapes: &[Option<Shape>],
        bindings: &Attrs,
    ) -> Result<(Graph, TensorNames)> {
        self.convert_function(id, shapes, bindings, &Needs::of(self))
    }

    /// [`Self::function_to_graph`] of each of [`Self::distinct_functions`], on all cores.
    pub fn functions_to_graphs(&self) -> Result<Vec<(Graph, TensorNames)>> {
        const FEWEST_FUNCTIONS_PER_THREAD: usize = 8;
        let (ids, needs) = (Vec::from_iter(self.distinct_functions()), Needs::of(self));
        // Sizes differ widely, so each thread takes the next function when it is free.
        let (next, threads) = (
            AtomicUsize::new(0),
            ids.len().div_ceil(parallel::share_size(ids.len(), FEWEST_FUNCTIONS_PER_THREAD)),
        );
        let converted = parallel::map(0..threads, |_| {
            let taken = std::iter::from_fn(|| ids.get(next.fetch_add(1, Ordering::Relaxed)));
            Vec::from_iter(
                taken
                    .map(|&id| (id, self.convert_function(id, &[], &Attrs::default(), &needs).map(Box::new))),
            )
        });
        let converted: BTreeMap<_, _> = converted.into_iter().flatten().collect();
        converted.into_values().map(|result| result.map(|pair| *pair)).collect()
    }

    fn convert_function(
        &self,
        id: FunctionId,
        shapes: &[Option<Shape>],
        bindings: &Attrs,
        needs: &Needs,
    ) -> Result<(Graph, TensorNames)> {
        let function = self.shared_body(id)?;
        let function = if function.is_polymorphic() {
            Arc::new(function.instantiate(bindings)?)
        } else {
            function.clone()
        };
        let arguments = &function.function_interface()?.arguments;
        if !shapes.is_empty() && shapes.len() != arguments.len() {
            let what = function.describe(function.function_interface()?.header);
            bail!(
                Invalid,
                "{what} has {} argument(s), but {} shape(s) were given",
                arguments.len(),
                shapes.len()
            );
        }
        let mut graph = self.empty_like();
        let (main, mut copy_of) = (&mut graph.main, vec![None; function.id_limit()]);
        main.reserve(function.len() + arguments.len());
        main.edges.reserve(function.edges.len());
        for (position, &argument) in arguments.iter().enumerate() {
            copy_of[argument.index()] = Some(main.push_argument_placeholder(
                &function,
                argument,
                shapes.get(position).and_then(Option::as_ref),
            )?);
        }
        for id in function.entries().filter(|&id| matches!(function.role(id), Role::Op | Role::Missing)) {
            copy_of[id.index()] = Some(main.push_copy(&function, id, function.name(id)));
        }
        let copy = |id: NodeId| copy_of[id.index()].expect("nodes, arguments and missing names are copied");
        for id in function.nodes() {
            for link in function.links(id) {
                function.require_flat(id, link)?;
                let edge = main.push_link(copy(id), link.with_node(copy(link.node())));
                main.edges[edge.index()].has_explicit_port = true;
            }
        }
        for &id in &function.function_interface()?.returns {
            function.links(id).try_for_each(|link| function.require_flat(id, link))?;
        }
        needs.supply(&mut graph)?;
        Ok((graph, function.flat_names(arguments)))
    }

    /// Makes a function of the part of `scope` that lies between the inputs and the outputs, which
    /// stays as it is.
    pub fn add_function_from(&mut self, name: &str, scope: Scope, spec: &FunctionSpec) -> Result<FunctionId> {
        self.finish_edits()?;
        let body = self.function_body_from(name, self.body(scope)?, spec)?;
        Ok(self.push_function(Function::from_body(body)))
    }

    /// Like [`Self::add_function_from`] for a part of another graph, whose functions come along.
    pub fn import_function_from(
        &mut self,
        name: &str,
        mut other: Graph,
        scope: Scope,
        spec: &FunctionSpec,
    ) -> Result<FunctionId> {
        self.check_function_name(name)?;
        let draft =
            free_name(name, |name| [&*self, &other].iter().all(|graph| graph.find_function(name).is_none()));
        let id = other.add_function_from(&draft, scope, spec)?;
        let mut library = other.empty_like();
        let needs = Needs::of(&other);
        needs.copy(needs.closure(vec![id])?, &mut library)?;
        if let Some(namesake) = library.find_function(name).filter(|_| draft != name) {
            let spare = free_name(name, |name| {
                [&*self, &library].iter().all(|graph| graph.find_function(name).is_none())
            });
            library.rename_functions(&[(namesake, spare)])?;
        }
        library.rename_functions(&[(library.get_function(&draft)?, name)])?;
        self.atomically(|graph| graph.import_functions(&mut library).and_then(|_| graph.get_function(name)))
    }

    fn function_body_from(&self, name: &str, old: &Body, spec: &FunctionSpec) -> Result<Body> {
        self.check_function_name(name)?;
        let cuts: Vec<_> = spec.inputs.iter().map(|(_, cut)| cut.clone()).collect();
        let results = spec.outputs.iter().map(|&(_, tensor)| Link::Data(tensor));
        let results: Vec<_> =
            results.chain(spec.control_outputs.iter().map(|&id| Link::Control(id))).collect();
        // Every input becomes an argument, whether or not the outputs need it.
        let subgraph = old.subgraph(
            &[&results[..], &Vec::from_iter(cuts.iter().map(|cut| Link::Data(cut.tensor)))].concat(),
            &cuts,
        )?;
        if subgraph.cuts.len() != cuts.len() {
            bail!(Invalid, "a tensor is given twice among the inputs of '{name}'");
        }
        let is_unfed = |&&id: &&NodeId| {
            old.role(id) == Role::Argument || matches!(old.op(id), "Placeholder" | "PlaceholderV2")
        };
        if let Some(&id) = subgraph.nodes.iter().find(is_unfed) {
            bail!(Invalid, "the outputs depend on {}; name it as an input", old.describe(id));
        }
        let mut body = self.new_function_body(name);
        let copies: Vec<_> = subgraph.nodes.iter().map(|&id| body.push_copy(old, id, old.name(id))).collect();
        let mut arguments = Vec::new();
        for (name, cut) in &spec.inputs {
            let name = name.clone().unwrap_or_else(|| {
                argument_name(old.name(cut.tensor.node), |name| body.find(name).is_none())
            });
            let shape = cut.shape.clone().or_else(|| old.shape(cut.tensor));
            let id = body.push_argument(&name, old.cut_dtype(cut)?, shape)?;
            if cut.shape.is_some() && cut.shape != old.shape(cut.tensor) {
                body.mark_stale_outputs(id);
            }
            arguments.push(id.output(0));
        }
        body.link_subgraph(old, &subgraph, &copies, &arguments)?;
        copies
            .iter()
            .try_for_each(|&id| body.inputs(id).try_for_each(|tensor| body.check_spellable(tensor)))?;

        let copy_of: hashbrown::HashMap<_, _> = subgraph.nodes.iter().zip(&copies).collect();
        let inside = |body: &mut Body, link: Link| match (subgraph.stand_in(link), link) {
            (Some(position), _) => arguments[position],
            (None, Link::Data(tensor)) => body.import_port(old, tensor, *copy_of[&tensor.node]),
            (None, link) => copy_of[&link.node()].output(0),
        };
        for (name, tensor) in &spec.outputs {
            let is_free = |name: &str| body.find_output(name).is_none();
            let name = name.clone().unwrap_or_else(|| argument_name(old.name(tensor.node), is_free));
            let (dtype, tensor) = (old.cut_dtype(&(*tensor).into())?, inside(&mut body, Link::Data(*tensor)));
            body.push_return(&name, tensor, dtype)?;
        }
        for &id in &spec.control_outputs {
            let node = inside(&mut body, Link::Control(id)).node;
            body.add_control_output(node)?;
        }
        body.put_statefulness(body.has_stateful_nodes());
        Ok(body)
    }
}

/// A free name of the form that TensorFlow gives arguments: lower case, digits and underscores.
fn argument_name(node: &str, is_free: impl Fn(&str) -> bool) -> String {
    let name: String =
        node.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' }).collect();
    let name = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("a{name}") };
    free_name(&name, is_free)
}

impl Body {
    fn push_argument_placeholder(
        &mut self,
        function: &Body,
        argument: NodeId,
        given: Option<&Shape>,
    ) -> Result<NodeId> {
        let recorded =
            function.attr(argument, OUTPUT_SHAPES).and_then(|attr: Attr| attr.shape_at(0).or(attr.shape()));
        let mut attrs =
            Attrs::default().with("dtype", function.declared_dtype(argument).unwrap_or(DType::INVALID))?;
        for (key, attr) in
            function.attrs(argument).filter(|(key, _)| key.starts_with('_') && *key != OUTPUT_SHAPES)
        {
            attrs.set(key, attr.value()?)?;
        }
        if let Some(shape) = given.or(recorded.as_ref()) {
            attrs.set("shape", AttrValue::Shape(shape.clone()))?;
        }
        let id = self.push_node(function.name(argument), "Placeholder", "", attrs);
        if given.is_some_and(|given| recorded.is_none_or(|recorded| !given.refines(&recorded))) {
            self.mark_stale_outputs(id);
        }
        Ok(id)
    }

    /// Refuses an input that has no spelling in a graph.
    pub(crate) fn require_flat(&self, user: NodeId, link: Link) -> Result<()> {
        if link.is_dependency() && self.role(link.node()) == Role::Missing {
            bail!(
                Invalid,
                "{} takes '{}', which does not exist",
                self.describe(user),
                self.name(link.node())
            );
        }
        match link.data() {
            Some(tensor) if tensor.index().is_none() => Err(self.unknown_outputs(tensor.node)),
            _ => Ok(()),
        }
    }

    fn flat_names(&self, arguments: &[NodeId]) -> TensorNames {
        let (mut names, mut numbers) = (TensorNames::default(), [itoa::Buffer::new(); 2]);
        for id in arguments.iter().copied().chain(self.nodes()) {
            let (name, signature) = (self.name(id), self.signature(id));
            for port in 0..self.output_count(id).unwrap_or(0) as u32 {
                let [flat, nested] = &mut numbers;
                let flat = [name, ":", flat.format(port)];
                match signature.as_deref().and_then(|signature| self.output_arg(id.output(port), signature)) {
                    Some((arg, index)) => {
                        names.push([name, ":", &arg.name, ":", nested.format(index)], &flat)
                    }
                    None => names.push([name], &flat),
                }
            }
            names.push(["^", name], &[]);
        }
        names
    }
}
