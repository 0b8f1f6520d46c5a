//! The files of a SavedModel's folder.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use super::bundle;
use crate::{Error, Result, bail};

/// The field of `SavedModel` that holds its MetaGraphs.
pub(super) const META_GRAPH: u32 = 2;

pub(super) const BINARY_FILE: &str = "saved_model.pb";
const TEXT_FILE: &str = "saved_model.pbtxt";
const CHUNKED_FILE: &str = "saved_model.cpb";
/// In the order in which TensorFlow prefers them.
const MODEL_FILES: [&str; 3] = [BINARY_FILE, TEXT_FILE, CHUNKED_FILE];
pub(super) const FINGERPRINT: &str = "fingerprint.pb";
pub(super) const VARIABLES: &str = "variables";

pub(super) fn variables_prefix(folder: &Path) -> PathBuf {
    folder.join(VARIABLES).join(VARIABLES)
}

pub(super) fn is_model_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| MODEL_FILES.iter().any(|file| name == *file))
}

pub(super) fn model_file(folder: &Path) -> Option<PathBuf> {
    MODEL_FILES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// The folder's SavedModel file, or that of its highest numbered version, as TensorFlow Serving picks.
pub(super) fn find_saved_model(folder: &Path) -> Result<Option<PathBuf>> {
    if let Some(file) = model_file(folder) {
        return Ok(Some(file));
    }
    let names = names_in(folder).map_err(|cause| Error::io(folder, cause))?;
    let version =
        |name: OsString| Some((name.to_str()?.parse::<u64>().ok()?, model_file(&folder.join(name))?));
    Ok(names.into_iter().filter_map(version).max().map(|(_, file)| file))
}

pub(super) fn refuse_chunked(path: &Path) -> Result<()> {
    if path.file_name().is_some_and(|name| name == CHUNKED_FILE) && path.exists() {
        bail!(
            Format,
            "{}: this is a chunked SavedModel, which neither tfedit nor open-source TensorFlow reads; \
             export it again without experimental_image_format",
            path.display()
        );
    }
    Ok(())
}

/// What saving has to copy: all but the SavedModel message, its fingerprint and its checkpoint.
pub(super) fn extras(folder: &Path) -> io::Result<Vec<OsString>> {
    let mut names = names_in(folder)?;
    names.retain(|name| !is_model_file(Path::new(name)) && name != FINGERPRINT && name != VARIABLES);
    let is_checkpoint = |path: &Path| {
        bundle::is_named_like_part(path) && path.file_stem().is_some_and(|stem| stem == VARIABLES)
    };
    let beside = names_in(&folder.join(VARIABLES)).unwrap_or_default().into_iter();
    let beside = beside.map(|name| Path::new(VARIABLES).join(name)).filter(|path| !is_checkpoint(path));
    names.extend(beside.map(OsString::from));
    Ok(names)
}

/// Sorted.
pub(super) fn names_in(folder: &Path) -> io::Result<Vec<OsString>> {
    let mut names =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(names)
}
