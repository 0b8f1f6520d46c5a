//! Opening whatever holds a graph: a GraphDef, a MetaGraph, a SavedModel or a checkpoint.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;

use super::{
    Message,
    bundle::{self, Bundle},
    graph_def,
    layout::{self, META_GRAPH},
    read::{read_bytes, read_file},
};
use crate::{
    Error, Result, bail,
    graph::{Checkpoint, Folder, Graph, tags_of},
    io::{Source, Span, wire},
};

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// Picks one of a SavedModel's MetaGraphs.
    pub tags: Option<Vec<String>>,
    /// Large constants stay in the file until they are read or saved.
    pub lazy: bool,
    /// Where the variables' values are, if not beside the graph.
    pub checkpoint: Option<PathBuf>,
}

pub fn load(path: &Path, options: &LoadOptions) -> Result<Graph> {
    let folder = if path.is_dir() { layout::find_saved_model(path)? } else { None };
    let is_plain_file = path.is_file() && !bundle::is_named_like_part(path);
    let mut graph = match folder {
        Some(file) => load_file(&file, options)?,
        None if is_plain_file => load_file(path, options)?,
        None => match bundle::locate(path)? {
            Some(prefix) => load_checkpoint(&prefix, options)?,
            None if path.is_dir() => {
                bail!(Format, "{}: the folder holds no SavedModel and no checkpoint", path.display())
            }
            None => load_file(path, options)?,
        },
    };
    options.checkpoint.iter().try_for_each(|path| attach_checkpoint(&mut graph, path))?;
    Ok(graph)
}

pub fn load_bytes(bytes: Bytes, options: &LoadOptions) -> Result<Graph> {
    let (source, message) = read_bytes(bytes)?;
    let mut graph = decode(&source, message, options)?;
    options.checkpoint.iter().try_for_each(|path| attach_checkpoint(&mut graph, path))?;
    Ok(graph)
}

/// Has the graph take its values from a checkpoint: a prefix, one of its files, or a folder.
pub fn attach_checkpoint(graph: &mut Graph, path: &Path) -> Result<()> {
    let in_model = layout::variables_prefix(path);
    let prefix = match bundle::locate(path)? {
        Some(prefix) => prefix,
        None if bundle::locate_prefix(&in_model)?.is_some() => in_model,
        None if path.extension().is_some_and(|extension| extension == "meta") => path.with_extension(""),
        None => path.to_owned(),
    };
    graph.set_checkpoint(Ok(open(&prefix)?))
}

fn open(prefix: &Path) -> Result<Arc<dyn Checkpoint>> {
    Ok(Arc::new(Bundle::open(prefix)?))
}

fn load_file(path: &Path, options: &LoadOptions) -> Result<Graph> {
    layout::refuse_chunked(path)?;
    let (source, message) = read_file(path, options.lazy)?;
    let mut graph = decode(&source, message, options).map_err(|error| error.within(path.display()))?;
    let prefix = match graph.folder().cloned() {
        // A SavedModel under another name has no claim to the files around it.
        Some(folder) if layout::is_model_file(path) => {
            let root = std::path::absolute(path)?.with_file_name("");
            let extras = layout::extras(&root).map_err(|cause| Error::io(&root, cause))?;
            graph.set_folder(Folder { path: Some(root.clone()), extras, ..folder });
            layout::variables_prefix(&root)
        }
        None if message == Message::MetaGraph => path.with_extension(""),
        _ => return Ok(graph),
    };
    if let Some(found) = bundle::locate_prefix(&prefix).transpose() {
        graph.set_checkpoint(found.and_then(|prefix| open(&prefix)))?;
    }
    Ok(graph)
}

/// The graph that was saved beside the checkpoint, or else an empty one.
fn load_checkpoint(prefix: &Path, options: &LoadOptions) -> Result<Graph> {
    let checkpoint = open(prefix)?;
    let beside = [bundle::with_suffix(prefix, ".meta"), prefix.with_file_name("graph.pbtxt")];
    let mut graph = match beside.iter().find(|path| fs::metadata(path).is_ok_and(|file| file.len() > 0)) {
        Some(path) => load_file(path, options)?,
        None => Graph::default(),
    };
    graph.set_checkpoint(Ok(checkpoint))?;
    Ok(graph)
}

fn decode(source: &Arc<Source>, message: Message, options: &LoadOptions) -> Result<Graph> {
    let (bytes, tags) = (source.bytes(), options.tags.as_deref());
    let meta_graph = |bytes| {
        Graph::decode_meta_graph(source, source.span(bytes)).map_err(|e| e.within("not a valid MetaGraph"))
    };
    match message {
        Message::GraphDef => graph_def::decode(source),
        Message::MetaGraph => meta_graph(bytes),
        Message::SavedModel => {
            let fields = wire::fields(bytes).collect::<Result<Vec<_>>>();
            let mut fields = fields.map_err(|error| error.within("not a valid SavedModel"))?;
            fields.retain(|field| field.delimited() == Some(META_GRAPH));
            let chosen = fields[choose(&fields.iter().map(|f| tags_of(f.bytes)).collect::<Vec<_>>(), tags)?];
            let (mut graph, own) = (meta_graph(chosen.bytes)?, source.span(chosen.raw).range());
            let around: [Span; 2] = [&bytes[..own.start], &bytes[own.end..]].map(|part| source.span(part));
            graph.set_folder(Folder { around: Some((source.clone(), around)), ..Folder::default() });
            graph.assets()?;
            Ok(graph)
        }
    }
}

/// The position of the MetaGraph with just these tags, or of the only one.
fn choose(offered: &[Vec<String>], wanted: Option<&[String]>) -> Result<usize> {
    let spell = |tags: &[String]| format!("'{}'", tags.join(","));
    let options = offered.iter().map(|tags| spell(tags)).collect::<Vec<_>>().join(", ");
    match (wanted, offered.len()) {
        (_, 0) => bail!(Format, "the SavedModel holds no MetaGraph"),
        (None, 1) => Ok(0),
        (None, count) => {
            bail!(Invalid, "the SavedModel holds {count} MetaGraphs; choose one by its tags: {options}")
        }
        (Some(wanted), _) => {
            let is_wanted = |tags: &Vec<String>| same_tags(tags, wanted);
            let missing = || {
                crate::error!(NotFound, "no MetaGraph has the tags {}; there are {options}", spell(wanted))
            };
            offered.iter().position(is_wanted).ok_or_else(missing)
        }
    }
}

pub(super) fn same_tags(a: &[String], b: &[String]) -> bool {
    BTreeSet::from_iter(a) == BTreeSet::from_iter(b)
}
