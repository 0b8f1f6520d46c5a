//! The strings of a body: node names with their index, and interned ops and devices.

use std::{
    collections::BTreeSet,
    hash::BuildHasher,
    sync::{Arc, OnceLock},
};

use hashbrown::{HashMap, HashTable, hash_table::Entry};

use smallvec::SmallVec;

use super::{Flow, NodeId, body::Node};
use crate::{
    io::{Source, Span},
    ops::{self, Signature},
};

/// Valid UTF-8 in the source or among the added names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Name(Span);

impl Name {
    /// Set in the length of an added name. Sources are under 2 GiB, so theirs never have it.
    const ADDED: u32 = 1 << 31;

    #[inline]
    pub fn in_source(source: &Source, text: &str) -> Self {
        assert!(source.bytes().as_ptr_range().contains(&text.as_ptr()) || text.is_empty());
        if text.is_empty() { Self::default() } else { Self(source.span(text.as_bytes())) }
    }

    #[inline]
    pub fn is_in_source(self) -> bool {
        self.0.len & Self::ADDED == 0
    }
}

/// Where the names' characters are.
#[derive(Clone, Debug, Default)]
pub(super) struct Texts {
    pub source: Arc<Source>,
    added: String,
    hasher: foldhash::fast::RandomState,
}

impl Texts {
    pub fn new(source: Arc<Source>) -> Self {
        Self { source, added: String::new(), hasher: Default::default() }
    }

    #[inline]
    pub fn get(&self, name: Name) -> &str {
        if name.is_in_source() {
            // SAFETY: such a name is made by `Name::in_source` from a `&str` inside this source,
            // which never changes; bodies only exchange these names when they share the source.
            unsafe { str::from_utf8_unchecked(self.source.get(name.0)) }
        } else {
            &self.added[Span { len: name.0.len & !Name::ADDED, ..name.0 }.range()]
        }
    }

    pub fn add(&mut self, text: &str) -> Name {
        let start = u32::try_from(self.added.len()).expect("a body's new names take under 4 GiB");
        self.added.push_str(text);
        Name(Span { start, len: text.len() as u32 | Name::ADDED })
    }

    #[inline]
    pub fn hash(&self, text: &str) -> u64 {
        self.hasher.hash_one(text.as_bytes())
    }
}

/// Finds nodes by name. Of nodes with equal names, as in a broken graph, the first is found.
#[derive(Clone, Debug, Default)]
pub(super) struct NameIndex {
    /// Part of the hash is kept, so that growing the table and most misses never read a name.
    table: HashTable<(NodeId, u32)>,
    shadowed: HashMap<Box<str>, BTreeSet<NodeId>>,
}

/// Spreads the kept bits over the whole word, as the table takes its tag from the top.
#[inline]
fn spread(kept: u32) -> u64 {
    u64::from(kept) << 32 | u64::from(kept)
}

impl NameIndex {
    pub const WARM_BATCH: usize = 64;

    pub fn reserve(&mut self, additional: usize) {
        self.table.reserve(additional, |&(_, kept)| spread(kept));
    }

    #[inline]
    pub fn find(&self, name: &str, texts: &Texts, nodes: &[Node]) -> Option<NodeId> {
        let hash = texts.hash(name) as u32;
        let same =
            |&(id, kept): &(NodeId, u32)| kept == hash && texts.get(nodes[id.index()].head.name) == name;
        self.table.find(spread(hash), same).map(|&(id, _)| id)
    }

    /// Brings the names' places in the table into the cache. A tight loop waits for many of them at
    /// once, where an edit of one name after another would wait for each.
    pub fn warm<'a>(&self, names: impl Iterator<Item = &'a str>, texts: &Texts) {
        let hashes: SmallVec<[u32; 2 * Self::WARM_BATCH]> =
            names.map(|name| texts.hash(name) as u32).collect();
        for hash in hashes {
            std::hint::black_box(self.table.find(spread(hash), |&(_, kept)| kept == hash));
        }
    }

    #[inline]
    pub fn insert(&mut self, id: NodeId, hash: u32, texts: &Texts, nodes: &[Node]) {
        let name = |id: NodeId| texts.get(nodes[id.index()].head.name);
        let same = |&(other, kept): &(NodeId, u32)| kept == hash && name(other) == name(id);
        match self.table.entry(spread(hash), same, |&(_, kept)| spread(kept)) {
            Entry::Vacant(vacant) => drop(vacant.insert((id, hash))),
            Entry::Occupied(mut occupied) => {
                let found = &mut occupied.get_mut().0;
                self.shadowed.entry(name(id).into()).or_default().insert(id.max(*found));
                *found = id.min(*found);
            }
        }
    }

    pub fn remove(&mut self, id: NodeId, name: &str, texts: &Texts) {
        let found = self.table.find_entry(spread(texts.hash(name) as u32), |&(other, _)| other == id).ok();
        let Some(others) = self.shadowed.get_mut(name) else {
            found.map(|found| found.remove());
            return;
        };
        match (found, others.first()) {
            (Some(mut found), Some(&next)) => {
                found.get_mut().0 = next;
                others.remove(&next)
            }
            _ => others.remove(&id),
        };
        if others.is_empty() {
            self.shadowed.remove(name);
        }
    }

    /// For an index without namesakes.
    pub fn retain(&mut self, stays: impl Fn(NodeId) -> bool) {
        self.table.retain(|&mut (id, _)| stays(id));
    }

    /// All entries with this name, if there are several.
    pub fn namesakes(&self, name: &str, texts: &Texts, nodes: &[Node]) -> Vec<NodeId> {
        let others = self.shadowed.get(name).into_iter();
        others
            .flat_map(|others| self.find(name, texts, nodes).into_iter().chain(others.iter().copied()))
            .collect()
    }

    /// The nodes that an earlier one of the same name hides, in order.
    pub fn shadowed(&self) -> BTreeSet<NodeId> {
        self.shadowed.values().flatten().copied().collect()
    }

    pub fn has_duplicates(&self) -> bool {
        !self.shadowed.is_empty()
    }

    pub fn entry_count(&self) -> usize {
        self.table.len() + self.shadowed.values().map(BTreeSet::len).sum::<usize>()
    }
}

/// An interned op, device or port spelling. The default is the empty string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Symbol(pub u32);

#[derive(Clone, Debug)]
pub(super) struct Interned {
    pub text: Arc<str>,
    pub flow: Option<Flow>,
    builtin: OnceLock<Option<&'static Arc<Signature>>>,
}

impl Interned {
    #[inline]
    pub fn builtin(&self) -> Option<&'static Arc<Signature>> {
        *self.builtin.get_or_init(|| ops::builtin(&self.text))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Symbols {
    entries: Vec<Interned>,
    by_text: HashMap<Arc<str>, Symbol>,
    /// Whether an op that opens a v1 loop or branch was ever seen.
    pub has_control_flow: bool,
}

impl Default for Symbols {
    fn default() -> Self {
        let mut symbols = Self { entries: Vec::new(), by_text: HashMap::new(), has_control_flow: false };
        symbols.intern("");
        symbols
    }
}

impl Symbols {
    #[inline]
    pub fn get(&self, symbol: Symbol) -> &Interned {
        &self.entries[symbol.0 as usize]
    }

    pub fn find(&self, text: &str) -> Option<Symbol> {
        self.by_text.get(text).copied()
    }

    pub fn intern(&mut self, text: &str) -> Symbol {
        self.find(text).unwrap_or_else(|| {
            let (symbol, flow) = (Symbol(self.entries.len() as u32), Flow::of(text));
            self.has_control_flow |= matches!(flow, Some(Flow::Switch | Flow::Enter));
            let text: Arc<str> = text.into();
            self.entries.push(Interned { text: text.clone(), flow, builtin: OnceLock::new() });
            self.by_text.insert(text, symbol);
            symbol
        })
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Symbol, &Interned)> {
        self.entries.iter().enumerate().map(|(index, entry)| (Symbol(index as u32), entry))
    }
}

/// TensorFlow's rule for the names of imported nodes.
pub fn is_legal_name(name: &str) -> bool {
    let opens = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'.';
    let follows = |byte: u8| opens(byte) | matches!(byte, b'_' | b'-' | b'/');
    // `>` separates the namespaces of custom ops, which their nodes are named after.
    name.split('>').all(|part| part.bytes().next().is_some_and(opens) && part.bytes().all(follows))
}
