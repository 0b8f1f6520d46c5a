//! Indexing serialized nodes: the hot path of loading.

use std::sync::{Mutex, PoisonError};

use hashbrown::HashMap;

use crate::{
    Result, bail,
    graph::{
        Attr, Attrs, Body, CLASS, EdgeId, Link, NodeId, Output, Role,
        body::{Edge, Head, Node, location},
        names::{Name, Symbol, Symbols, Texts},
        ports::split_port,
        record::{Record, field},
    },
    io::{Span, parallel, wire},
};

const FEWEST_NODES_PER_THREAD: usize = 8192;

/// An input or colocation entry, waiting for all names to be known.
#[derive(Clone, Copy)]
struct Reference {
    name: Name,
    user: NodeId,
    found: Option<NodeId>,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Bare,
    Port(u32),
    /// In a function: `name` is the whole of `node:output:index`.
    Spelled,
    Control,
    Colocation,
}

/// Reads one thread's share of the nodes.
struct Reader<'a> {
    texts: &'a Texts,
    symbols: &'a Mutex<Symbols>,
    seen_symbols: HashMap<&'a [u8], Symbol>,
    in_function: bool,
    references: Vec<Reference>,
    /// The current node's control and colocation references, which go after its data inputs.
    later: Vec<Reference>,
    name_hashes: Vec<u32>,
}

impl Body {
    /// Appends the nodes stored at `records`, which are whole `NodeDef` fields, and links them.
    pub(super) fn read_nodes(&mut self, records: &[Span]) -> Result<()> {
        let first = self.nodes.len();
        // Spare room, so that the first edits need not move the arena.
        self.reserve(records.len() + records.len() / 16);
        self.nodes.resize_with(first + records.len(), || Head::default().into());
        self.op_count += records.len();

        let size = parallel::share_size(records.len(), FEWEST_NODES_PER_THREAD);
        let symbols = Mutex::new(std::mem::take(&mut self.symbols));
        let shares =
            self.nodes[first..].chunks_mut(size).zip(records.chunks(size)).zip((first..).step_by(size));
        let read = parallel::map(shares, |((nodes, records), first_id)| {
            let mut reader = Reader {
                texts: &self.texts,
                symbols: &symbols,
                seen_symbols: HashMap::new(),
                in_function: self.interface.is_some(),
                references: Vec::with_capacity(3 * nodes.len()),
                later: Vec::new(),
                name_hashes: Vec::with_capacity(nodes.len()),
            };
            for ((node, &record), id) in nodes.iter_mut().zip(records).zip(first_id..) {
                let place = || format!("node {} at byte {}", id - first + 1, record.start);
                reader.read(node, NodeId(id as u32), record).map_err(|error| error.within(place()))?;
            }
            Ok((reader.name_hashes, reader.references))
        });
        self.symbols = symbols.into_inner().unwrap_or_else(PoisonError::into_inner);
        let (hashes, mut references): (Vec<_>, Vec<_>) = read.into_iter().collect::<Result<_>>()?;

        for (&hash, id) in hashes.iter().flatten().zip(first as u32..) {
            self.by_name.insert(NodeId(id), hash, &self.texts, &self.nodes);
        }
        parallel::map(&mut references, |references| {
            for reference in references {
                reference.found = self.find_entry(self.referenced_name(reference).0);
            }
        });
        let count = references.iter().map(Vec::len).sum::<usize>();
        self.edges.reserve(count + count / 16);
        for share in references {
            share.into_iter().for_each(|reference| self.link_reference(reference));
        }
        Ok(())
    }

    /// Links a function's `ret` or `control_ret` entry, whose `text` lies in the source.
    pub(super) fn read_return(&mut self, user: NodeId, text: &str) {
        let kind = if self.role(user) == Role::Return { Kind::Spelled } else { Kind::Control };
        self.link_reference(Reference {
            name: Name::in_source(&self.texts.source, text),
            user,
            found: None,
            kind,
        });
    }

    /// The node's name and, for a spelled reference, what follows it.
    #[inline]
    fn referenced_name(&self, reference: &Reference) -> (&str, &str) {
        let text = self.texts.get(reference.name);
        match reference.kind {
            Kind::Spelled => text.split_once(':').unwrap_or((text, "")),
            _ => (text, ""),
        }
    }

    #[inline]
    fn link_reference(&mut self, reference: Reference) {
        let node = reference.found.unwrap_or_else(|| {
            let name = self.referenced_name(&reference).0.to_owned();
            self.find_entry(&name).unwrap_or_else(|| self.push_entry(Role::Missing, &name, Attrs::default()))
        });
        let (link, has_explicit_port) = match reference.kind {
            Kind::Bare => (Link::Data(node.output(0)), false),
            Kind::Port(port) => (Link::Data(node.output(port)), true),
            Kind::Control => (Link::Control(node), false),
            Kind::Colocation => (Link::Colocation(node), false),
            Kind::Spelled => {
                let port = self.referenced_name(&reference).1;
                let is_explicit = !port.is_empty() && self.role(node) == Role::Argument;
                let output = self.known_output(node, port).ok_or_else(|| port.to_owned());
                (Link::Data(output.unwrap_or_else(|port| self.output_spelled(node, &port))), is_explicit)
            }
        };
        let (edge, user, none) = (EdgeId(self.edges.len() as u32), reference.user, EdgeId::NONE);
        self.edges.push(Edge {
            link,
            user,
            previous_use: none,
            next_use: none,
            has_explicit_port,
            is_linked: false,
        });
        self.place_edge(edge, self.edges(user).len());
    }
}

impl<'a> Reader<'a> {
    #[inline]
    fn read(&mut self, node: &mut Node, id: NodeId, record: Span) -> Result<()> {
        let source = &*self.texts.source;
        let (head, mut name, mut class) = (&mut node.head, "", None);
        node.rank = id.0;
        head.record = Record::Stored(record);
        for field in wire::fields(head.record.stored_fields(source)) {
            let field = field?;
            match field.delimited() {
                Some(field::NAME) => name = field.text()?,
                Some(field::OP) => head.op = self.intern(field)?,
                Some(field::DEVICE) => head.device = self.intern(field)?,
                Some(field::INPUT) => head.is_misordered |= self.read_input(id, field.text()?),
                Some(field::ATTR) => class = class_value(field.bytes)?.or(class),
                _ => {}
            }
        }
        head.name = Name::in_source(source, name);
        self.name_hashes.push(self.texts.hash(name) as u32);
        self.references.append(&mut self.later);
        for group in class.into_iter().flat_map(|value| Attr::local(value).strings()).filter_map(location) {
            self.references.push(self.reference(id, group, Kind::Colocation));
        }
        Ok(())
    }

    /// Tells whether this is a data input after a control input.
    #[inline]
    fn read_input(&mut self, user: NodeId, text: &str) -> bool {
        let reference = match text.strip_prefix('^') {
            Some(name) => {
                self.later.push(self.reference(user, name, Kind::Control));
                return false;
            }
            None if self.in_function => self.reference(user, text, Kind::Spelled),
            None => match split_port(text) {
                Some((name, port)) if port < Output::PORT_LIMIT => {
                    self.reference(user, name, Kind::Port(port))
                }
                _ => self.reference(user, text, Kind::Bare),
            },
        };
        self.references.push(reference);
        !self.later.is_empty()
    }

    #[inline]
    fn reference(&self, user: NodeId, name: &str, kind: Kind) -> Reference {
        Reference { name: Name::in_source(&self.texts.source, name), user, found: None, kind }
    }

    #[inline]
    fn intern(&mut self, field: wire::Field<'a>) -> Result<Symbol> {
        if let Some(&symbol) = self.seen_symbols.get(field.bytes) {
            return Ok(symbol);
        }
        let symbol = self.symbols.lock().unwrap_or_else(PoisonError::into_inner).intern(field.text()?);
        self.seen_symbols.insert(field.bytes, symbol);
        Ok(symbol)
    }
}

/// Checks an attribute's entry, and returns its value if it is `_class`.
#[inline]
fn class_value(entry: &[u8]) -> Result<Option<&[u8]>> {
    let (mut key, mut value) = (&entry[..0], &entry[..0]);
    for field in wire::fields(entry) {
        let field = field?;
        match field.delimited() {
            Some(1) => key = field.bytes,
            Some(2) => value = field.bytes,
            _ => {}
        }
    }
    if !key.is_ascii() && str::from_utf8(key).is_err() {
        bail!(Format, "an attribute's name is not valid UTF-8");
    }
    Ok((key == CLASS.as_bytes()).then_some(value))
}
