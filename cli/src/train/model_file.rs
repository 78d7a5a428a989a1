//! Where a trained model is saved.

use std::{
    ffi::OsString,
    io::{self, ErrorKind::AlreadyExists, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use jinni_files::{Destination, Draft, Existing, identity};

pub enum ModelFile {
    Named(PathBuf, Existing),
    /// The first free name that begins so, in the current folder.
    Numbered(OsString),
}

impl ModelFile {
    /// Tries it out, so that no training is lost to a mistyped path.
    pub fn check(output: Option<PathBuf>, force: bool, data: &Path) -> anyhow::Result<Self> {
        let file = match output {
            Some(path) => {
                let is_data = path.exists() && identity(&path) == identity(data);
                ensure!(!is_data, "{path:?} is the data");
                Self::Named(path, Existing::replace_if(force))
            }
            None => {
                let is_zipped = data.extension() == Some("gz".as_ref());
                let plain = if is_zipped { &data.with_extension("") } else { data };
                Self::Numbered(plain.file_stem().unwrap_or("model".as_ref()).into())
            }
        };
        file.with_draft(|_| Ok(()))?;
        Ok(file)
    }

    /// Returns the name that it got.
    pub fn write(&self, model: &[u8]) -> anyhow::Result<PathBuf> {
        self.with_draft(|mut draft| {
            draft.file.write_all(model)?;
            draft.file.sync_all()?;
            draft.publish().map(drop)
        })
    }

    fn with_draft(&self, act: impl Fn(Draft) -> io::Result<()>) -> anyhow::Result<PathBuf> {
        let mut number = 1;
        loop {
            let (path, existing) = self.candidate(number);
            match Destination::new(&path, existing).and_then(Destination::draft).and_then(&act) {
                Ok(()) => return Ok(path),
                Err(_) if matches!(self, Self::Numbered(_)) && path.symlink_metadata().is_ok() => {
                    number += 1;
                }
                Err(cause) if cause.kind() == AlreadyExists => {
                    return Err(anyhow!("{path:?} exists; add --force to replace it"));
                }
                Err(cause) => return Err(cause).context(format!("cannot save {path:?}")),
            }
        }
    }

    fn candidate(&self, number: u32) -> (PathBuf, Existing) {
        match self {
            Self::Named(path, existing) => (path.clone(), *existing),
            Self::Numbered(stem) => {
                let mut name = stem.clone();
                if number > 1 {
                    name.push(format!("-{number}"));
                }
                name.push(".safetensors");
                (name.into(), Existing::Keep)
            }
        }
    }
}
