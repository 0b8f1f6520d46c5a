//! Saving a SavedModel, a MetaGraph or a checkpoint.

use std::{
    any::Any,
    collections::HashSet,
    fs::{self, File},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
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

/// Writes a MetaGraph. With `prefix`, the values go to a checkpoint there, unless another's is there.
pub fn save_meta_graph(graph: &mut Graph, path: &Path, prefix: Option<&Path>) -> Result<()> {
    let (earlier, mut written) = (graph.written_checkpoints().clone(), None);
    graph.as_meta_graph(|graph| {
        let message = graph.encode_meta_graph()?;
        require_size(graph, &message, SAVE_AS_MODEL)?;
        write_file(path, |file| {
            message.write_to(file)?;
            // A checkpoint that could not be opened has given nothing that would be lost.
            let Some(prefix) = prefix.filter(|_| graph.checkpoint().is_ok()) else { return Ok(()) };
            let present = index_digest(prefix);
            let is_source = bundle_of(graph)?.is_some_and(|bundle| Some(digest(bundle.index())) == present);
            // The source keeps even the values that this graph has no use for.
            let keys = if is_source { None } else { graph.needed_keys()? };
            let is_own = is_source || present.is_some_and(|digest| earlier.contains(&digest));
            written = replace_checkpoint(graph, keys, prefix, is_own)?;
            Ok(())
        })
    })?;
    graph.written_checkpoints().extend(written);
    Ok(())
}

/// Writes all the values as a checkpoint, in place of any that is there.
pub fn save_checkpoint(graph: &mut Graph, prefix: &Path) -> Result<()> {
    if graph.checkpoint_keys()?.is_empty() {
        bail!(Invalid, "the graph has no values to save as a checkpoint");
    }
    let written = replace_checkpoint(graph, None, prefix, true);
    let written = written.map_err(|error| error.within(format_args!("cannot write {}", prefix.display())))?;
    graph.written_checkpoints().extend(written);
    Ok(())
}

/// Returns the digest of the index that it wrote. Without `may_differ`, only an equal checkpoint is replaced.
fn replace_checkpoint(
    graph: &Graph,
    keys: Option<Vec<&str>>,
    prefix: &Path,
    may_differ: bool,
) -> Result<Option<u64>> {
    let index = bundle::with_suffix(prefix, ".index");
    if graph.patches().is_empty() && bundle_of(graph)?.is_some_and(|bundle| bundle.is_at(prefix)) {
        return Ok(None);
    }
    let (staging, name) = (staging_folder(&index)?, Path::new(index.file_name().unwrap_or_default()));
    let staged = staging.path().join(name.file_stem().unwrap_or_default());
    write_values(graph, keys, &staged)?;
    let (names, written) = (layout::names_in(staging.path())?, index_digest(&staged));
    if names.iter().any(|name| index.with_file_name(name).exists()) {
        if !may_differ && index_digest(prefix) != written {
            bail!(
                Invalid,
                "the checkpoint {} is not this graph's own, so it is not replaced; choose another name, keep it \
                 with graph_only=True (--graph-only), or replace it first with format=\"checkpoint\"",
                prefix.display()
            );
        }
        sync_files(staging.path())?;
    }
    // The index sorts after the shards, so it appears last.
    for name in names {
        fs::rename(staging.path().join(&name), index.with_file_name(&name))?;
    }
    Ok(written)
}

/// An index holds the checksum of every value, so it identifies its checkpoint.
fn index_digest(prefix: &Path) -> Option<u64> {
    fs::read(bundle::with_suffix(prefix, ".index")).ok().map(|index| digest(&index))
}

fn digest(index: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(index)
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
    all.iter().filter(|key| !kept.contains(*key)).for_each(|key| _ = writer.remove(key));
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
