//! Indexing serialized nodes: the hot path of loading.
//!
//! Nodes are read twice, each time on all cores: once for their names, and once more, when all
//! names are known, for their inputs. That is faster than keeping the inputs in between, as most of
//! the cost of a large load is the first touch of memory.

use std::sync::{Mutex, PoisonError};

use hashbrown::HashMap;

use crate::{
    Result, bail,
    graph::{
        Attr, Attrs, Body, CLASS, EdgeId, Link, NodeId, Output, Role,
        body::{Edge, Head, Node, location},
        names::{Name, Symbol, Symbols, Texts},
        ports::split_port,
        record::{Record, entry, field, has_key},
    },
    io::{
        LOOK_AHEAD, Source, Span,
        parallel::{self, Slots},
        prefetch, wire,
    },
};

const FEWEST_NODES_PER_THREAD: usize = 8192;
const RECENT_NAMES: usize = 1 << 14;

/// An input or a colocation entry, as it is written.
#[derive(Clone, Copy)]
enum Reference<'a> {
    Bare(&'a str),
    Port(&'a str, u32),
    /// In a function: a name, and the `output:index` after it.
    Spelled(&'a str, &'a str),
    Control(&'a str),
    Colocation(&'a str),
}

impl<'a> Reference<'a> {
    #[inline]
    fn data(text: &'a str, in_function: bool) -> Self {
        if in_function {
            let (name, port) = text.split_once(':').unwrap_or((text, ""));
            return Self::Spelled(name, port);
        }
        match split_port(text) {
            Some((name, port)) if port < Output::PORT_LIMIT => Self::Port(name, port),
            _ => Self::Bare(text),
        }
    }

    #[inline]
    fn name(self) -> &'a str {
        let (Self::Bare(name)
        | Self::Port(name, _)
        | Self::Spelled(name, _)
        | Self::Control(name)
        | Self::Colocation(name)) = self;
        name
    }

    /// The edge from `source`, for now without the port of a spelled reference.
    #[inline]
    fn edge(self, source: NodeId, user: NodeId) -> Edge {
        let link = match self {
            Self::Bare(_) | Self::Spelled(..) => Link::Data(source.output(0)),
            Self::Port(_, port) => Link::Data(source.output(port)),
            Self::Control(_) => Link::Control(source),
            Self::Colocation(_) => Link::Colocation(source),
        };
        let (has_explicit_port, none) = (matches!(self, Self::Port(..)), EdgeId::NONE);
        Edge { link, user, previous_use: none, next_use: none, has_explicit_port, is_linked: false }
    }
}

/// What the first reading of one thread's nodes leaves for the rest.
struct Share {
    first_id: u32,
    /// For each node, its name's hash and how many of its bytes hold references.
    notes: Vec<(u32, u32)>,
    edge_count: usize,
}

impl Body {
    /// Appends the nodes stored at `records`, which are whole `NodeDef` fields, and links them.
    pub(super) fn read_nodes(&mut self, records: &[Span]) -> Result<()> {
        let shares = self.read_heads(records)?;
        for share in &shares {
            for (&(hash, _), id) in share.notes.iter().zip(share.first_id..) {
                self.by_name.insert(NodeId(id), hash, &self.texts, &self.nodes);
            }
        }
        let (source, mut edges) = (self.texts.source.clone(), std::mem::take(&mut self.edges));
        let (first, count) = (edges.len(), shares.iter().map(|share| share.edge_count).sum::<usize>());
        edges.reserve(count + count / 16);
        let open = parallel::extend(
            &mut edges,
            shares.iter().map(|share| (share.edge_count, share)),
            |share, edges| self.read_edges(&source, share, edges),
        )?;
        for (position, reference) in open.into_iter().flatten() {
            edges[position] = self.resolve(reference, edges[position].user);
        }
        self.edges = edges;
        (first as u32..self.edges.len() as u32).for_each(|edge| self.place_last(EdgeId(edge)));
        Ok(())
    }

    /// Returns the references that need [`Self::resolve`], each with the position of its edge.
    fn read_edges<'s>(
        &self,
        source: &'s Source,
        share: &Share,
        edges: &mut Slots<Edge>,
    ) -> Result<Vec<(usize, Reference<'s>)>> {
        // Most inputs come shortly before their user, and this small table stays in the cache.
        let mut recent = vec![(0, NodeId(u32::MAX)); share.notes.len().next_power_of_two().min(RECENT_NAMES)];
        let (mask, has_duplicates, mut open) = (recent.len() - 1, self.by_name.has_duplicates(), Vec::new());
        for (&(hash, extent), user) in share.notes.iter().zip((share.first_id..).map(NodeId)) {
            self.prefetch_record(user.index() + LOOK_AHEAD);
            let fields = &self.head(user).record.stored_fields(source)[..extent as usize];
            each_reference(fields, self.interface.is_some(), |reference| {
                let (name, hash) = (reference.name(), self.texts.hash(reference.name()) as u32);
                let found = match recent[hash as usize & mask] {
                    (kept, id) if kept == hash && id < user && self.name(id) == name => Some(id),
                    _ => self.find_entry(name),
                };
                if found.is_none() || matches!(reference, Reference::Spelled(..)) {
                    open.push((edges.position(), reference));
                }
                edges.push(reference.edge(found.unwrap_or(user), user));
            })?;
            if !has_duplicates {
                recent[hash as usize & mask] = (hash, user);
            }
        }
        Ok(open)
    }

    fn read_heads(&mut self, records: &[Span]) -> Result<Vec<Share>> {
        // Spare room, so that the first edits need not move the arena.
        self.reserve(records.len() + records.len() / 16);
        self.op_count += records.len();
        let (first, size) = (self.nodes.len(), parallel::share_size(records.len(), FEWEST_NODES_PER_THREAD));
        let symbols = Mutex::new(std::mem::take(&mut self.symbols));
        let shares = parallel::extend(
            &mut self.nodes,
            records.chunks(size).map(|part| (part.len(), part)),
            |records, nodes| {
                let share = Share {
                    first_id: nodes.position() as u32,
                    notes: Vec::with_capacity(records.len()),
                    edge_count: 0,
                };
                let mut reader =
                    Reader { texts: &self.texts, symbols: &symbols, seen_symbols: HashMap::new(), share };
                for (index, &record) in records.iter().enumerate() {
                    records
                        .get(index + LOOK_AHEAD)
                        .into_iter()
                        .for_each(|&ahead| prefetch(self.texts.source.get(ahead)));
                    let position = nodes.position();
                    let place = || format!("node {} at byte {}", position - first + 1, record.start);
                    let head = reader.read(record).map_err(|error| error.within(place()))?;
                    nodes.push(Node { rank: position as u32, ..head.into() });
                }
                Ok(reader.share)
            },
        );
        self.symbols = symbols.into_inner().unwrap_or_else(PoisonError::into_inner);
        shares
    }

    /// Links a function's `ret` or `control_ret` entry.
    pub(super) fn read_return(&mut self, user: NodeId, text: &str) {
        let is_data = self.role(user) == Role::Return;
        let edge =
            self.resolve(if is_data { Reference::data(text, true) } else { Reference::Control(text) }, user);
        self.edges.push(edge);
        self.place_last(EdgeId(self.edges.len() as u32 - 1));
    }

    /// The slow way, which can add a stand-in for a missing name and a symbol for a port.
    fn resolve(&mut self, reference: Reference, user: NodeId) -> Edge {
        let name = reference.name();
        let source =
            self.find_entry(name).unwrap_or_else(|| self.push_entry(Role::Missing, name, Attrs::default()));
        let mut edge = reference.edge(source, user);
        if let Reference::Spelled(_, port) = reference {
            edge.link = Link::Data(self.output_spelled(source, port));
            edge.has_explicit_port = !port.is_empty() && self.role(source) == Role::Argument;
        }
        edge
    }
}

/// Visits a node's data inputs, then its control inputs, then its colocation entries.
#[inline]
fn each_reference<'a>(
    fields: &'a [u8],
    in_function: bool,
    mut visit: impl FnMut(Reference<'a>),
) -> Result<()> {
    let (mut has_controls, mut class) = (false, None);
    for field in wire::valid_fields(fields) {
        match (field.delimited(), field.bytes) {
            (Some(field::INPUT), [b'^', ..]) => has_controls = true,
            (Some(field::INPUT), _) => visit(Reference::data(field.text()?, in_function)),
            _ if has_key(&field, CLASS) => class = Some(entry(field.bytes).1),
            _ => {}
        }
    }
    if has_controls {
        for name in wire::repeated(fields, field::INPUT).filter_map(|input| input.strip_prefix(b"^")) {
            visit(Reference::Control(wire::text(name)?));
        }
    }
    class.into_iter().flat_map(groups).for_each(|name| visit(Reference::Colocation(name)));
    Ok(())
}

#[inline]
fn groups(class: &[u8]) -> impl Iterator<Item = &str> {
    Attr::local(class).strings().filter_map(location)
}

struct Reader<'a> {
    texts: &'a Texts,
    symbols: &'a Mutex<Symbols>,
    seen_symbols: HashMap<&'a [u8], Symbol>,
    share: Share,
}

impl<'a> Reader<'a> {
    #[inline]
    fn read(&mut self, record: Span) -> Result<Head> {
        let source = &*self.texts.source;
        let mut head = Head { record: Record::Stored(record), ..Head::default() };
        let (mut name, mut has_controls, mut class, mut end, mut extent) = ("", false, None, 0, 0);
        for field in wire::fields(head.record.stored_fields(source)) {
            let field = field?;
            end += field.raw.len() as u32;
            match field.delimited() {
                Some(field::NAME) => name = field.text()?,
                Some(field::OP) => head.op = self.intern(field)?,
                Some(field::DEVICE) => head.device = self.intern(field)?,
                Some(field::INPUT) => {
                    let is_control = field.bytes.first() == Some(&b'^');
                    head.is_misordered |= has_controls && !is_control;
                    (has_controls, extent) = (has_controls || is_control, end);
                    self.share.edge_count += 1;
                }
                Some(field::ATTR) => {
                    check_attr(field.bytes)?;
                    if has_key(&field, CLASS) {
                        (class, extent) = (Some(entry(field.bytes).1), end);
                    }
                }
                _ => {}
            }
        }
        head.name = Name::in_source(source, name);
        self.share.edge_count += class.map_or(0, |class| groups(class).count());
        self.share.notes.push((self.texts.hash(name) as u32, extent));
        Ok(head)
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

/// Checks an attribute's entry, but not the value in it.
#[inline]
fn check_attr(pair: &[u8]) -> Result<()> {
    // Nearly all are a short key and then a short value.
    if let [0x0a, key_len @ ..0x80, rest @ ..] = pair
        && let Some((key, [0x12, len @ ..0x80, value @ ..])) = rest.split_at_checked(usize::from(*key_len))
        && value.len() == usize::from(*len)
        && key.is_ascii()
    {
        return Ok(());
    }
    wire::fields(pair).try_for_each(|field| field.map(drop))?;
    if str::from_utf8(entry(pair).0).is_err() {
        bail!(Format, "an attribute's name is not valid UTF-8");
    }
    Ok(())
}
