//! Removes a temporary folder if this process is killed.
//!
//! A library may not take over its program's signals, and runners, which clean up when their host
//! dies, exist only while there is work. So a shell waits for the end of a pipe.

use std::{
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

/// Dropping it leaves the folder to its owner.
pub(crate) struct Janitor(Child);

impl Janitor {
    /// `folder` is absolute.
    pub fn start(folder: &Path) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"read -r _; command -p rm -rf -- "$1""#, "jinni-janitor"]).arg(folder);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // A terminal sends Ctrl-C to the whole of this process's group.
        shell.env_clear().current_dir("/").process_group(0).spawn().map(Self)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // These fail only if it has gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
