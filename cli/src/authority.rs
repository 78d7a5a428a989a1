//! `jinni authority backup` and `restore`.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use jinni_net::{Backup, Home};

/// Far more than any backup.
const MAX_INPUT_BYTES: u64 = 64 << 20;

#[derive(clap::Subcommand)]
pub enum AuthorityCommand {
    /// Write the admin's key, the users' names and the revocations to a new file
    Backup {
        /// The file, which must not exist, or "-" for stdout
        file: PathBuf,
    },
    /// Make this machine an admin of the grid in a backup
    Restore {
        /// What `jinni authority backup` wrote, or "-" for stdin
        file: PathBuf,
    },
}

pub fn run(command: AuthorityCommand) -> anyhow::Result<()> {
    match command {
        AuthorityCommand::Backup { file } => back_up(&file),
        AuthorityCommand::Restore { file } => restore(&file),
    }
}

fn back_up(file: &Path) -> anyhow::Result<()> {
    let backup = Home::locate()?.back_up()?;
    if file == "-" {
        writeln!(io::stdout(), "{}", backup.reveal())?;
    } else {
        backup.save(file)?;
    }
    eprintln!(
        "Backed up {}. Keep it secret: whoever has it controls the grid.\n\
         It lacks the names of those whom you invite later, so repeat this then.",
        describe(&backup)
    );
    Ok(())
}

fn restore(file: &Path) -> anyhow::Result<()> {
    let backup = read(file).with_context(|| format!("cannot restore from {}", file.display()))?;
    let restored = describe(&backup);
    Home::locate()?.restore(backup)?;
    eprintln!("Restored {restored}. This machine can now invite and revoke.");
    crate::membership::warn_of_token_variable();
    Ok(())
}

fn read(file: &Path) -> anyhow::Result<Backup> {
    let source: Box<dyn Read> =
        if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(MAX_INPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).parse()?)
}

fn describe(backup: &Backup) -> String {
    format!(
        "the key of grid {} and its list of {}",
        backup.grid().short(),
        crate::listing::counted(backup.users().len(), "user")
    )
}
