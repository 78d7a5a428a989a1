//! What an executable needs of a machine, and whether a machine has it.

use std::{fmt, str::FromStr, sync::LazyLock};

use jinni_proto::{BlobId, v1::Build};
use object::{
    Endianness,
    elf::{self, FileHeader64},
    read::elf::FileHeader,
};

/// A release of the GNU C library. An executable runs on the one that it needs, and on later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Glibc(u32, u32);

/// An architecture, an operating system and a C library: a machine's, or those that an executable
/// needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Platform {
    /// Such as `x86_64-linux`.
    pub target: String,
    /// `None` for a machine that has no glibc, and for an executable that needs none.
    pub glibc: Option<Glibc>,
}

impl Platform {
    /// This machine's.
    pub fn here() -> Self {
        static GLIBC: LazyLock<Option<Glibc>> = LazyLock::new(installed_glibc);
        Self { target: jinni_proto::target(), glibc: *GLIBC }
    }

    /// What the executable needs. `None` if it is no ELF file for a known 64-bit processor.
    pub fn of_executable(file: &[u8]) -> Option<Self> {
        let header = FileHeader64::<Endianness>::parse(file).ok()?;
        let arch = match header.e_machine(header.endian().ok()?) {
            elf::EM_X86_64 => "x86_64",
            elf::EM_AARCH64 => "aarch64",
            elf::EM_RISCV => "riscv64",
            elf::EM_PPC64 => "powerpc64",
            elf::EM_S390 => "s390x",
            elf::EM_LOONGARCH => "loongarch64",
            _ => return None,
        };
        Some(Self { target: format!("{arch}-linux"), glibc: needed_glibc(header, file).ok()? })
    }

    /// Describes an executable with these needs to hosts.
    pub fn to_build(&self, executable: BlobId) -> Build {
        let glibc = self.glibc.map(|glibc| glibc.to_string()).unwrap_or_default();
        Build { target: self.target.clone(), glibc, executable: Some(executable.to_wire()) }
    }

    /// The executables of a program's builds, with the one that this machine runs first.
    pub(crate) fn arrange(&self, builds: &[Build]) -> Result<Vec<BlobId>, String> {
        let needs = |it: &Build| Self { target: it.target.clone(), glibc: it.glibc.parse().ok() };
        let own = self
            .choose(builds.iter().map(needs).zip(0..), "the program")
            .map_err(|misfit| format!("{misfit}; `jinni cargo run` builds for every host"))?;
        let blobs = builds.iter().map(|build| BlobId::from_wire(build.executable.as_ref()));
        let mut blobs: Vec<_> = blobs.collect::<Result<_, _>>().map_err(|it| it.to_string())?;
        blobs.swap(0, own);
        Ok(blobs)
    }

    /// Of the executables that this machine can run, the one built for the newest C library.
    /// Otherwise says why none fits, of a `noun` such as "the program".
    pub fn choose<T>(
        &self,
        executables: impl IntoIterator<Item = (Self, T)>,
        noun: &str,
    ) -> Result<T, String> {
        let (fitting, others): (Vec<_>, Vec<_>) = executables
            .into_iter()
            .partition(|(needs, _)| needs.target == self.target && needs.glibc <= self.glibc);
        let best = fitting.into_iter().max_by_key(|(needs, _)| needs.glibc);
        best.map(|(_, executable)| executable).ok_or_else(|| {
            let built: Vec<_> = others.iter().map(|(needs, _)| needs.to_string()).collect();
            let lack = if self.glibc.is_none() { " with no glibc" } else { "" };
            format!("it is {self}{lack}, and {noun} needs {}", built.join(" or "))
        })
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.glibc {
            Some(glibc) => write!(out, "{} with glibc {glibc}", self.target),
            None => out.write_str(&self.target),
        }
    }
}

impl FromStr for Glibc {
    type Err = std::num::ParseIntError;

    /// Reads `2.36`, `2.2.5`, or `glibc 2.36` as `getconf GNU_LIBC_VERSION` prints it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.trim().trim_start_matches("glibc ").split('.');
        let mut number = || parts.next().unwrap_or_default().parse();
        Ok(Self(number()?, number()?))
    }
}

impl fmt::Display for Glibc {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}

#[cfg(target_env = "gnu")]
fn installed_glibc() -> Option<Glibc> {
    #[allow(unsafe_code)]
    // SAFETY: the call returns a constant string that ends in a zero byte.
    let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
    version.to_str().ok()?.parse().ok()
}

#[cfg(not(target_env = "gnu"))]
fn installed_glibc() -> Option<Glibc> {
    let said = std::process::Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    str::from_utf8(&said.stdout).ok()?.parse().ok()
}

/// The newest of the symbol versions without which the loader refuses the file.
fn needed_glibc(header: &FileHeader64<Endianness>, file: &[u8]) -> object::Result<Option<Glibc>> {
    let endian = header.endian()?;
    let sections = header.sections(endian, file)?;
    let Some((mut libraries, names)) = sections.gnu_verneed(endian, file)? else { return Ok(None) };
    let names = sections.strings(endian, file, names)?;
    let mut newest = None;
    while let Some((_, mut versions)) = libraries.next()? {
        while let Some(version) = versions.next()? {
            if !version.vna_flags.get(endian).contains(elf::VER_FLG_WEAK) {
                let number = version.name(endian, names)?.strip_prefix(b"GLIBC_");
                newest = newest.max(number.and_then(|it| str::from_utf8(it).ok()?.parse().ok()));
            }
        }
    }
    Ok(newest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn platform(arch: &str, glibc: &str) -> Platform {
        Platform { target: format!("{arch}-linux"), glibc: glibc.parse().ok() }
    }

    #[test]
    fn this_executable_fits_this_machine() {
        let file = std::fs::read(crate::wire::OWN_EXECUTABLE).unwrap();
        let needs = Platform::of_executable(&file).unwrap();
        assert_eq!(needs.glibc >= Some(Glibc(2, 17)), cfg!(target_env = "gnu"), "{needs}");
        assert_eq!(Platform::here().choose([(needs, ())], "it"), Ok(()));
        assert_eq!(Platform::of_executable(b"#!/bin/sh\n"), None);
        assert_eq!(Platform::of_executable(&file[..1000]), None);
    }

    #[test]
    fn the_newest_build_that_fits_is_chosen() {
        let builds = [("x86_64", "2.9"), ("x86_64", "2.34"), ("aarch64", "2.17"), ("s390x", "")];
        let choose = |arch, glibc| {
            let builds = builds.iter().map(|(arch, glibc)| platform(arch, glibc));
            platform(arch, glibc).choose(builds.zip(0..), "the program")
        };
        assert_eq!(choose("x86_64", "2.17"), Ok(0));
        assert_eq!(choose("x86_64", "glibc 2.34\n"), Ok(1));
        assert_eq!(choose("aarch64", "2.40"), Ok(2));
        assert_eq!(choose("s390x", ""), Ok(3));
        assert!(choose("riscv64", "2.40").is_err());
        assert!(choose("x86_64", "").unwrap_err().starts_with("it is x86_64-linux with no glibc"));
    }

    #[test]
    fn a_refusal_names_both_platforms() {
        let build = [(platform("x86_64", "2.34"), ())];
        assert_eq!(
            platform("x86_64", "2.17").choose(build, "this jinni").unwrap_err(),
            "it is x86_64-linux with glibc 2.17, and this jinni needs x86_64-linux with glibc 2.34"
        );
    }
}
