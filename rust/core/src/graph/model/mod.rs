//! What a MetaGraph, a checkpoint and a model's folder add to a graph.
//!
//! Whatever names a top-level node is an entry of the top-level body with one edge to it, so edits
//! keep it right and names are spelled again on writing.

mod drift;
mod export;
mod extract;
mod init_drift;
mod links;
mod memo;
mod meta_graph;
mod objects;
mod rebuild;
mod records;
mod restore_ops;
mod saver;
mod schema;
mod signatures;
mod variables;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

pub use export::ExportOptions;
pub use meta_graph::{Asset, tags_of};
pub use objects::{Capture, CaptureKind, SignatureFunction};
pub use signatures::{SignatureDef, SignatureTensor, SignatureValue, ValueKind};
pub use variables::{Checkpoint, Patch, Slot, Stored};

use super::Graph;
use crate::{
    Result,
    io::{Source, Span},
};

/// The part of a graph that a `GraphDef` cannot hold. Transactions cover it.
#[derive(Clone, Debug, Default)]
pub(in crate::graph) struct Model {
    tags: Vec<String>,
    signatures: BTreeMap<String, signatures::Bound>,
    /// The MetaGraph's other fields.
    records: Vec<records::Record>,
    unknown_fields: Vec<u8>,
    /// The MetaGraph as it was read.
    origin: Option<(Arc<Source>, Span)>,
    /// Ids from this one on belong to entries that were added since.
    read_count: usize,
    is_edited: bool,
    /// What was already out of step with the object graph when the MetaGraph was read.
    drift: drift::Drift,
    folder: Option<Arc<Folder>>,

    /// A checkpoint that cannot be opened only matters once a value is asked for.
    checkpoint: Option<Result<Arc<dyn Checkpoint>>>,
    /// For each key, the values that were set since, oldest first.
    patches: BTreeMap<String, Vec<Patch>>,
    /// Digests of the indexes of the checkpoints that this graph has written.
    written: Vec<u64>,
    /// Worked out on first use, from the graph as it was read.
    links: OnceLock<Result<Arc<links::Links>>>,
}

/// The rest of the SavedModel that a graph was read from.
#[derive(Clone, Debug, Default)]
pub struct Folder {
    /// None for a SavedModel that was read from bytes.
    pub path: Option<PathBuf>,
    /// What it holds besides the SavedModel message, the fingerprint and the checkpoint.
    pub extras: Vec<OsString>,
    /// The fields of the SavedModel message before and after this MetaGraph.
    pub around: Option<(Arc<Source>, [Span; 2])>,
    /// Owns `path`, if that is only there for this graph.
    pub temporary: Option<Arc<tempfile::TempDir>>,
}

impl Graph {
    fn model_mut(&mut self) -> &mut Model {
        let model = Arc::make_mut(&mut self.model);
        model.is_edited = true;
        model
    }

    /// Whether there is anything that a `GraphDef` would not hold.
    pub fn is_model(&self) -> bool {
        let Model { tags, signatures, records, checkpoint, patches, .. } = &*self.model;
        checkpoint.is_some()
            || !(tags.is_empty() && signatures.is_empty() && records.is_empty() && patches.is_empty())
    }

    pub fn tags(&self) -> &[String] {
        &self.model.tags
    }

    pub fn set_tags(&mut self, tags: Vec<String>) {
        self.model_mut().tags = tags;
    }

    /// Present if the graph comes from a SavedModel.
    pub fn folder(&self) -> Option<&Folder> {
        self.model.folder.as_deref()
    }

    pub fn set_folder(&mut self, folder: Folder) {
        Arc::make_mut(&mut self.model).folder = Some(Arc::new(folder));
    }

    pub(crate) fn written_checkpoints(&mut self) -> &mut Vec<u64> {
        &mut Arc::make_mut(&mut self.model).written
    }

    /// Leaves a plain graph: no signatures, saver, collections, assets, object graph or values.
    pub fn drop_model(&mut self) {
        let model = std::mem::take(&mut self.model);
        let signatures = model.signatures.values().flat_map(signatures::Bound::entries);
        let entries: Vec<_> =
            model.records.iter().flat_map(records::Record::entries).chain(signatures).collect();
        self.main_mut().discard(&entries);
    }
}
