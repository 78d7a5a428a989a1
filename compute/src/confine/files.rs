//! The files that a guest may use, as a Landlock ruleset.

use std::{
    env, fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use jinni_net::Home;
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};

use super::Bounds;

/// The first that can keep signals in.
const LEVEL: ABI = ABI::V6;

/// Programs and libraries.
const SYSTEM: [&str; 8] =
    ["/bin", "/lib", "/lib32", "/lib64", "/nix/store", "/opt", "/sbin", "/usr"];
/// What libraries read to learn about the machine. The rest of `/proc` tells of other processes.
#[rustfmt::skip]
const FACTS: [&str; 14] = [
    "/dev/random", "/dev/urandom", "/etc/ssl/openssl.cnf", "/proc/cpuinfo", "/proc/filesystems",
    "/proc/loadavg", "/proc/meminfo", "/proc/stat", "/proc/uptime", "/proc/version", "/proc/vmstat",
    "/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm/transparent_hugepage",
];
/// How the names of the settings that common programs need begin. The rest of `/etc` has secrets.
#[rustfmt::skip]
const SETTINGS: [&str; 16] = [
    "ImageMagick", "R", "fonts", "group", "java-", "ld.so.", "locale.", "localtime", "magic",
    "mime.types", "nsswitch.conf", "os-release", "passwd", "perl", "python", "timezone",
];
const SINKS: [&str; 3] = ["/dev/full", "/dev/null", "/dev/zero"];

pub(super) struct Rules {
    pub ruleset: OwnedFd,
    /// A rule is about an inode, and `/proc` makes a new one for a file that nobody has open.
    pub anchors: Vec<OwnedFd>,
}

/// One that forbids all that Landlock can.
pub(super) fn empty_ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(LEVEL))?
        .handle_access(AccessNet::from_all(LEVEL))?
        .scope(Scope::from_all(LEVEL))?
        .create()
}

pub(super) fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}

impl Rules {
    pub fn new(bounds: &Bounds<'_>) -> io::Result<Self> {
        let read = AccessFs::from_read(LEVEL);
        let devices = AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev;
        let mut ruleset = empty_ruleset().map_err(io::Error::other)?;
        let mut anchors = Vec::new();
        let mut grant = |path: &Path, access| {
            let file = allow(&mut ruleset, path, access)?;
            anchors.extend(path.starts_with("/proc").then_some(file));
            io::Result::Ok(())
        };
        bounds.readable.iter().try_for_each(|path| grant(path, read))?;
        bounds
            .writable
            .iter()
            .try_for_each(|it| grant(it, AccessFs::from_all(LEVEL) & !devices))?;

        let state = Home::locate().ok().map(|home| home.path().to_owned());
        let private = [env::home_dir(), state, Some(bounds.private.into())];
        let private: Vec<_> = private.iter().flatten().flat_map(|it| it.canonicalize()).collect();
        let public = SYSTEM.iter().chain(&FACTS).map(PathBuf::from).chain(settings());
        let public = public.flat_map(|it| it.canonicalize()).flat_map(|it| without(it, &private));
        let sinks = SINKS.map(|it| (it.into(), AccessFs::ReadFile | AccessFs::WriteFile));
        // A runner finds its descendants among the numbers in /proc.
        let numbers = [("/proc".into(), AccessFs::ReadDir.into())];
        for (path, access) in public.map(|it| (it, read)).chain(sinks).chain(numbers) {
            // What this machine lacks, the guest does without.
            let _ = grant(&path, access);
        }
        let ruleset = Option::from(ruleset).ok_or(io::ErrorKind::Unsupported)?;
        Ok(Self { ruleset, anchors })
    }
}

fn allow(
    ruleset: &mut RulesetCreated,
    path: &Path,
    mut access: BitFlags<AccessFs>,
) -> io::Result<OwnedFd> {
    let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    if FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode) != FileType::Directory {
        access &= AccessFs::from_file(LEVEL);
    }
    ruleset.add_rule(PathBeneath::new(&file, access)).map_err(io::Error::other)?;
    Ok(file)
}

fn settings() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/etc").into_iter().flatten().flatten();
    let is_needed = |name: &str| SETTINGS.iter().any(|start| name.starts_with(start));
    entries.filter(move |it| is_needed(&it.file_name().to_string_lossy())).map(|it| it.path())
}

/// Paths that cover all of `path` but the `private` folders in it. Landlock has no exceptions.
fn without(path: PathBuf, private: &[PathBuf]) -> Vec<PathBuf> {
    if private.contains(&path) {
        return Vec::new();
    }
    if !private.iter().any(|folder| folder.starts_with(&path)) {
        return vec![path];
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    // A rule would be for the link's target, which may be anywhere.
    let entries = entries.filter(|it| it.file_type().is_ok_and(|kind| !kind.is_symlink()));
    entries.flat_map(|entry| without(entry.path(), private)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_folder_among_the_systems_is_left_out() {
        let root = tempfile::tempdir().unwrap();
        let at = |name| root.path().join(name);
        for folder in ["bin", "local/lib", "local/jinni/grids"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        std::os::unix::fs::symlink(at("local/jinni"), at("local/link")).unwrap();
        let mut covered = without(root.path().into(), &[at("local/jinni")]);
        covered.sort();
        assert_eq!(covered, [at("bin"), at("local/lib")]);
    }
}
