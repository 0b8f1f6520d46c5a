//! Writing a folder so that a failure leaves the old one whole.

use std::{fs, io, path::Path};

use tempfile::TempDir;
use walkdir::WalkDir;

use crate::{Error, Result};

/// A temporary folder beside `path`, from which files can be renamed into place.
pub fn staging_folder(path: &Path) -> Result<TempDir> {
    let parent = std::path::absolute(path)?.with_file_name("");
    Ok(tempfile::Builder::new().prefix(".tfedit-").suffix(".tmp").tempdir_in(parent)?)
}

/// Runs `write` on a new, empty folder, then puts that in the place of `path`. A link is followed.
pub fn write_folder(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    replace(path, write).map_err(|error: Error| error.within(format_args!("cannot write {}", path.display())))
}

fn replace(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let old = fs::metadata(path).ok();
    let target = if old.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    fs::create_dir_all(target.with_file_name(""))?;
    let staging = staging_folder(&target)?;
    let new = staging.path().join("new");
    fs::create_dir(&new)?;
    write(&new)?;
    let Some(old) = old else { return Ok(fs::rename(new, target)?) };
    sync_files(&new)?;
    fs::set_permissions(&new, old.permissions())?;
    #[cfg(any(target_os = "linux", target_vendor = "apple"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, &new, CWD, &target, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
    }
    // Windows and network file systems cannot swap two folders in one step.
    let aside = staging.path().join("old");
    fs::rename(&target, &aside)?;
    fs::rename(&new, &target).map_err(|cause| match fs::rename(&aside, &target) {
        Ok(()) => cause.into(),
        Err(_) => {
            Error::from(cause).within(format_args!("the old folder is now in {}", staging.keep().display()))
        }
    })
}

/// Waits until the folder's files are on disk.
pub fn sync_files(folder: &Path) -> io::Result<()> {
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if entry.file_type().is_file() {
            fs::File::options().write(true).open(entry.path())?.sync_all()?;
        }
    }
    Ok(())
}
