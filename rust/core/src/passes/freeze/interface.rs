//! The frozen graph's inputs and outputs, and their names.

use std::collections::BTreeMap;

use super::{Freezer, Target};
use crate::{
    Result, bail,
    graph::{
        Attrs, Body, Cut, Graph, Link, NodeId, NodeSet, Output, Role, SignatureDef, SignatureValue,
        ValueKind, free_name, is_legal_name,
    },
    passes::pin::pin_tensor,
    tensor::{DType, Shape},
};

const DEFAULT_SIGNATURE: &str = "serving_default";

/// Entries that follow the inputs and outputs through all rewrites.
#[derive(Default)]
pub struct Interface {
    def: SignatureDef,
    /// For each key, one entry for each of its tensors.
    inputs: BTreeMap<String, Vec<NodeId>>,
    outputs: BTreeMap<String, Vec<NodeId>>,
    /// For the ops that are to be run.
    targets: Vec<NodeId>,
    /// The keys of state, which are named after their keys in any case.
    state: Vec<String>,
}

pub fn hold(main: &mut Body, role: Role, label: &str, link: Link) -> NodeId {
    let entry = main.push_entry(role, label, Attrs::default());
    main.push_link(entry, link);
    entry
}

fn placeholder_attrs(dtype: DType, shape: Shape) -> Result<Attrs> {
    Attrs::default().with("dtype", dtype)?.with("shape", shape)
}

impl Freezer<'_> {
    pub(super) fn open_interface(&mut self) -> Result<()> {
        let main = self.graph.main_mut();
        let mut def = match &self.options.target {
            Target::Signature(name) => self.model.signature_def(name)?,
            Target::Outputs(links) => {
                let mut def = SignatureDef::default();
                for &link in links {
                    let key = main.name(link.node()).to_owned();
                    match link.data() {
                        Some(tensor) => {
                            let key = if tensor.port == 0 { key } else { main.tensor_name(tensor) };
                            def.outputs.insert(key, main.signature_tensor(tensor).into());
                        }
                        None => self.interface.targets.push(hold(
                            main,
                            Role::ControlReturn,
                            &format!("the target '{key}'"),
                            link,
                        )),
                    }
                }
                def
            }
        };
        let is_pinned = |value: &SignatureValue| {
            value.tensors.iter().any(|t| self.options.pinned.iter().any(|p| t.tensor == Some(p.0)))
        };
        def.inputs.retain(|_, value| !is_pinned(value));
        for (sides, role, values) in [
            (&mut self.interface.outputs, Role::Return, &def.outputs),
            (&mut self.interface.inputs, Role::Pin, &def.inputs),
        ] {
            for (key, part) in
                values.iter().flat_map(|(key, value)| value.tensors.iter().map(move |part| (key, part)))
            {
                let label = format!("the {} '{key}'", if role == Role::Pin { "input" } else { "output" });
                let link = match part.tensor {
                    Some(tensor) if role == Role::Pin => {
                        Link::Data(make_placeholder(main, tensor, part.dtype, &part.shape)?)
                    }
                    Some(tensor) => Link::Data(tensor),
                    _ => bail!(NotFound, "{label} is '{}', which is not a tensor of the graph", part.name),
                };
                sides.entry(key.clone()).or_default().push(hold(main, role, &label, link));
            }
        }
        self.options
            .pinned
            .iter()
            .try_for_each(|(tensor, value)| pin_tensor(main, *tensor, value.clone()))?;
        if let Target::Signature(_) = self.options.target {
            // Nothing feeds it, so its default holds. Keras 2 keeps its learning phase in one.
            for id in main.with_ops(&["PlaceholderWithDefault"]) {
                if let (false, Some(dtype)) = (main.is_fed(id), main.dtype(id.output(0))) {
                    main.become_identity(id, 0, dtype)?;
                }
            }
        }
        self.interface.def = def;
        Ok(())
    }

    /// Refuses Placeholders that the signature leaves unfed. Without a signature, they are the inputs.
    pub(super) fn check_inputs(&mut self) -> Result<()> {
        let main = self.graph.main_mut();
        for id in main.nodes().filter(|&id| main.is_placeholder(id) && !main.is_fed(id)).collect::<Vec<_>>() {
            if let Target::Signature(name) = &self.options.target {
                bail!(
                    Invalid,
                    "the signature '{name}' needs {}, but does not feed it; give it a value with set=",
                    main.describe(id)
                );
            }
            let key = main.name(id).to_owned();
            self.interface.def.inputs.insert(key.clone(), main.signature_tensor(id.output(0)).into());
            self.interface.inputs.insert(
                key.clone(),
                vec![hold(main, Role::Pin, &format!("the input '{key}'"), Link::Data(id.output(0)))],
            );
        }
        Ok(())
    }

    /// Returns the key, which is the same for the input and the output, and the input.
    pub(super) fn add_state_input(
        &mut self,
        name: &str,
        dtype: DType,
        shape: Shape,
    ) -> Result<(String, Output)> {
        let (interface, main) = (&mut self.interface, self.graph.main_mut());
        let is_free = |key: &str| !interface.inputs.contains_key(key) && !interface.outputs.contains_key(key);
        let (key, name) = (free_name(name, is_free), main.unique_name(name));
        let input = main.push_node(&name, "Placeholder", "", placeholder_attrs(dtype, shape)?).output(0);
        interface.def.inputs.insert(key.clone(), main.signature_tensor(input).into());
        interface.inputs.insert(
            key.clone(),
            vec![hold(main, Role::Pin, &format!("the state '{key}'"), Link::Data(input))],
        );
        interface.state.push(key.clone());
        Ok((key, input))
    }

    pub(super) fn add_state_output(&mut self, key: &str, tensor: Output) -> Result<()> {
        let (interface, main) = (&mut self.interface, self.graph.main_mut());
        interface.def.outputs.insert(key.to_owned(), interface.def.inputs[key].clone());
        interface.outputs.insert(
            key.to_owned(),
            vec![hold(main, Role::Return, &format!("the state '{key}'"), Link::Data(tensor))],
        );
        Ok(())
    }

    /// The finished graph, in execution order, with its one signature.
    pub(super) fn close_interface(&mut self) -> Result<Graph> {
        let Interface { mut def, inputs, outputs, targets, state } = std::mem::take(&mut self.interface);
        let main = self.graph.main_mut();
        let (names_by_key, signature) = match &self.options.target {
            Target::Signature(name) => (true, name.as_str()),
            Target::Outputs(_) => (false, DEFAULT_SIGNATURE),
        };
        let mut namer = Namer::default();
        if !names_by_key {
            let kept = inputs
                .iter()
                .chain(&outputs)
                .filter(|(key, _)| !state.contains(key))
                .flat_map(|(_, entries)| entries);
            namer.taken = kept.chain(&targets).flat_map(|&entry| main.links(entry)).map(Link::node).collect();
        }
        for (is_input, entries, values) in [(true, &inputs, &def.inputs), (false, &outputs, &def.outputs)] {
            // Keys that are legal names go first, so that no repaired one takes theirs.
            let mut keys: Vec<_> = entries.keys().filter(|key| names_by_key || state.contains(key)).collect();
            keys.sort_by_key(|key| (state.contains(key), !is_legal_name(key)));
            for key in keys {
                let base = if state.contains(key) && !is_input { format!("{key}/next") } else { key.clone() };
                for (index, &entry) in entries[key].iter().enumerate() {
                    namer.name(main, entry, &part_name(&base, &values[key].kind, index), is_input)?;
                }
            }
        }
        main.put_order(&main.topological_order()?);
        let entries: Vec<_> = inputs.values().chain(outputs.values()).flatten().copied().collect();
        let links: Vec<_> = entries.iter().chain(&targets).flat_map(|&entry| main.links(entry)).collect();
        let names: Vec<_> = links
            .iter()
            .filter_map(|link| Some((main.name(link.node()).to_owned(), link.data()?.port)))
            .collect();
        let mut graph = self.graph.extract(&links, &[])?;
        for (tensor, (name, port)) in def.tensors_mut().zip(names) {
            tensor.tensor = Some(graph.main().get(&name)?.output(port));
        }
        if !def.outputs.is_empty() {
            graph.set_signature(signature, def)?;
        }
        Ok(graph)
    }
}

impl Body {
    fn is_fed(&self, id: NodeId) -> bool {
        self.uses(id).any(|edge| self.role(self.user(edge)) == Role::Pin)
    }
}

/// The Placeholder that is fed in the tensor's place, with the signature's shape if that says more.
fn make_placeholder(main: &mut Body, tensor: Output, dtype: Option<DType>, shape: &Shape) -> Result<Output> {
    let (id, own) = (tensor.node, main.shape(tensor));
    if main.is_placeholder(id) {
        if own.is_none() && shape.dims().is_some_and(|dims| !dims.is_empty()) && main.op(id) == "Placeholder"
        {
            main.put_attr(id, "shape", shape.clone())?;
        }
        return Ok(tensor);
    }
    let dtype = main.cut_dtype(&Cut { tensor, dtype: dtype.map(DType::base), shape: None })?;
    let name = main.unique_name(&format!("{}/input", main.name(id)));
    let input = main
        .push_node(&name, "Placeholder", "", placeholder_attrs(dtype, own.unwrap_or_default())?)
        .output(0);
    main.redirect(tensor, input);
    // Feeding a tensor also cuts off what waits for its node, when that has no other output.
    for edge in main.uses_where(id, |link| link == Link::Control(id) && main.output_count(id) == Some(1)) {
        main.relink(edge, Link::Control(input.node));
    }
    Ok(input)
}

fn part_name(key: &str, kind: &ValueKind, index: usize) -> String {
    let legal: String =
        key.chars().map(|c| if c.is_ascii_alphanumeric() || "._-/".contains(c) { c } else { '_' }).collect();
    let legal = if is_legal_name(&legal) { legal } else { format!("x{legal}") };
    match kind {
        ValueKind::Dense => legal,
        ValueKind::Sparse(_) => format!("{legal}/{}", ["values", "indices", "dense_shape"][index]),
        ValueKind::Composite(_) => format!("{legal}/component_{index}"),
    }
}

#[derive(Default)]
struct Namer {
    /// The nodes whose names are final.
    taken: NodeSet,
}

impl Namer {
    /// Has the entry's tensor be output 0 of a node called `wanted`, or the like if that is taken.
    fn name(&mut self, main: &mut Body, entry: NodeId, wanted: &str, is_input: bool) -> Result<()> {
        let Some(tensor) = main.input(entry, 0) else { return Ok(()) };
        let mut id = tensor.node;
        if is_input && self.taken.contains(id) {
            return Ok(());
        }
        let is_own = main.output_count(id) == Some(1)
            && !main.dtype(tensor).is_some_and(DType::is_ref)
            && !self.taken.contains(id);
        if !is_own {
            id = main.push_helper(id, "output", "", Attrs::default(), &[tensor]);
            main.become_identity(id, 0, main.cut_dtype(&tensor.into())?)?;
            main.relink(main.data_edges(entry)[0], Link::Data(id.output(0)));
        }
        let name =
            free_name(wanted, |name| main.find_entry(name).is_none_or(|holder| !self.taken.contains(holder)));
        if let Some(holder) = main.find_entry(&name).filter(|&holder| holder != id) {
            let spare = main.unique_name(&format!("{name}/inner"));
            main.put_name(holder, &spare);
        }
        main.put_name(id, &name);
        self.taken.insert(id);
        Ok(())
    }
}
