//! Bringing the object graph up to date, so that `tf.saved_model.load` runs the edits too.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::{
    SignatureDef, SignatureTensor, SignatureValue, Slot, Stored, ValueKind,
    objects::{DROP_HINT, Objects, TRACKABLES_KEY, VARIABLE_VALUE},
    schema::field,
    signatures::pair,
};
use crate::{
    Result, bail, error,
    graph::{Cut, FunctionSpec, Graph, Link, NodeId, NodeSet, Output, Scope, functions::free_name},
    io::wire,
    proto::{
        self, SavedObject, StructuredValue,
        saved_object::Kind,
        structured_value::Kind as Structure,
        trackable_object_graph::{TrackableObject, trackable_object},
    },
    tensor::{DType, Tensor},
};

/// From this size on, a function captures a constant instead of holding a second copy.
const SMALLEST_CAPTURED: usize = 1 << 12;

// Field numbers of `SavedObjectGraph` and `TrackableObjectGraph`, and of their objects.
const NODES: u32 = 1;
const FUNCTIONS: u32 = 2;
const CHILDREN: u32 = 1;

/// An encoded graph of objects, open to additions.
struct Draft {
    nodes: Vec<Vec<u8>>,
    other_fields: Vec<u8>,
}

impl Draft {
    fn new(bytes: &[u8]) -> Self {
        let nodes = wire::repeated(bytes, NODES).map(Vec::from).collect();
        Self { nodes, other_fields: wire::without(bytes, &[NODES]) }
    }

    fn push(&mut self, node: impl Message) -> u32 {
        self.nodes.push(node.encode_to_vec());
        self.nodes.len() as u32 - 1
    }

    fn push_object(&mut self, kind: Kind) -> u32 {
        self.push(SavedObject { kind: Some(kind), ..SavedObject::default() })
    }

    fn child_names(&self, parent: u32) -> impl Iterator<Item = &[u8]> {
        wire::repeated(&self.nodes[parent as usize], CHILDREN).map(|child| wire::singular(child, 2))
    }

    fn add_child(&mut self, parent: u32, name: &str, child: u32) {
        let edge = trackable_object::ObjectReference { node_id: child as i32, local_name: name.to_owned() };
        wire::put_bytes(&mut self.nodes[parent as usize], CHILDREN, &edge.encode_to_vec());
    }

    fn retain_children(&mut self, parent: u32, wanted: impl Fn(&str) -> bool) {
        let node = &mut self.nodes[parent as usize];
        let is_kept = |field: &wire::Field| {
            field.delimited() != Some(CHILDREN)
                || wanted(&String::from_utf8_lossy(wire::singular(field.bytes, 2)))
        };
        *node = wire::valid_fields(node).filter(is_kept).flat_map(|field| field.raw).copied().collect();
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.nodes.iter().for_each(|node| wire::put_bytes(&mut out, NODES, node));
        out.extend_from_slice(&self.other_fields);
        out
    }
}

struct Rebuild<'a> {
    old: Objects<'a>,
    draft: Draft,
    /// The checkpoint's object graph, once a variable has been added.
    trackables: Option<Draft>,
    /// The object that each of these tensors stands for.
    captures: BTreeMap<Output, u32>,
}

impl Graph {
    /// Gives each edited signature a new function, made from the top-level graph.
    pub(super) fn update_object_graph(&mut self) -> Result<()> {
        let Some(bytes) = self.object_graph()? else { return Ok(()) };
        let refuse = |cause| {
            error!(Invalid, "tf.saved_model.load would not run this model as edited: {cause}; {DROP_HINT}")
        };
        let (drift, old) = (self.drift()?, Objects::new(&bytes));
        if let Some(obstacle) = drift.obstacle {
            return Err(refuse(obstacle));
        }
        let Some(map) = old.child(0, "signatures").filter(|&map| (map as usize) < old.nodes.len()) else {
            let Some(name) = drift.signatures.first() else { return Ok(()) };
            return Err(refuse(format!("the object graph has no place for the signature '{name}'")));
        };
        let is_current =
            |name: &str| self.model.signatures.contains_key(name) && !drift.signatures.contains(name);
        let mut draft = Draft::new(&bytes);
        draft.retain_children(map, is_current);
        if drift.signatures.is_empty() && draft.nodes[map as usize] == old.nodes[map as usize] {
            return Ok(());
        }
        let mut rebuild = Rebuild { captures: self.capturable(&old)?, old, draft, trackables: None };
        for name in drift.signatures.iter() {
            let Ok(def) = self.signature_def(name) else { continue };
            let object = rebuild.add_signature(self, name, &def);
            let object = object.map_err(|cause| refuse(format!("in the signature '{name}', {cause}")))?;
            rebuild.draft.add_child(map, name, object);
        }
        if let Some(trackables) = rebuild.trackables {
            let value = Tensor::from_strings(Vec::new(), vec![trackables.encode().into()])?;
            self.write_slot(Slot::whole(TRACKABLES_KEY), value);
        }
        self.drop_object_graph();
        self.push_record(field::OBJECT_GRAPH, rebuild.draft.encode().into());
        Ok(())
    }

    /// The tensors that still are what their objects are.
    fn capturable(&self, objects: &Objects) -> Result<BTreeMap<Output, u32>> {
        let (main, mut captures) = (&self.main, BTreeMap::new());
        for &(id, tensor) in self.links()?.objects.iter().filter(|(_, tensor)| main.exists(tensor.node)) {
            let fits = match objects.get(id)?.kind {
                Some(Kind::Variable(_)) => main.is_variable(tensor.node),
                Some(Kind::Constant(constant)) => {
                    constant.operation == main.name(tensor.node) && main.is_plain_constant(tensor.node)
                }
                Some(Kind::Resource(_)) => main.dtype(tensor) == Some(DType::RESOURCE),
                _ => !main.is_constant(tensor.node),
            };
            if fits {
                captures.entry(tensor).or_insert(id);
            }
        }
        Ok(captures)
    }
}

impl crate::graph::Body {
    fn is_plain_constant(&self, id: NodeId) -> bool {
        self.is_constant(id) && self.control_inputs(id).next().is_none()
    }
}

impl Rebuild<'_> {
    fn add_signature(&mut self, graph: &mut Graph, name: &str, def: &SignatureDef) -> Result<u32> {
        // The loader passes the inputs in the order of their Python names.
        let by_parameter: BTreeMap<_, _> =
            def.inputs.iter().map(|input| (python_name(input.0), input)).collect();
        if by_parameter.len() < def.inputs.len() {
            bail!(Invalid, "two inputs' keys differ only in punctuation");
        }
        let mut inputs = Vec::new();
        for (key, value) in by_parameter.values() {
            let (ValueKind::Dense, [input]) = (&value.kind, &value.tensors[..]) else {
                bail!(Invalid, "the input '{key}' is not dense");
            };
            inputs.push(Cut {
                tensor: existing(input)?,
                dtype: input.dtype,
                shape: Some(input.shape.clone()),
            });
        }
        let outputs: Vec<_> =
            def.outputs.values().flat_map(flat_tensors).map(existing).collect::<Result<_>>()?;
        let captures = self.find_captures(graph, &inputs, &outputs)?;
        let spec = FunctionSpec {
            inputs: inputs
                .into_iter()
                .chain(captures.iter().map(|&t| t.into()))
                .map(|cut| (None, cut))
                .collect(),
            outputs: outputs.into_iter().map(|tensor| (None, tensor)).collect(),
            control_outputs: Vec::new(),
        };
        let ascii = python_name(name).replace(|c: char| !c.is_ascii(), "_");
        let function = graph.unique_function_name(&format!("__inference_signature_{ascii}"));
        graph.add_function_from(&function, Scope::Main, &spec)?;

        let no_positionals = structure(Structure::TupleValue(Default::default()));
        let values = vec![no_positionals, describe_side(&def.inputs)?];
        let concrete = proto::SavedConcreteFunction {
            bound_inputs: captures.iter().map(|tensor| self.captures[tensor] as i32).collect(),
            canonicalized_input_signature: Some(structure(Structure::TupleValue(proto::TupleValue {
                values,
            }))),
            output_signature: Some(describe_side(&def.outputs)?),
        };
        wire::put_bytes(&mut self.draft.other_fields, FUNCTIONS, &pair(&function, &concrete.encode_to_vec()));
        let keywords: Vec<_> = by_parameter.values().map(|(key, _)| (*key).clone()).collect();
        // The old one has the inputs' defaults.
        let old = self.old.signature(name)?.filter(|old| old.argument_keywords == keywords);
        Ok(self.draft.push_object(Kind::BareConcreteFunction(proto::SavedBareConcreteFunction {
            concrete_function_name: function,
            allowed_positional_arguments: (keywords.len() == 1).into(),
            argument_keywords: keywords,
            function_spec: old.and_then(|old| old.function_spec),
        })))
    }

    /// The tensors that a function between `inputs` and `outputs` has to capture. Those that are
    /// no objects yet become some.
    fn find_captures(&mut self, graph: &Graph, inputs: &[Cut], outputs: &[Output]) -> Result<Vec<Output>> {
        let main = &graph.main;
        let cuts: Vec<_> = inputs.iter().cloned().chain(self.captures.keys().map(|&t| t.into())).collect();
        let subgraph = main.subgraph(&Vec::from_iter(outputs.iter().map(|&t| Link::Data(t))), &cuts)?;
        let is_input = |tensor: &Output| inputs.iter().any(|input| input.tensor == *tensor);
        let mut captures: Vec<_> =
            subgraph.cuts.iter().map(|cut| cut.tensor).filter(|t| !is_input(t)).collect();
        let set_up: NodeSet = graph.init_nodes().into_iter().chain(graph.restored_nodes()?).collect();
        for id in subgraph.nodes {
            let dtype = main.dtype(id.output(0));
            let is_large = |value: Tensor| value.stored_size() >= SMALLEST_CAPTURED;
            let object = match graph.stored_slots_of_variable(id) {
                Some(slot) => self.add_variable(graph, id, slot)?,
                None if dtype.is_some_and(|t| t.is_ref() || t == DType::RESOURCE && set_up.contains(id)) => {
                    bail!(Invalid, "{} is state that the object graph does not have", main.describe(id));
                }
                None if main.is_plain_constant(id) && main.constant(id)?.is_some_and(is_large) => self
                    .draft
                    .push_object(Kind::Constant(proto::SavedConstant { operation: main.name(id).into() })),
                None => continue,
            };
            self.captures.insert(id.output(0), object);
            captures.push(id.output(0));
        }
        Ok(captures)
    }

    /// Makes the variable an attribute of the root object, in the model and in its checkpoint.
    fn add_variable(&mut self, graph: &Graph, id: NodeId, slot: &Slot) -> Result<u32> {
        if self.trackables.is_none() {
            self.trackables =
                graph.trackables()?.map(|bytes| Draft::new(&bytes)).filter(|d| !d.nodes.is_empty());
        }
        let Some(trackables) = &mut self.trackables else {
            bail!(Invalid, "{} is new, and the checkpoint has no object graph", graph.main.describe(id));
        };
        let (name, (dtype, shape)) = (graph.main.name(id), graph.main.variable_type(id));
        let object = self.draft.push_object(Kind::Variable(proto::SavedVariable {
            dtype: dtype.unwrap_or(DType::INVALID).0,
            shape: Some(shape.to_proto()),
            name: name.to_owned(),
            ..Default::default()
        }));
        let attribute = trackable_object::SerializedTensor {
            name: VARIABLE_VALUE.into(),
            full_name: name.to_owned(),
            checkpoint_key: slot.key.clone(),
        };
        let twin = trackables.push(TrackableObject { attributes: vec![attribute], ..Default::default() });
        let is_free = |name: &str| self.draft.child_names(0).all(|child| child != name.as_bytes());
        let edge = free_name(&python_name(name), is_free);
        self.draft.add_child(0, &edge, object);
        trackables.add_child(0, &edge, twin);
        Ok(object)
    }
}

impl Graph {
    /// Where a resource variable's value is, if the loader could restore an object from there.
    fn stored_slots_of_variable(&self, id: NodeId) -> Option<&Slot> {
        match (self.main.op(id) == "VarHandleOp").then(|| self.stored_slots(id))? {
            Ok(Stored::Variable(slot)) if slot.slice.is_empty() && slot.key.ends_with(VARIABLE_VALUE) => {
                Some(slot)
            }
            _ => None,
        }
    }
}

/// The parameter that TensorFlow makes of a key.
fn python_name(key: &str) -> String {
    let name = key.replace(|c: char| !c.is_alphanumeric(), "_");
    if name.starts_with(char::is_alphabetic) { name } else { format!("arg_{name}") }
}

fn existing(tensor: &SignatureTensor) -> Result<Output> {
    tensor.tensor.ok_or_else(|| error!(Invalid, "there is no tensor '{}'", tensor.name))
}

/// In the order of a function's outputs.
fn flat_tensors(value: &SignatureValue) -> Vec<&SignatureTensor> {
    let mut tensors: Vec<_> = value.tensors.iter().collect();
    if let ValueKind::Sparse(_) = value.kind {
        tensors.swap(0, 1);
    }
    tensors
}

fn structure(kind: Structure) -> StructuredValue {
    StructuredValue { kind: Some(kind) }
}

/// The inputs or outputs as a dict of type specs.
fn describe_side(side: &BTreeMap<String, SignatureValue>) -> Result<StructuredValue> {
    let mut fields = BTreeMap::new();
    for (key, value) in side {
        let dtype = || value.tensors[0].dtype.unwrap_or(DType::INVALID).base().0;
        let spec = match &value.kind {
            ValueKind::Dense => Structure::TensorSpecValue(proto::TensorSpecProto {
                name: key.clone(),
                shape: Some(value.tensors[0].shape.to_proto()),
                dtype: dtype(),
            }),
            ValueKind::Sparse(shape) => {
                let state =
                    [Structure::TensorShapeValue(shape.to_proto()), Structure::TensorDtypeValue(dtype())];
                let state = Structure::TupleValue(proto::TupleValue { values: state.map(structure).into() });
                Structure::TypeSpecValue(Box::new(proto::TypeSpecProto {
                    type_spec_class: proto::type_spec_proto::TypeSpecClass::SparseTensorSpec.into(),
                    type_state: Some(Box::new(structure(state))),
                    type_spec_class_name: "SparseTensorSpec".into(),
                    num_flat_components: 3,
                }))
            }
            ValueKind::Composite(spec) => {
                Structure::TypeSpecValue(Box::new(Message::decode(Bytes::clone(spec))?))
            }
        };
        fields.insert(key.clone(), structure(spec));
    }
    Ok(structure(Structure::DictValue(proto::DictValue { fields })))
}
