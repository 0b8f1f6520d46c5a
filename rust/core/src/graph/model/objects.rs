//! The object graph, from which `tf.saved_model.load` rebuilds a TF2 model.

use hashbrown::{HashMap, HashSet};
use prost::Message;

use super::{Slot, Stored, links::Links, schema::field};
use crate::{
    Error, Result, error,
    graph::{FunctionId, Graph, Output},
    io::wire,
    proto::{
        SavedBareConcreteFunction, SavedConcreteFunction, SavedObject, TrackableObjectGraph,
        saved_object::Kind,
    },
};

/// The checkpoint's own object graph, which has the keys.
pub(super) const TRACKABLES_KEY: &str = "_CHECKPOINTABLE_OBJECT_GRAPH";
pub(super) const VARIABLE_VALUE: &str = "VARIABLE_VALUE";

/// The function that `tf.saved_model.load` runs for a signature.
#[derive(Clone, Debug)]
pub struct SignatureFunction {
    pub function: FunctionId,
    /// The names of its first arguments, which are the signature's inputs.
    pub keywords: Vec<String>,
    /// What its last arguments are bound to.
    pub captures: Vec<Capture>,
}

#[derive(Clone, Debug)]
pub struct Capture {
    pub kind: CaptureKind,
    /// What stands for it in the top-level graph; for an asset, the tensor that is fed its path.
    pub tensor: Option<Output>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureKind {
    Variable,
    Constant,
    Asset,
    /// A table or the like.
    Resource,
    Other,
}

/// An encoded `SavedObjectGraph`, whose objects are decoded as they are needed.
pub(super) struct Objects<'a> {
    pub nodes: Vec<&'a [u8]>,
    pub functions: HashMap<&'a [u8], &'a [u8]>,
}

impl<'a> Objects<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let entry = |entry| (wire::singular(entry, 1), wire::singular(entry, 2));
        Self {
            nodes: wire::repeated(bytes, 1).collect(),
            functions: wire::repeated(bytes, 2).map(entry).collect(),
        }
    }

    pub fn get(&self, id: u32) -> Result<SavedObject> {
        let node = self.nodes.get(id as usize);
        Ok(SavedObject::decode(*node.ok_or_else(|| error!(Format, "the object graph has no object {id}"))?)?)
    }

    pub fn child(&self, parent: u32, name: &str) -> Option<u32> {
        let mut children = wire::repeated(self.nodes.get(parent as usize)?, 1);
        let child = children.find(|child| wire::singular(child, 2) == name.as_bytes())?;
        Some(wire::integer(child, 1).unwrap_or(0) as u32)
    }

    pub fn signature(&self, name: &str) -> Result<Option<SavedBareConcreteFunction>> {
        let id = self.child(0, "signatures").and_then(|map| self.child(map, name));
        let kind = id.map(|id| self.get(id)).transpose()?.and_then(|object| object.kind);
        Ok(if let Some(Kind::BareConcreteFunction(function)) = kind { Some(function) } else { None })
    }

    /// The objects that a function captures; none for one that the object graph does not know.
    fn bound_inputs(&self, function: &str) -> Result<Vec<u32>> {
        let function = self.functions.get(function.as_bytes()).copied().unwrap_or_default();
        Ok(SavedConcreteFunction::decode(function)?.bound_inputs.iter().map(|&id| id as u32).collect())
    }

    /// The checkpoint's entry for each object that has one. Like TensorFlow, this walks both graphs
    /// by the names of their edges.
    fn places(&self, trackables: &TrackableObjectGraph) -> Vec<(u32, Stored<Slot>)> {
        let (mut places, mut seen, mut stack) = (Vec::new(), HashSet::<u32>::from_iter([0]), vec![(0, 0)]);
        while let Some((id, twin)) = stack.pop() {
            let (Some(node), Some(twin)) = (self.nodes.get(id as usize), trackables.nodes.get(twin)) else {
                continue;
            };
            let slot = |name: &str| {
                let found = twin.attributes.iter().find(|attribute| attribute.name.ends_with(name))?;
                Some(Slot::whole(&found.checkpoint_key))
            };
            let table = || Some(Stored::Table { keys: slot("-keys")?, values: slot("-values")? });
            places.extend(slot(VARIABLE_VALUE).map(Stored::Variable).or_else(table).map(|place| (id, place)));
            let twins: HashMap<_, _> =
                twin.children.iter().map(|c| (c.local_name.as_bytes(), c.node_id)).collect();
            for child in wire::repeated(node, 1) {
                let child_id = wire::integer(child, 1).unwrap_or(0) as u32;
                let twin = twins.get(wire::singular(child, 2)).filter(|_| seen.insert(child_id));
                stack.extend(twin.map(|&twin| (child_id, twin as usize)));
            }
        }
        places
    }
}

pub(super) fn lost_part() -> Error {
    error!(Invalid, "a function or constant that the object graph needs has been removed; {DROP_HINT}")
}

pub(super) const DROP_HINT: &str =
    "save with object_graph=\"drop\", and tf.saved_model.load will offer the signatures alone";

impl Graph {
    pub fn has_object_graph(&self) -> bool {
        self.records(field::OBJECT_GRAPH).next().is_some()
    }

    /// After this, `tf.saved_model.load` runs the top-level graph and offers the signatures alone.
    pub fn drop_object_graph(&mut self) {
        self.remove_records(|record| record.number == field::OBJECT_GRAPH);
    }

    /// The `SavedObjectGraph` with today's names.
    pub(super) fn object_graph(&self) -> Result<Option<Vec<u8>>> {
        self.records(field::OBJECT_GRAPH).next_back().map(|r| r.spell(self).ok_or_else(lost_part)).transpose()
    }

    /// What the object graph has for a signature. It knows nothing of edits to the top-level graph.
    pub fn signature_function(&self, name: &str) -> Result<Option<SignatureFunction>> {
        let Some(bytes) = self.object_graph()? else { return Ok(None) };
        let objects = Objects::new(&bytes);
        let Some(bare) = objects.signature(name)? else { return Ok(None) };
        let (function, keywords) = (bare.concrete_function_name, bare.argument_keywords);
        let present = self.links()?.objects.iter().rev().filter(|(_, tensor)| self.main.exists(tensor.node));
        let tensors: HashMap<_, _> = present.copied().collect();
        let capture = |id| {
            let kind = match objects.get(id)?.kind {
                Some(Kind::Variable(_)) => CaptureKind::Variable,
                Some(Kind::Constant(_)) => CaptureKind::Constant,
                Some(Kind::Asset(_)) => CaptureKind::Asset,
                Some(Kind::Resource(_)) => CaptureKind::Resource,
                _ => CaptureKind::Other,
            };
            Ok(Capture { kind, tensor: tensors.get(&id).copied() })
        };
        let captures = objects.bound_inputs(&function)?.into_iter().map(capture).collect::<Result<_>>()?;
        Ok(Some(SignatureFunction { function: self.get_function(&function)?, keywords, captures }))
    }

    pub(super) fn trackables(&self) -> Result<Option<Vec<u8>>> {
        if !self.has_key(TRACKABLES_KEY) {
            return Ok(None);
        }
        Ok(self.read_slot(&Slot::whole(TRACKABLES_KEY))?.strings()?.pop().map(Vec::from))
    }

    /// Finds the top-level tensors of objects, and the values of those that no saver restores.
    pub(super) fn link_objects(&self, links: &mut Links) -> Result<()> {
        let Some(bytes) = self.object_graph()? else { return Ok(()) };
        let (objects, assets) = (Objects::new(&bytes), self.asset_defs());
        for (node, id) in objects.nodes.iter().zip(0..) {
            let constant =
                wire::repeated(node, 9).next().and_then(|c| self.named_tensor(wire::singular(c, 1)));
            let asset = wire::repeated(node, 5).next().map(|asset| wire::integer(asset, 1).unwrap_or(0));
            let asset = asset.and_then(|index| self.asset_tensor(assets.get(index as usize)?));
            links.objects.extend(constant.or(asset).map(|tensor| (id, tensor)));
        }

        // A checkpoint that cannot be read says so when its values are asked for.
        let trackables = self.trackables().ok().flatten().unwrap_or_default();
        let mut unclaimed: HashMap<_, _> = HashMap::new();
        let restored = links.places.iter().map(|(id, places)| (&places[0].parts()[0].key, id));
        let restored: HashMap<_, _> = restored.collect();
        for (id, place) in objects.places(&TrackableObjectGraph::decode(&trackables[..])?) {
            match restored.get(&place.parts()[0].key) {
                Some(node) => links.objects.push((id, node.output(0))),
                None => drop(unclaimed.insert(id, place)),
            }
        }
        drop(restored);

        // A top-level call of one of the object graph's functions is given what that captures.
        let main = &self.main;
        for call in main.with_ops(&["PartitionedCall", "StatefulPartitionedCall"]) {
            let bound = objects.bound_inputs(&main.callee_names(call).pop().unwrap_or_default())?;
            for (id, tensor) in bound.into_iter().rev().zip(main.inputs(call).rev()) {
                links.objects.push((id, tensor));
                if let Some(place) = unclaimed.remove(&id) {
                    links.places.entry(tensor.node).or_default().push(place);
                }
            }
        }
        Ok(())
    }
}
