//! A graph and all of its model as named files in memory, to send to another process.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use walkdir::WalkDir;

use super::{
    bundle::{self, Bundle},
    graph_def::{SAVE_AS_MODEL, require_size},
    layout,
    save::{copy_extras, write_values},
};
use crate::{
    Result, bail,
    graph::{Folder, Graph},
    io::{Rope, Source},
};

const META_GRAPH: &str = "graph.meta";
const MEMO: &str = "memo";
const CHECKPOINT: &str = "values";
const AROUND: [&str; 2] = ["before", "after"];
const EXTRAS: &str = "extras";

pub type Parcel = Vec<(PathBuf, Bytes)>;

/// The graph as it stands: nothing is added or refused, as it would be on saving.
pub fn pack(graph: &mut Graph) -> Result<Parcel> {
    graph.finish_edits()?;
    let (folder, meta_graph) = (tempfile::tempdir()?, graph.encode_meta_graph()?);
    require_size(graph, &meta_graph, SAVE_AS_MODEL)?;
    let mut parcel =
        vec![(META_GRAPH.into(), meta_graph.to_vec()?.into()), (MEMO.into(), graph.memo()?.into())];
    if let Some((source, spans)) = graph.folder().and_then(|folder| folder.around.as_ref()) {
        for (name, span) in AROUND.into_iter().zip(spans) {
            let mut rope = Rope::default();
            source.emit(source.get(*span), &mut rope);
            parcel.push((name.into(), rope.to_vec()?.into()));
        }
    }
    write_values(graph, None, &folder.path().join(CHECKPOINT))?;
    if graph.folder().is_some_and(|folder| folder.path.is_some()) {
        copy_extras(graph, &folder.path().join(EXTRAS), &[])?;
    }
    for entry in WalkDir::new(folder.path()).sort_by_file_name() {
        let path = entry.map_err(io::Error::from)?.into_path();
        if let (true, Ok(name)) = (path.is_file(), path.strip_prefix(folder.path())) {
            parcel.push((name.to_owned(), fs::read(&path)?.into()));
        }
    }
    Ok(parcel)
}

/// Assets and extra files go to a temporary folder that lasts as long as the graph and its copies.
pub fn unpack(mut parcel: Parcel) -> Result<Graph> {
    let mut take =
        |name: &str| Some(parcel.swap_remove(parcel.iter().position(|file| file.0 == Path::new(name))?).1);
    let (Some(meta_graph), Some(memo), around) = (take(META_GRAPH), take(MEMO), AROUND.map(&mut take)) else {
        bail!(Format, "this is not a packed graph");
    };
    let source = Arc::new(Source::new(meta_graph)?);
    let mut graph = Graph::decode_meta_graph(&source, source.span(source.bytes()))?;

    let temporary = tempfile::Builder::new().prefix("tfedit-").tempdir()?;
    for (name, contents) in &parcel {
        let path = temporary.path().join(name);
        fs::create_dir_all(path.with_file_name(""))?;
        io::Write::write_all(&mut File::create_new(path)?, contents)?;
    }
    // The bundle keeps its shards open, so they need no names.
    if let Some(prefix) = bundle::locate_prefix(&temporary.path().join(CHECKPOINT))? {
        graph.set_checkpoint(Ok(Arc::new(Bundle::open(&prefix)?)))?;
    }
    graph.recall(&memo)?;

    let mut folder = Folder::default();
    if let [Some(before), Some(after)] = around {
        let source = Arc::new(Source::new([&before[..], &after].concat())?);
        let spans = <[_; 2]>::from(source.bytes().split_at(before.len())).map(|part| source.span(part));
        folder.around = Some((source, spans));
    }
    let extras = temporary.path().join(EXTRAS);
    if extras.exists() {
        (folder.extras, folder.path) = (layout::names_in(&extras)?, Some(extras));
        folder.temporary = Some(Arc::new(temporary));
    }
    if folder.around.is_some() || folder.path.is_some() {
        graph.set_folder(folder);
    }
    Ok(graph)
}
