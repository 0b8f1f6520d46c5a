//! Saving a SavedModel, a MetaGraph or a checkpoint.

use std::{
    any::Any,
    collections::HashSet,
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use walkdir::WalkDir;

use super::{
    bundle::{self, Bundle, BundleWriter},
    graph_def::{SAVE_AS_MODEL, require_size},
    layout::{self, BINARY_FILE, META_GRAPH, VARIABLES},
    load::same_tags,
};
use crate::{
    Error, Result, bail,
    graph::{ExportOptions, Graph, tags_of},
    io::{Rope, staging_folder, sync_files, wire, write_file, write_folder},
};

const SCHEMA_VERSION: (u32, u64) = (1, 1);

/// Writes a SavedModel. The folder is replaced as a whole or not at all, and only if it is a model.
pub fn save_model(graph: &mut Graph, path: &Path, options: ExportOptions) -> Result<()> {
    require_replaceable(path)?;
    graph.as_saved_model(options, |graph| {
        let (mut message, around) =
            (Rope::default(), graph.folder().and_then(|folder| folder.around.as_ref()));
        let others = around.iter().flat_map(|(source, spans)| spans.map(|span| source.get(span)));
        let mut others = others.flat_map(|fields| wire::repeated(fields, META_GRAPH)).map(tags_of);
        if others.any(|tags| same_tags(&tags, graph.tags())) {
            bail!(Invalid, "another MetaGraph of the model has the tags '{}'", graph.tags().join(","));
        }
        match around {
            Some((source, [before, _])) => source.emit(source.get(*before), &mut message),
            None => wire::put_integer(message.tail(), SCHEMA_VERSION.0, SCHEMA_VERSION.1),
        }
        message.message(META_GRAPH, graph.encode_meta_graph()?);
        around.iter().for_each(|(source, [_, after])| source.emit(source.get(*after), &mut message));
        require_size(
            graph,
            &message,
            "only top-level constants outside v1 loops can move to the checkpoint",
        )?;
        write_folder(path, |folder| {
            fs::create_dir(folder.join(VARIABLES))?;
            write_values(graph, graph.needed_keys()?, &layout::variables_prefix(folder))?;
            copy_extras(graph, folder, &[path, folder.parent().unwrap_or(folder)])?;
            message.write_to(&mut File::create_new(folder.join(BINARY_FILE))?)
        })
    })
}

/// Writes a MetaGraph. With `prefix`, the values go to a checkpoint there.
pub fn save_meta_graph(graph: &mut Graph, path: &Path, prefix: Option<&Path>) -> Result<()> {
    graph.as_meta_graph(|graph| {
        let message = graph.encode_meta_graph()?;
        require_size(graph, &message, SAVE_AS_MODEL)?;
        write_file(path, |file| {
            message.write_to(file)?;
            // A checkpoint that could not be opened has given nothing that would be lost.
            let prefix = prefix.filter(|_| graph.checkpoint().is_ok());
            prefix.map_or(Ok(()), |prefix| replace_checkpoint(graph, graph.needed_keys()?, prefix))
        })
    })
}

/// Writes all the values as a checkpoint.
pub fn save_checkpoint(graph: &Graph, prefix: &Path) -> Result<()> {
    if graph.checkpoint_keys()?.is_empty() {
        bail!(Invalid, "the graph has no values to save as a checkpoint");
    }
    let written = replace_checkpoint(graph, None, prefix);
    written.map_err(|error| error.within(format_args!("cannot write {}", prefix.display())))
}

fn replace_checkpoint(graph: &Graph, keys: Option<Vec<&str>>, prefix: &Path) -> Result<()> {
    let index = bundle::with_suffix(prefix, ".index");
    if graph.patches().is_empty() && bundle_of(graph)?.is_some_and(|bundle| bundle.is_at(prefix)) {
        return Ok(());
    }
    let (staging, name) = (staging_folder(&index)?, Path::new(index.file_name().unwrap_or_default()));
    write_values(graph, keys, &staging.path().join(name.file_stem().unwrap_or_default()))?;
    if index.exists() {
        sync_files(staging.path())?;
    }
    // The index sorts after the shards, so it appears last.
    for name in layout::names_in(staging.path())? {
        fs::rename(staging.path().join(&name), index.with_file_name(&name))?;
    }
    Ok(())
}

fn bundle_of(graph: &Graph) -> Result<Option<&Bundle>> {
    Ok(graph.checkpoint()?.and_then(|checkpoint| (&**checkpoint as &dyn Any).downcast_ref()))
}

/// Writes the values of `keys`, or all, at a prefix that is not in use. Writes nothing for none.
pub(super) fn write_values(graph: &Graph, keys: Option<Vec<&str>>, prefix: &Path) -> Result<()> {
    let (bundle, all) = (bundle_of(graph)?, graph.checkpoint_keys()?);
    let kept: HashSet<_> = keys.unwrap_or_else(|| all.clone()).into_iter().collect();
    match bundle {
        Some(bundle) if graph.patches().is_empty() && kept.len() == all.len() => {
            return bundle.copy_to(prefix);
        }
        _ if kept.is_empty() => return Ok(()),
        _ => {}
    }
    let mut writer = bundle.map_or_else(BundleWriter::new, BundleWriter::from_bundle);
    for (key, patches) in graph.patches() {
        patches.iter().try_for_each(|(slice, value)| writer.insert_slice(key, slice, value.clone()))?;
    }
    all.iter().filter(|key| !kept.contains(*key)).for_each(|key| drop(writer.remove(key)));
    writer.write(prefix)
}

/// Copies the assets and other files of the graph's model, but nothing in the folders `skipped`.
pub(super) fn copy_extras(graph: &Graph, target: &Path, skipped: &[&Path]) -> Result<()> {
    let Some((root, extras)) =
        graph.folder().and_then(|folder| Some((folder.path.as_ref()?, &folder.extras)))
    else {
        if let Some(asset) = graph.assets()?.first() {
            bail!(Invalid, "the asset '{}' is not at hand; load the model from its folder", asset.name);
        }
        return Ok(());
    };
    let skipped: Vec<_> = skipped.iter().filter_map(|path| fs::canonicalize(path).ok()).collect();
    let is_wanted = |entry: &walkdir::DirEntry| {
        !entry.file_type().is_dir()
            || fs::canonicalize(entry.path()).is_ok_and(|path| !skipped.contains(&path))
    };
    for extra in extras {
        for entry in WalkDir::new(root.join(extra)).follow_links(true).into_iter().filter_entry(is_wanted) {
            let entry = entry.map_err(|cause| Error::io(&root.join(extra), cause.into()))?;
            let copy = || {
                let to = target.join(entry.path().strip_prefix(root).map_err(io::Error::other)?);
                if entry.file_type().is_dir() {
                    fs::create_dir_all(to)?;
                } else if entry.file_type().is_file() {
                    fs::create_dir_all(to.with_file_name(""))?;
                    io::copy(&mut File::open(entry.path())?, &mut File::create(to)?)?;
                }
                Ok(())
            };
            copy().map_err(|cause| Error::io(entry.path(), cause))?;
        }
    }
    Ok(())
}

fn require_replaceable(path: &Path) -> Result<()> {
    // Frozen GraphDefs are often given the model's file name; only they open with a node.
    let is_graph_def = |file: &Path| {
        let mut first = [0];
        file.ends_with(BINARY_FILE)
            && File::open(file).and_then(|mut f| f.read_exact(&mut first)).is_ok()
            && first == [0x0a]
    };
    let is_model = layout::model_file(path).is_some_and(|file| !is_graph_def(&file));
    if path.exists() && !is_model && !layout::names_in(path).is_ok_and(|names| names.is_empty()) {
        bail!(Invalid, "{} exists and is not a SavedModel, so it is not replaced", path.display());
    }
    Ok(())
}
