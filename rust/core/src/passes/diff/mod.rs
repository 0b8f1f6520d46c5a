//! What differs between two graphs.
//!
//! Functions and nodes are first paired, by name and then by content and position. Each pair is then
//! compared with names translated, so that a rename is one change and not one for every consumer.

mod content;
mod functions;
mod model;
mod nodes;
mod pairing;
pub(super) mod text;

pub use pairing::Pairing;

use crate::{
    Result,
    graph::{Graph, NodeId, NodeSet},
    io::parallel,
    tensor::Distance,
};

/// In the order in which a report lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Signature,
    FunctionRemoved,
    FunctionAdded,
    FunctionRenamed,
    Removed,
    Added,
    Renamed,
    Op,
    Rewired,
    Attribute,
    Device,
    Weights,
    Asset,
    /// A reference to a node from a collection, the saver or the like.
    Collection,
    /// An attribute that only records what shape inference found.
    Shapes,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Signature => "signature",
            Self::FunctionRemoved => "function_removed",
            Self::FunctionAdded => "function_added",
            Self::FunctionRenamed => "function_renamed",
            Self::Removed => "removed",
            Self::Added => "added",
            Self::Renamed => "renamed",
            Self::Op => "op",
            Self::Rewired => "rewired",
            Self::Attribute => "attribute",
            Self::Device => "device",
            Self::Weights => "weights",
            Self::Asset => "asset",
            Self::Collection => "collection",
            Self::Shapes => "shapes",
        }
    }
}

/// One difference. What both graphs have goes by its name in the second.
#[derive(Clone, Debug)]
pub struct Change {
    pub kind: Kind,
    pub function: Option<String>,
    pub node: Option<String>,
    /// The attribute, input or part of a signature.
    pub key: Option<String>,
    pub before: Option<String>,
    pub after: Option<String>,
    pub distance: Option<Distance>,
    /// The side and the entry: in the first body if it was removed, and otherwise in the second.
    pub entry: Option<(usize, NodeId)>,
}

/// There may be millions, and boxes keep gathering and sorting them cheap.
pub type Changes = Vec<Box<Change>>;

impl Change {
    fn new(kind: Kind, before: Option<String>, after: Option<String>) -> Self {
        Self { kind, function: None, node: None, key: None, before, after, distance: None, entry: None }
    }

    fn keyed(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }
}

/// Two graphs, with what corresponds in them and what differs.
pub struct Comparison<'g> {
    /// The top-level bodies, then the functions that may differ.
    pub bodies: Vec<(Pairing<'g>, Changes)>,
    /// Changes outside the bodies.
    others: Changes,
}

impl<'g> Comparison<'g> {
    /// Attributes in `ignored` are not compared. Call [`Graph::settle`] on both graphs first.
    pub fn new(a: &'g Graph, b: &'g Graph, ignored: &[String]) -> Result<Self> {
        const FEWEST_FUNCTIONS_PER_THREAD: usize = 64;
        let library = functions::Library::pair(a, b)?;
        let rules = nodes::Rules { ignored, functions: &library.new_names };
        let share = parallel::share_size(library.bodies.len(), FEWEST_FUNCTIONS_PER_THREAD);
        let changes = parallel::map(library.bodies.chunks(share), |bodies| {
            bodies.iter().map(|pairing| nodes::changes(pairing, &rules)).collect::<Vec<_>>()
        });
        let mut changes = changes.into_iter().flatten().collect::<Result<Vec<_>>>()?;
        let signatures = [a, b].map(|graph| graph.signature_entries().collect::<NodeSet>());
        for change in changes[0].iter_mut().filter(|change| change.kind == Kind::Signature) {
            if change.entry.is_some_and(|(side, id)| !signatures[side].contains(id)) {
                change.kind = Kind::Collection;
            }
        }
        changes[0].extend(model::changes([a, b], &library.bodies[0], &rules)?);
        let bodies = library.bodies.into_iter().zip(changes).collect();
        Ok(Self { bodies, others: library.changes })
    }

    /// By kind, and within a kind in the order of the graphs.
    pub fn into_changes(self) -> Changes {
        let mut changes = self.others;
        self.bodies.into_iter().for_each(|(_, of_body)| changes.extend(of_body));
        changes.sort_by_key(|change| change.kind);
        changes
    }
}
