//! The running executable and its builds for other machines, as the code that travels to hosts.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use jinni_compute::{
    Platform,
    wire::{BUILDS_VARIABLE, OWN_EXECUTABLE},
};
use jinni_proto::{
    BlobId,
    v1::{Build, Program},
};
use jinni_store::{Content, Original, Parcel, file_name};
use object::{
    NativeEndian,
    elf::{FileHeader64, SHF_ALLOC, SHT_NOBITS, SHT_NULL},
    pod,
    read::elf::{FileHeader, ProgramHeader, SectionHeader},
};

use crate::{Error, runner};

/// The builds that `jinni cargo run` made for other kinds of machine. The variable also reaches the
/// programs that this one starts, so only files with this program's name count.
static CROSS_BUILDS: LazyLock<Result<Vec<(Platform, Bytes)>, Error>> = LazyLock::new(|| {
    let Some(paths) = env::var_os(BUILDS_VARIABLE) else { return Ok(Vec::new()) };
    let own = env::current_exe().map_err(Error::setup)?;
    let paths = env::split_paths(&paths).filter(|path| path.file_name() == own.file_name());
    paths.map(|path| map_build(&path)).collect()
});

/// One build of the program.
pub(crate) struct Executable {
    pub build: Build,
    pub parcel: Arc<Parcel>,
}

/// Takes hold of the other builds, so that a rebuild while the program runs mixes no versions.
pub(crate) fn hold_builds() {
    LazyLock::force(&CROSS_BUILDS);
}

/// Where a runner's host keeps the builds of its program.
pub(crate) fn stored_builds(program: &Program, blobs: &Path) -> Vec<PathBuf> {
    let executables =
        program.builds.iter().flat_map(|it| BlobId::from_wire(it.executable.as_ref()));
    // A host that runs its own executable has fetched none.
    executables.map(|blob| blobs.join(file_name(blob))).filter(|path| path.exists()).collect()
}

/// Reads and hashes what hosts are sent: this executable, and then the other builds, which for a
/// runner are `stored`. It blocks.
pub(crate) fn executables(stored: &[PathBuf]) -> Result<Vec<Executable>, Error> {
    let file = map_own_executable()?;
    // Hashed through its map, all of it would stay resident in every process that submits.
    let content =
        fs::File::open(OWN_EXECUTABLE).and_then(Content::of_file).map_err(Error::setup)?;
    let needs = Platform::of_executable(&file).unwrap_or_else(Platform::here);
    let own = Executable::new(&needs, &file, content)?;
    let mut others = CROSS_BUILDS.clone()?;
    for path in stored.iter().filter(|path| !path.ends_with(file_name(own.parcel.blob()))) {
        others.push(map_build(path)?);
    }
    let read =
        |(needs, file): (_, Bytes)| Executable::new(&needs, &file, Content::Memory(file.clone()));
    [Ok(own)].into_iter().chain(others.into_iter().map(read)).collect()
}

impl Executable {
    /// `whole` is the file, and is sent if there is no debug information to drop.
    fn new(needs: &Platform, file: &[u8], whole: Content) -> Result<Self, Error> {
        let content = without_debug_info(file).map_or(whole, |image| Content::Memory(image.into()));
        let parcel = Parcel::from(Original::hash(content).map_err(Error::setup)?).compressible();
        Ok(Self { build: needs.to_build(parcel.blob()), parcel: Arc::new(parcel) })
    }
}

fn map_build(path: &Path) -> Result<(Platform, Bytes), Error> {
    let refusal = |why: String| Error::Setup(format!("cannot use the build {path:?}: {why}"));
    let file = jinni_store::map_file(path).map_err(|cause| refusal(cause.to_string()))?;
    let needs = Platform::of_executable(&file);
    Ok((needs.ok_or_else(|| refusal("it is not a 64-bit Linux executable".into()))?, file))
}

/// Whether `cargo test` built this executable, whose `main` then cannot have an attribute. Any
/// other program that lacks the attribute is an error.
pub(crate) fn is_test_harness() -> Result<bool, Error> {
    static IS_HARNESS: LazyLock<Result<bool, Error>> = LazyLock::new(|| {
        let is_doctest = fs::read_link(OWN_EXECUTABLE).is_ok_and(|path| path.ends_with("rust_out"));
        // Every harness reads this variable. It is spelled at run time, or every program would have it.
        let marker = std::hint::black_box("rust_test_threads").to_ascii_uppercase();
        Ok(is_doctest || memchr::memmem::find(&map_own_executable()?, marker.as_bytes()).is_some())
    });
    if runner::has_entry() {
        Ok(false)
    } else {
        IS_HARNESS.clone()?.then_some(true).ok_or(Error::MissingMain)
    }
}

/// Fails unless hosts could start this program as a runner.
pub(crate) fn check_main() -> Result<(), Error> {
    is_test_harness().map(drop)
}

fn map_own_executable() -> Result<Bytes, Error> {
    jinni_store::map_file(OWN_EXECUTABLE.as_ref()).map_err(|cause: io::Error| {
        Error::Setup(format!("cannot read this program's file: {cause}"))
    })
}

/// Debug information is most of a debug build, and hosts do not need it. Symbols stay, for
/// backtraces. `None` if there is nothing to drop, or the file is not laid out as usual.
fn without_debug_info(file: &[u8]) -> Option<Vec<u8>> {
    const ENDIAN: NativeEndian = NativeEndian;
    let mut header = *FileHeader64::<NativeEndian>::parse(file).ok()?;
    let table = header.sections(ENDIAN, file).ok()?;
    let is_debug = |it| table.section_name(ENDIAN, it).is_ok_and(|it| it.starts_with(b".debug_"));
    let is_loose = |section: &<FileHeader64<NativeEndian> as FileHeader>::SectionHeader| {
        !section.sh_flags(ENDIAN).contains(SHF_ALLOC) && section.sh_type(ENDIAN) != SHT_NULL
    };
    table
        .iter()
        .find(|section| is_loose(section) && is_debug(section) && section.sh_size(ENDIAN) > 0)?;

    let segments = header.program_headers(ENDIAN, file).ok()?;
    let loaded =
        segments.iter().map(|it| it.p_offset(ENDIAN).saturating_add(it.p_filesz(ENDIAN))).max()?;
    let mut image = file.get(..loaded as usize)?.to_vec();
    let mut append = |data: &[u8]| {
        image.resize(image.len().next_multiple_of(8), 0);
        image.extend_from_slice(data);
        (image.len() - data.len()) as u64
    };
    let mut sections = Vec::new();
    for original in table.iter() {
        let mut section = *original;
        if is_loose(original) && is_debug(original) {
            section.sh_type.set(ENDIAN, SHT_NOBITS);
            section.sh_size.set(ENDIAN, 0);
            section.sh_offset.set(ENDIAN, loaded);
        } else if is_loose(original) {
            section.sh_offset.set(ENDIAN, append(original.data(ENDIAN, file).ok()?));
        }
        sections.push(section);
    }
    header.e_shoff.set(ENDIAN, append(pod::bytes_of_slice(&sections)));
    let header = pod::bytes_of(&header);
    image.get_mut(..header.len())?.copy_from_slice(header);
    Some(image)
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::PermissionsExt, process::Command};

    use super::*;

    #[test]
    fn a_test_binary_is_recognised() {
        assert!(is_test_harness().unwrap());
    }

    #[test]
    fn the_image_that_travels_has_no_debug_info_and_still_runs() {
        let image = executables(&[]).unwrap()[0].parcel.original().unwrap().read().unwrap();
        let header = FileHeader64::<NativeEndian>::parse(&*image).unwrap();
        let table = header.sections(NativeEndian, &*image).unwrap();
        let size =
            |name| table.section_by_name(NativeEndian, name).map(|it| it.1.sh_size(NativeEndian));
        assert_eq!(size(b".debug_line").unwrap_or(0), 0);
        assert!(size(b".symtab").unwrap() > 0);

        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("image");
        fs::write(&path, &image).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
        let listed = Command::new(&path).arg("--list").output().unwrap().stdout;
        assert!(String::from_utf8(listed).unwrap().contains("a_test_binary_is_recognised"));
    }

    /// A header, one segment, and sections for names and for debug information.
    fn small_executable() -> Vec<u8> {
        let words =
            |words: &[u64]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
        let halves =
            |halves: &[u16]| halves.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
        let section = |name: u64, kind: u64, offset, size| {
            words(&[name | kind << 32, 0, 0, offset, size, 0, 1, 0])
        };
        let names = b"\0.names\0.debug_info\0\0\0\0\0";
        [
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
            halves(&[2, 62, 1, 0]),
            words(&[0, 64, 152]),
            halves(&[0, 0, 64, 56, 1, 64, 3, 1]),
            words(&[1, 0, 0, 0, 120, 120, 8]),
            names.to_vec(),
            words(&[7]),
            section(0, 0, 0, 0),
            section(1, 3, 120, 24),
            section(8, 1, 144, 8),
        ]
        .concat()
    }

    #[test]
    fn a_mangled_executable_is_stripped_or_left_alone() {
        let file = small_executable();
        jinni_mangle::bytes(&[&file], 10_000, |file| without_debug_info(file).is_some());
        jinni_mangle::bytes(&[&file], 2000, |file| Platform::of_executable(file).is_some());
    }
}
