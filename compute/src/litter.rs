//! Removes a folder that tasks have written in, whatever its modes and its depth.
//!
//! A task may still be changing it, so each step goes through a descriptor and follows no link.

use std::{
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

/// Removes all that it can, and logs the rest.
pub(crate) fn remove(path: &Path) {
    match remove_tree(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            tracing::warn!("cannot remove {}: {cause}", path.display());
        }
        _ => {}
    }
}

/// Each folder is moved to the top before it is emptied, so depth costs no stack or descriptors.
fn remove_tree(path: &Path) -> io::Result<()> {
    let top = Folder::unlock(path)?;
    let mut hoisted = top.empty_into(&top)?;
    while let Some(next) = hoisted.pop() {
        // What stays makes the last step fail.
        let inner = Folder::unlock(&next).and_then(|folder| folder.empty_into(&top));
        hoisted.extend(inner.unwrap_or_default());
        let _ = fs::remove_dir(next);
    }
    fs::remove_dir(path)
}

struct Folder(OwnedFd);

impl Folder {
    fn unlock(path: &Path) -> io::Result<Self> {
        let how = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = Self(rustix::fs::open(path, how, Mode::empty())?);
        rustix::fs::chmod(folder.path(), Mode::RWXU)?;
        Ok(folder)
    }

    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Removes its files, moves its folders into `top`, and says where those are.
    fn empty_into(&self, top: &Self) -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.path())?.flatten().map(|entry| entry.path());
        let folders: Vec<_> = entries.filter(|path| fs::remove_file(path).is_err()).collect();
        let hoist = |folder: PathBuf| {
            let place = top.path().join(fastrand::u128(..).to_string());
            // Only a writable folder can be moved.
            Self::unlock(&folder).and_then(|_| fs::rename(folder, &place)).ok().map(|()| place)
        };
        Ok(folders.into_iter().filter_map(hoist).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

    use super::*;

    #[test]
    fn locked_folders_go_and_what_a_link_points_to_stays() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        for folder in ["tree/a/b", "outside"] {
            fs::create_dir_all(at(folder)).unwrap();
            fs::write(at(folder).join("file"), "").unwrap();
        }
        symlink(at("outside"), at("tree/a/link")).unwrap();
        for (folder, mode) in [("tree/a/b", 0o500), ("tree/a", 0), ("tree", 0o500)] {
            fs::set_permissions(at(folder), fs::Permissions::from_mode(mode)).unwrap();
        }
        let tree = at("tree");
        // Capabilities are a thread's own, and with them no mode would matter.
        let without_privilege = std::thread::spawn(move || {
            let none = CapabilitySet::empty();
            let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
            set_capabilities(None, sets).unwrap();
            assert!(fs::remove_dir_all(&tree).is_err());
            remove(&tree);
        });
        without_privilege.join().unwrap();
        assert!(!at("tree").exists() && at("outside/file").exists());
    }
}
