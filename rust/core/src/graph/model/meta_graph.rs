//! `MetaGraphDef`, and the init op, assets and collections in it.

use std::{
    borrow::Cow,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use super::{
    SignatureDef,
    schema::{ASSETS_COLLECTION, field},
    signatures::pair,
};
use crate::{
    Error, Result, bail,
    graph::{Graph, NodeId, Output},
    io::{Rope, Source, Span, wire},
};

// Field numbers of `MetaInfoDef`.
const OP_LIST: u32 = 2;
const TAGS: u32 = 4;

// Field numbers of `CollectionDef`.
pub(super) const NODE_LIST: u32 = 1;
pub(super) const BYTES_LIST: u32 = 2;

pub(super) const INIT_SIGNATURE: &str = "__saved_model_init_op";
/// These entries among the signatures only name an op.
pub(super) const OP_SIGNATURES: [&str; 2] = [INIT_SIGNATURE, "__saved_model_train_op"];
pub(super) const MAIN_OP: &str = "saved_model_main_op";
pub(super) const TABLE_INITIALIZERS: &str = "table_initializer";

/// A file that the loader feeds the path of to `tensor` while it restores and initialises.
#[derive(Clone, Debug)]
pub struct Asset {
    pub tensor: Output,
    /// Relative to the model's `assets` folder.
    pub name: String,
    /// None unless the graph was read from a folder.
    pub path: Option<PathBuf>,
}

/// The tags of an encoded MetaGraph.
pub fn tags_of(meta_graph: &[u8]) -> Vec<String> {
    let tags = wire::repeated(meta_graph, field::META_INFO).flat_map(|info| wire::repeated(info, TAGS));
    tags.map(|tag| String::from_utf8_lossy(tag).into_owned()).collect()
}

impl Graph {
    /// Indexes the `MetaGraphDef` at `span`.
    pub fn decode_meta_graph(source: &Arc<Source>, span: Span) -> Result<Self> {
        let bytes = source.get(span);
        let fields = wire::fields(bytes).collect::<Result<Vec<_>>>()?;
        let mut graph = Self::decode(source, source.span(wire::singular(bytes, field::GRAPH)))?;
        graph.main.catalog.declare(wire::singular(wire::singular(bytes, field::META_INFO), OP_LIST));
        for field in fields {
            let key = || wire::text(wire::singular(field.bytes, 1));
            match field.delimited() {
                Some(field::GRAPH) => {}
                Some(field::SIGNATURE) if !OP_SIGNATURES.contains(&key()?) => {
                    graph.bind_signature(key()?, SignatureDef::decode(wire::singular(field.bytes, 2))?)?;
                }
                Some(number) => graph.push_record(number, source.share(field.bytes)),
                None => graph.model_mut().unknown_fields.extend_from_slice(field.raw),
            }
        }
        graph.model_mut().read_count = graph.main.id_limit();
        let model = graph.model_mut();
        (model.tags, model.origin, model.is_edited) = (tags_of(bytes), Some((source.clone(), span)), false);
        graph.main.is_edited = false;
        Ok(graph)
    }

    /// Plans the `MetaGraphDef`, whatever its size. Call [`Self::finish_edits`] first.
    pub fn encode_meta_graph(&self) -> Result<Rope<'_>> {
        let mut out = Rope::default();
        if let Some((source, span)) = self.model.origin.as_ref().filter(|_| self.is_as_read()) {
            source.emit(source.get(*span), &mut out);
            return Ok(out);
        }
        let info = self.records(field::META_INFO).flat_map(|record| record.spell(self)).flatten();
        let mut info = wire::without(&info.collect::<Vec<_>>(), &[TAGS]);
        self.tags().iter().for_each(|tag| wire::put_bytes(&mut info, TAGS, tag.as_bytes()));
        wire::put_bytes(out.tail(), field::META_INFO, &info);
        out.message(field::GRAPH, self.encode()?);
        for record in self.model.records.iter().filter(|record| record.number != field::META_INFO) {
            match record.spell(self) {
                Some(bytes) => out.message(record.number, bytes.into()),
                None if record.number == field::OBJECT_GRAPH => return Err(super::objects::lost_part()),
                None => {}
            }
        }
        for name in self.signature_names() {
            wire::put_bytes(out.tail(), field::SIGNATURE, &pair(name, &self.signature_def(name)?.encode()));
        }
        out.borrow(&self.model.unknown_fields);
        Ok(out)
    }

    pub(super) fn is_as_read(&self) -> bool {
        !self.model.is_edited && !self.is_edited()
    }

    /// The graph before any edit, with the same node ids; or itself, if it is from no MetaGraph.
    pub(super) fn as_read(&self) -> Result<Cow<'_, Graph>> {
        let Some((source, span)) = self.model.origin.as_ref().filter(|_| !self.is_as_read()) else {
            return Ok(Cow::Borrowed(self));
        };
        let mut graph = Self::decode_meta_graph(source, *span)?;
        Arc::make_mut(&mut graph.model).checkpoint.clone_from(&self.model.checkpoint);
        Ok(Cow::Owned(graph))
    }

    /// The ops that set up tables and the like once the variables are restored: the model's init
    /// op under any of its three names, or else the collection of table initializers.
    pub fn init_ops(&self) -> Vec<NodeId> {
        self.loader_init_op().map_or_else(|| self.collection_nodes(TABLE_INITIALIZERS), |op| vec![op])
    }

    /// The op that TensorFlow's loaders run.
    pub(super) fn loader_init_op(&self) -> Option<NodeId> {
        let from_signature = self.keyed_record(field::SIGNATURE, INIT_SIGNATURE).and_then(|signature| {
            let info = wire::singular(wire::singular(&signature, 2), 2);
            self.named_node(wire::singular(info, 1))
        });
        let from_collection = |key| self.collection_nodes(key).first().copied();
        from_signature.or_else(|| from_collection(MAIN_OP)).or_else(|| from_collection("legacy_init_op"))
    }

    /// The saver's filename tensor and restore op.
    pub(super) fn saver(&self) -> Option<(Output, NodeId)> {
        let saver = self.records(field::SAVER).next_back()?.spell(self)?;
        Some((self.named_tensor(wire::singular(&saver, 1))?, self.named_node(wire::singular(&saver, 3))?))
    }

    /// Refuses a name that leads out of the assets folder.
    pub fn assets(&self) -> Result<Vec<Asset>> {
        let mut assets = Vec::new();
        for def in self.asset_defs() {
            let name = wire::text(wire::singular(&def, 2))?.to_owned();
            let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            if !Path::new(&name.replace('\\', "/")).components().all(is_plain) {
                bail!(Format, "the asset '{name}' is outside the model's assets folder");
            }
            let path =
                self.folder().and_then(|folder| Some(folder.path.as_ref()?.join("assets").join(&name)));
            assets.extend(self.asset_tensor(&def).map(|tensor| Asset { tensor, name, path }));
        }
        Ok(assets)
    }

    /// The `AssetFileDef`s. As in TensorFlow, the collection only counts when there are no others.
    pub(super) fn asset_defs(&self) -> Vec<Vec<u8>> {
        let defs: Vec<_> = self.records(field::ASSET).filter_map(|record| record.spell(self)).collect();
        if !defs.is_empty() {
            return defs;
        }
        let collection = self.keyed_record(field::COLLECTION, ASSETS_COLLECTION).unwrap_or_default();
        wire::repeated(wire::singular(&collection, 5), 1).map(|any| wire::singular(any, 2).to_vec()).collect()
    }

    pub(super) fn asset_tensor(&self, def: &[u8]) -> Option<Output> {
        self.named_tensor(wire::singular(wire::singular(def, 1), 1))
    }

    /// Sorted.
    pub fn collection_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.records(field::COLLECTION).map(|r| r.key().into_owned()).collect();
        names.sort_unstable();
        names
    }

    /// The pins through which a collection names its nodes.
    pub(crate) fn collection_entries(&self, key: &str) -> impl Iterator<Item = NodeId> {
        self.records(field::COLLECTION).filter(move |r| r.key() == key).flat_map(|r| r.entries())
    }

    /// The nodes that a collection names, in order, each once.
    pub fn collection_nodes(&self, key: &str) -> Vec<NodeId> {
        let mut seen = crate::graph::NodeSet::default();
        let nodes =
            self.collection_entries(key).flat_map(|entry| self.main.links(entry)).map(|link| link.node());
        nodes.filter(|&id| seen.insert(id)).collect()
    }

    pub fn require_collection(&self, key: &str) -> Result<()> {
        if !self.records(field::COLLECTION).any(|record| record.key() == key) {
            return Err(Error::not_found("collection", key, self.collection_names().iter().map(|n| &**n)));
        }
        Ok(())
    }

    pub fn remove_collection(&mut self, key: &str) -> Result<()> {
        self.require_collection(key)?;
        self.remove_records(|record| record.number == field::COLLECTION && record.key() == key);
        Ok(())
    }

    /// Adds items to a collection, which it makes if need be. `list` is the field of `CollectionDef`.
    pub(super) fn extend_collection(&mut self, key: &str, list: u32, items: &[impl AsRef<[u8]>]) {
        let old = self.keyed_record(field::COLLECTION, key).unwrap_or_default();
        let (mut all, mut collection) = (wire::singular(&old, list).to_vec(), Vec::new());
        items.iter().for_each(|item| wire::put_bytes(&mut all, 1, item.as_ref()));
        wire::put_bytes(&mut collection, list, &all);
        self.remove_collection(key).ok();
        self.push_record(field::COLLECTION, pair(key, &collection).into());
    }

    /// The value of an entry in one of the MetaGraph's maps.
    fn keyed_record(&self, number: u32, key: &str) -> Option<Vec<u8>> {
        let entry = self.records(number).rfind(|record| record.key() == key)?.spell(self)?;
        Some(wire::singular(&entry, 2).to_vec())
    }

    pub(super) fn named_node(&self, name: &[u8]) -> Option<NodeId> {
        Some(self.main.find_link(str::from_utf8(name).ok()?, false)?.node())
    }

    pub(super) fn named_tensor(&self, name: &[u8]) -> Option<Output> {
        self.main.find_link(str::from_utf8(name).ok()?, true)?.data()
    }
}
