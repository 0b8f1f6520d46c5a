//! The names of a checkpoint's files, and the way from any of them to its prefix.

use std::{
    fs,
    path::{Path, PathBuf},
};

use prost::Message;

use super::table;
use crate::{Error, Result, bail, formats::text, io::OpenFile, proto::CheckpointState};

const STATE_FILE: &str = "checkpoint";
/// Follows the prefix in the name of the first file of a sharded V1 checkpoint.
const FIRST_V1_SHARD: &str = "-00000-of-";

pub(super) fn index_path(prefix: &Path) -> PathBuf {
    with_suffix(prefix, ".index")
}

pub(super) fn shard_path(prefix: &Path, number: i32, count: i32) -> PathBuf {
    with_suffix(prefix, &format!(".data-{number:05}-of-{count:05}"))
}

/// The prefix of the checkpoint that `path` stands for: a prefix, an `.index` or `.data-*` file,
/// a `checkpoint` state file or a folder. None when it is no checkpoint.
pub fn locate(path: &Path) -> Result<Option<PathBuf>> {
    if index_path(path).is_file() {
        return Ok(Some(path.to_owned()));
    }
    if path.is_dir() {
        return locate_in_folder(path);
    }
    if path.is_file() {
        if path.file_name().is_some_and(|name| name == STATE_FILE) && !is_table(path) {
            return follow_state_file(path).map(Some);
        }
        if let Some(prefix) = prefix_of(path, |extension| extension == "index" || is_shard(extension)) {
            return Ok(Some(prefix));
        }
    }
    locate_prefix(path)
}

/// Whether the file has the name of an index, a data shard or a state file.
pub fn is_named_like_part(file: &Path) -> bool {
    file_name(file) == STATE_FILE
        || prefix_of(file, |extension| extension == "index" || is_shard(extension)).is_some()
}

/// Like [`locate`], for a path that can only be a prefix.
pub fn locate_prefix(path: &Path) -> Result<Option<PathBuf>> {
    if index_path(path).is_file() {
        return Ok(Some(path.to_owned()));
    }
    refuse_v1(path)?;
    // Shards without their index: opening the prefix then says what is missing.
    let has_shard = || siblings(path).any(|file| prefix_of(&file, is_shard).is_some_and(|p| p == path));
    Ok((!path.exists() && has_shard()).then(|| path.to_owned()))
}

/// Fails if `path` is the file or prefix of a checkpoint in the format that came before bundles.
pub(super) fn refuse_v1(path: &Path) -> Result<()> {
    if path.exists() {
        return refuse_v1_file(path);
    }
    // A state file names all the shards with a pattern.
    let name = file_name(path);
    let first_shard = format!("{}{FIRST_V1_SHARD}", name.split("-?????-of-").next().unwrap_or_default());
    siblings(path)
        .filter(|file| file_name(file).starts_with(&first_shard))
        .try_for_each(|f| refuse_v1_file(&f))
}

fn refuse_v1_file(path: &Path) -> Result<()> {
    if is_table(path) {
        bail!(
            Format,
            "{}: this is a V1 checkpoint, from before TensorFlow 0.12; \
             restore it with tf.compat.v1.train.Saver and save it again",
            path.display()
        );
    }
    Ok(())
}

fn locate_in_folder(folder: &Path) -> Result<Option<PathBuf>> {
    let state_file = folder.join(STATE_FILE);
    if state_file.is_file() {
        return follow_state_file(&state_file).map(Some);
    }
    let mut prefixes = prefixes_in(folder);
    if prefixes.len() > 1 {
        bail!(
            Invalid,
            "{}: the folder has several checkpoints; name one of {}",
            folder.display(),
            list(&prefixes)
        );
    }
    if prefixes.is_empty() {
        let mut first_shards = files_in(folder).filter(|file| file_name(file).contains(FIRST_V1_SHARD));
        first_shards.try_for_each(|file| refuse_v1_file(&file))?;
    }
    Ok(prefixes.pop())
}

fn follow_state_file(path: &Path) -> Result<PathBuf> {
    refuse_v1_file(path)?;
    let contents = fs::read(path).map_err(|cause| Error::io(path, cause))?;
    let state = text::parse("tensorflow.CheckpointState", &contents).map_err(|e| e.within(path.display()))?;
    let recorded = CheckpointState::decode(&state[..])?.model_checkpoint_path;
    let folder = path.parent().unwrap_or(path);
    // The recorded path may be another machine's, with either separator. "." is the prefix `folder/`.
    let name = recorded.rsplit(['/', '\\']).next().filter(|&name| name != ".").unwrap_or_default();
    let candidates = [folder.join(&recorded), folder.join(name)];
    if let Some(prefix) = candidates.iter().find(|prefix| index_path(prefix).is_file()) {
        return Ok(prefix.clone());
    }
    candidates.iter().try_for_each(|prefix| refuse_v1(prefix))?;
    let others = prefixes_in(folder);
    let hint = if others.is_empty() { String::new() } else { format!("; the folder has {}", list(&others)) };
    bail!(Format, "{}: it names the checkpoint '{recorded}', whose index is missing{hint}", path.display())
}

fn prefixes_in(folder: &Path) -> Vec<PathBuf> {
    files_in(folder).filter_map(|file| prefix_of(&file, |extension| extension == "index")).collect()
}

/// `file` without its extension, if that is `wanted`.
fn prefix_of(file: &Path, wanted: impl Fn(&str) -> bool) -> Option<PathBuf> {
    let name = file_name(file);
    let (stem, _) = name.rsplit_once('.').filter(|(_, extension)| wanted(extension))?;
    Some(if stem.is_empty() { file.with_file_name("") } else { file.with_extension("") })
}

fn is_shard(extension: &str) -> bool {
    let numbers = extension.strip_prefix("data-").and_then(|rest| rest.split_once("-of-"));
    numbers.is_some_and(|(number, count)| number.parse::<u32>().is_ok() && count.parse::<u32>().is_ok())
}

fn is_table(path: &Path) -> bool {
    path.is_file() && OpenFile::open(path).is_ok_and(|file| table::is_table(&file))
}

fn siblings(path: &Path) -> impl Iterator<Item = PathBuf> {
    path.parent().into_iter().flat_map(files_in)
}

/// In sorted order; none if the folder cannot be listed.
fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    // The parent of a bare name is the empty path, which cannot be listed.
    let entries = fs::read_dir(folder.join(".")).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| folder.join(entry.file_name())).collect();
    files.sort();
    files.into_iter().filter(|file| file.is_file())
}

fn file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn list(prefixes: &[PathBuf]) -> String {
    prefixes.iter().map(|prefix| format!("'{}'", file_name(prefix))).collect::<Vec<_>>().join(", ")
}

pub fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
