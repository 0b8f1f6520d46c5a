//! What differs outside the nodes: saved values, assets, tags, signatures' methods and gradients.

use std::collections::{BTreeMap, BTreeSet};

use super::{Change, Changes, Kind, Pairing, nodes::Rules, text};
use crate::{
    Result,
    graph::{Graph, NodeId, Slot, Stored},
    io::{OpenFile, Payload},
    tensor::{DType, Tensor},
};

/// `main` pairs the top-level bodies.
pub fn changes(graphs: [&Graph; 2], main: &Pairing<'_>, rules: &Rules<'_>) -> Result<Changes> {
    let mut changes = Vec::new();
    let new_name = |name: String| rules.functions.get(name.as_str()).map_or(name, |&new| new.to_owned());
    for (key, before, after) in aligned(facts(graphs[0], new_name)?, facts(graphs[1], |name| name)?) {
        if before != after {
            changes.push(Box::new(Change::new(Kind::Signature, before, after).keyed(key)));
        }
    }
    for (key, before, after) in aligned(assets(graphs[0])?, assets(graphs[1])?) {
        let size = |file: &Tensor| format!("{} bytes", file.byte_size());
        if let Some(change) = tensor_change(before.as_ref(), after.as_ref(), size)? {
            changes.push(Box::new(Change { kind: Kind::Asset, distance: None, ..change.keyed(key) }));
        }
    }
    let restored = [graphs[0].restored_nodes()?, graphs[1].restored_nodes()?];
    let of_first = restored[0].iter().filter_map(|&x| main.partner(0, x));
    for y in graphs[1].main().in_order(of_first.chain(restored[1].iter().copied()).collect()) {
        let Some(x) = main.partner(1, y) else { continue };
        for (key, before, after) in aligned(saved(graphs[0], x)?, saved(graphs[1], y)?) {
            if let Some(change) = tensor_change(before.as_ref(), after.as_ref(), text::tensor)? {
                let node = Some(graphs[1].main().name(y).to_owned());
                changes.push(Box::new(Change { node, entry: Some((1, y)), ..change.keyed(key) }));
            }
        }
    }
    if graphs[0].checkpoint()?.is_some() && graphs[1].checkpoint()?.is_some() {
        let [ours, theirs] = [0, 1].map(|side| unrestored(graphs[side], &restored[side]));
        for (key, before, after) in aligned(ours?, theirs?) {
            let change = tensor_change(before.as_ref(), after.as_ref(), text::tensor)?;
            changes.extend(change.map(|change| Box::new(change.keyed(key))));
        }
    }
    Ok(changes)
}

/// `None` if the tensors are the same.
pub fn tensor_change(
    before: Option<&Tensor>,
    after: Option<&Tensor>,
    spell: impl Fn(&Tensor) -> String,
) -> Result<Option<Change>> {
    let distance = before.zip(after).map(|(ours, theirs)| ours.distance(theirs)).transpose()?.flatten();
    let change = || Change { distance, ..Change::new(Kind::Weights, before.map(&spell), after.map(&spell)) };
    Ok(distance.is_none_or(|distance| distance.elements > 0).then(change))
}

/// Each key of either map, with its value in both.
fn aligned<T>(
    mut ours: BTreeMap<String, T>,
    mut theirs: BTreeMap<String, T>,
) -> impl Iterator<Item = (String, Option<T>, Option<T>)> {
    let keys: BTreeSet<_> = ours.keys().chain(theirs.keys()).cloned().collect();
    keys.into_iter().map(move |key| {
        let (before, after) = (ours.remove(&key), theirs.remove(&key));
        (key, before, after)
    })
}

fn facts(graph: &Graph, function_name: impl Fn(String) -> String) -> Result<BTreeMap<String, String>> {
    let mut facts = BTreeMap::new();
    for (subject, gradient) in graph.gradient_names() {
        facts.insert(format!("gradient of '{}'", function_name(subject)), function_name(gradient));
    }
    for name in graph.signature_names() {
        facts.insert(
            format!("method of the signature '{name}'"),
            format!("{:?}", graph.signature_def(name)?.method_name),
        );
    }
    let tags: BTreeSet<_> = graph.tags().iter().map(String::as_str).collect();
    facts.extend((!tags.is_empty()).then(|| ("tags".to_owned(), Vec::from_iter(tags).join(", "))));
    Ok(facts)
}

/// The asset files that are there, each as a tensor of bytes that stay on disk.
fn assets(graph: &Graph) -> Result<BTreeMap<String, Tensor>> {
    let mut files = BTreeMap::new();
    for asset in graph.assets()? {
        if let Some(path) = asset.path.filter(|path| path.is_file()) {
            let file = OpenFile::open(&path)?;
            let size = file.size();
            let bytes = Payload::file_range(file, 0, size as usize);
            files.insert(asset.name, Tensor::from_raw(DType::UINT8, vec![size as i64], bytes)?);
        }
    }
    Ok(files)
}

/// What the checkpoint holds for a variable or a table. A damaged one is an error, not a lack of values.
fn saved(graph: &Graph, id: NodeId) -> Result<BTreeMap<String, Tensor>> {
    graph.checkpoint()?;
    let parts = match graph.stored_slots(id) {
        Ok(Stored::Variable(value)) => vec![("saved value", value)],
        Ok(Stored::Table { keys, values }) => vec![("saved keys", keys), ("saved values", values)],
        Err(_) => Vec::new(),
    };
    parts.into_iter().map(|(key, slot)| Ok((key.to_owned(), graph.read_slot(slot)?))).collect()
}

/// The values in the checkpoint that none of the `restored` nodes takes: all, if it came without a graph.
fn unrestored(graph: &Graph, restored: &[NodeId]) -> Result<BTreeMap<String, Tensor>> {
    const OBJECT_GRAPH: &str = "_CHECKPOINTABLE_OBJECT_GRAPH";
    let slots = restored.iter().filter_map(|&id| graph.stored_slots(id).ok()).flat_map(Stored::parts);
    let taken: BTreeSet<_> = slots.map(|slot| slot.key.as_str()).chain([OBJECT_GRAPH]).collect();
    // Variants, such as an iterator's state, cannot be read.
    let is_readable = |key: &str| graph.describe_key(key).is_some_and(|(dtype, _)| dtype != DType::VARIANT);
    let keys = graph.checkpoint_keys()?.into_iter().filter(|key| !taken.contains(key) && is_readable(key));
    keys.map(|key| Ok((key.to_owned(), graph.read_slot(&Slot::whole(key))?))).collect()
}
