//! Writing a file so that a failure leaves the old one whole.

use std::{
    fs::{self, File},
    path::Path,
};

use crate::{Error, Result};

/// Runs `write` on a temporary sibling of `path`, then renames it into place. The result is what a
/// plain write would give: links are followed, and permissions are kept or come from the umask.
pub fn write_file(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    replace(path, write).map_err(|error: Error| error.within(format_args!("cannot write {}", path.display())))
}

fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let old = fs::metadata(path).ok();
    if let Some(old) = &old {
        // Opening refuses a read-only file or a folder, as a plain write would.
        let mut existing = File::options().write(true).open(path)?;
        if !old.is_file() {
            return write(&mut existing); // A pipe or a device cannot be replaced.
        }
    }
    let target = match (&old, fs::read_link(path)) {
        (Some(_), _) => fs::canonicalize(path)?,
        (None, link) => link.map_or(path.to_owned(), |link| path.with_file_name("").join(link)),
    };
    let folder = target.parent().unwrap_or(Path::new(""));
    let create = |path: &Path| File::create_new(path);
    let mut temporary = tempfile::Builder::new().prefix(".tfedit-").suffix(".tmp").make_in(folder, create)?;
    if let Some(old) = &old {
        temporary.as_file().set_permissions(old.permissions())?;
    }
    write(temporary.as_file_mut())?;
    if old.is_some() {
        temporary.as_file().sync_all()?;
    }
    temporary.persist(target).map_err(|failure| failure.error)?;
    Ok(())
}
