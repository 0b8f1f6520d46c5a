//! The fields of a MetaGraph, kept as they came but for the names in them.

use std::borrow::Cow;

use bytes::Bytes;
use hashbrown::HashMap;

use super::schema::{Kind, Loss, field};
use crate::{
    Result, bail,
    graph::{Attrs, Body, FunctionId, Graph, Link, NodeId, NodeSet, Role, split_port},
    io::wire,
};

/// As in protobuf itself. Deeper messages are left as they are.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug)]
pub(super) struct Record {
    pub number: u32,
    pub bytes: Bytes,
    /// One for each name in `bytes`, in order.
    references: Vec<Reference>,
}

#[derive(Clone, Copy, Debug)]
enum Reference {
    Entry(NodeId),
    /// A pin that keeps a function in the library.
    Pinned(NodeId),
    /// A function that is free to go.
    Function(FunctionId),
    /// The name meant nothing when it was read.
    Dangling,
}

impl Record {
    /// The key of a collection or signature.
    pub fn key(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(wire::singular(&self.bytes, 1))
    }

    pub fn entries(&self) -> impl Iterator<Item = NodeId> {
        self.references.iter().filter_map(|reference| match *reference {
            Reference::Entry(id) | Reference::Pinned(id) => Some(id),
            Reference::Function(_) | Reference::Dangling => None,
        })
    }

    /// The message with today's names; none if something that it cannot do without is gone.
    pub fn spell(&self, graph: &Graph) -> Option<Vec<u8>> {
        let mut references = self.references.iter();
        let mut spell = |old: &[u8]| match *references.next()? {
            Reference::Dangling => Some(old.to_vec()),
            Reference::Function(id) => Some(graph.function(id).ok()?.name().into()),
            Reference::Pinned(pin) => graph
                .main
                .pinned_function(pin)
                .filter(|name| graph.find_function(name).is_some())
                .map(Vec::from),
            Reference::Entry(id) => {
                let link = graph.main.links(id).next()?;
                Some(respell(graph.main.name(link.node()), link, str::from_utf8(old).ok()?).into())
            }
        };
        rewrite(Kind::of(self.number, &self.bytes), &self.bytes, 0, &mut spell)
    }

    fn label(&self) -> String {
        match self.number {
            field::SAVER => "the saver".into(),
            field::COLLECTION => format!("the collection '{}'", self.key()),
            field::SIGNATURE => format!("the signature '{}'", self.key()),
            field::ASSET => {
                format!("the asset '{}'", String::from_utf8_lossy(wire::singular(&self.bytes, 2)))
            }
            _ => "the object graph".into(),
        }
    }
}

/// The reference that was spelled `old`, now that it is `link` to a node called `name`.
pub(super) fn respell(name: &str, link: Link, old: &str) -> String {
    let old_port = split_port(old).map(|(_, port)| port);
    let port = link.data().map_or(old_port, |tensor| old_port.and(Some(tensor.port)));
    match port.or(link.data().map(|tensor| tensor.port).filter(|&port| port != 0)) {
        Some(port) => format!("{name}:{port}"),
        None => name.to_owned(),
    }
}

fn visit_names(kind: Kind, bytes: &[u8], depth: usize, visit: &mut impl FnMut(Kind, &[u8])) {
    if let Kind::Node | Kind::Function = kind {
        return visit(kind, bytes);
    }
    for field in wire::valid_fields(bytes).filter(|_| depth < MAX_DEPTH) {
        if let Some((inner, _)) = field.delimited().and_then(|number| kind.inside(number)) {
            visit_names(inner, field.bytes, depth + 1, visit);
        }
    }
}

/// Meets the names in the same order as [`visit_names`].
fn rewrite(
    kind: Kind,
    bytes: &[u8],
    depth: usize,
    spell: &mut impl FnMut(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    if let Kind::Node | Kind::Function = kind {
        return spell(bytes);
    }
    let (mut out, mut read, mut is_lost) = (Vec::with_capacity(bytes.len()), 0, false);
    for field in wire::valid_fields(bytes).filter(|_| depth < MAX_DEPTH) {
        read += field.raw.len();
        match field.delimited().and_then(|number| kind.inside(number)) {
            None => out.extend_from_slice(field.raw),
            Some((inner, loss)) => match rewrite(inner, field.bytes, depth + 1, spell) {
                Some(contents) => wire::put_bytes(&mut out, field.number, &contents),
                None => is_lost |= loss == Loss::Message,
            },
        }
    }
    out.extend_from_slice(&bytes[read..]);
    (!is_lost).then_some(out)
}

impl Body {
    /// What `a:1` or `a` names. The latter is the node as a whole, unless `prefers_tensor`.
    pub(super) fn find_link(&self, text: &str, prefers_tensor: bool) -> Option<Link> {
        let (name, port) = split_port(text).map_or((text, None), |(name, port)| (name, Some(port)));
        let node = self.find(name)?;
        let exists = |&port: &u32| (port as usize) < self.output_count(node).unwrap_or(i32::MAX as usize);
        let port = port.or(prefers_tensor.then_some(0)).filter(exists);
        Some(port.map_or(Link::Control(node), |port| Link::Data(node.output(port))))
    }

    /// Adds an entry that stands for a reference from outside the nodes.
    pub(super) fn push_reference(&mut self, role: Role, label: &str, attrs: Attrs, link: Link) -> NodeId {
        let id = self.push_entry(role, label, attrs);
        self.nodes[id.index()].rank = u32::MAX;
        self.push_link(id, link);
        id
    }
}

impl Graph {
    /// Appends a field of the MetaGraph, and pins what it names.
    pub(super) fn push_record(&mut self, number: u32, bytes: Bytes) {
        let mut record = Record { number, bytes, references: Vec::new() };
        let (label, mut pins) = (record.label(), HashMap::new());
        visit_names(Kind::of(number, &record.bytes), &record.bytes, 0, &mut |kind, name| {
            let name = str::from_utf8(name).unwrap_or_default();
            let reference = match kind {
                Kind::Function if number == field::META_INFO => {
                    self.find_function(name).map(Reference::Function)
                }
                Kind::Function => self.find_function(name).and_then(|id| {
                    *pins
                        .entry(id)
                        .or_insert_with(|| self.pin_function(&label, name).ok().map(Reference::Pinned))
                }),
                _ => self.main.find_link(name, false).map(|link| {
                    Reference::Entry(self.main_mut().push_reference(
                        Role::Pin,
                        &label,
                        Attrs::default(),
                        link,
                    ))
                }),
            };
            record.references.push(reference.unwrap_or(Reference::Dangling));
        });
        self.model_mut().records.push(record);
    }

    pub(super) fn records(&self, number: u32) -> impl DoubleEndedIterator<Item = &Record> {
        self.model.records.iter().filter(move |record| record.number == number)
    }

    pub(super) fn remove_records(&mut self, unwanted: impl Fn(&Record) -> bool) {
        if !self.model.records.iter().any(&unwanted) {
            return;
        }
        let removed: Vec<_> = self.model_mut().records.extract_if(.., |record| unwanted(record)).collect();
        self.main_mut().discard(&removed.iter().flat_map(Record::entries).collect::<Vec<_>>());
    }

    /// Takes the nodes out of the collections, the saver, the assets and the init op, so that they
    /// can be removed. A record that cannot do without one of them goes too.
    pub fn release(&mut self, ids: &[NodeId]) -> Result<()> {
        let users: NodeSet =
            ids.iter().flat_map(|&id| self.main.uses(id)).map(|edge| self.main.user(edge)).collect();
        let mut entries = Vec::new();
        for record in &self.model.records {
            for entry in record.entries().filter(|&entry| users.contains(entry)) {
                if let (field::OBJECT_GRAPH, Some(link)) = (record.number, self.main.links(entry).next()) {
                    let node = self.main.describe(link.node());
                    bail!(Invalid, "the object graph needs {node}; call drop_object_graph() first");
                }
                entries.push(entry);
            }
        }
        self.main_mut().discard(&entries);
        // What is left of a lost record must not hold other nodes back.
        let is_touched = |record: &&Record| record.entries().any(|entry| users.contains(entry));
        let touched = self.model.records.iter().filter(is_touched);
        let remains: Vec<_> =
            touched.filter_map(|record| Some((record.number, record.spell(self)?))).collect();
        self.remove_records(|record| is_touched(&record));
        remains.into_iter().for_each(|(number, bytes)| self.push_record(number, bytes.into()));
        Ok(())
    }
}
