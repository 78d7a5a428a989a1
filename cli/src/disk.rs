//! Keeping a host's cache on its own disk, where several machines share a home folder.

use std::{
    env,
    fs::{DirBuilder, File},
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt},
    },
    path::{self, Path, PathBuf},
};

use anyhow::{Context, ensure};
use jinni_proto::BlobId;
use rustix::process::geteuid;

/// What statfs(2) calls the file systems that are served over a network.
const SHARED: [u32; 13] = [
    0x0000_6969, // NFS
    0xff53_4d42, // CIFS
    0xfe53_4d42, // SMB2
    0x0bd0_0bd0, // Lustre
    0x4750_4653, // GPFS
    0x1983_0326, // BeeGFS
    0x00c3_6400, // Ceph
    0xaad7_aaea, // PanFS
    0x5346_414f, // OpenAFS
    0x6b41_4653, // kAFS
    0x0116_1970, // GFS2
    0x0102_1997, // 9P
    0x6573_5546, // FUSE, such as GlusterFS and sshfs
];

/// Whether other machines may see this path, which need not exist yet.
pub fn is_shared(path: &Path) -> bool {
    let system = path.ancestors().find_map(|path| rustix::fs::statfs(path).ok());
    system.is_some_and(|system| SHARED.contains(&(system.f_type as u32)))
}

/// The folder for the blobs and scratch files of the host that holds `seat`: inside `chosen`, or
/// else the seat itself if that is on a local disk.
pub fn cache_folder(seat: &Path, chosen: Option<&Path>) -> anyhow::Result<PathBuf> {
    let parent = match chosen {
        Some(folder) => folder.to_owned(),
        None if !is_shared(seat) => return Ok(seat.to_owned()),
        None => {
            let temporary = env::var_os("TMPDIR").map(PathBuf::from);
            temporary.filter(|it| it.is_dir() && !is_shared(it)).unwrap_or("/var/tmp".into())
        }
    };
    // Only one process holds a seat, so a folder named after it needs no lock of its own.
    let name = format!("jinni-{:.16}", BlobId::of(seat.as_os_str().as_bytes()).to_string());
    let folder = path::absolute(parent)?.join(name);
    make_private(&folder).with_context(|| {
        format!("cannot keep the cache in {}; --cache-dir names another place", folder.display())
    })?;
    tracing::info!("keeping the cache in {}", folder.display());
    Ok(folder)
}

/// While the file is open, systemd-tmpfiles does not clean the folder away for its age.
pub fn mark_in_use(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|folder| folder.try_lock_shared().is_ok())
}

/// Anyone can make a folder in `/var/tmp`, and programs are run from this one.
fn make_private(folder: &Path) -> anyhow::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = folder.symlink_metadata()?;
    let is_private =
        found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o77 == 0;
    ensure!(is_private, "it is not a folder that only this account can use");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    #[test]
    fn each_seat_has_a_folder_of_its_own_that_nobody_else_prepared() {
        let place = tempfile::tempdir().unwrap();
        let folder = |seat: &str| cache_folder(seat.as_ref(), Some(place.path()));
        let [first, second] = ["/a/1", "/a/2"].map(|seat| folder(seat).unwrap());
        assert!(first != second && first == folder("/a/1").unwrap());

        fs::remove_dir(&first).unwrap();
        std::os::unix::fs::symlink(&second, &first).unwrap();
        assert!(folder("/a/1").is_err());
        fs::set_permissions(&second, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(folder("/a/2").is_err());
    }
}
