//! Reads a file of arguments, as any editor or shell may have saved it.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    os::{fd::AsFd, unix::ffi::OsStrExt},
};

use anyhow::{Context, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use jinni::command::shown;

/// Linux passes no longer argument to a program.
const ARGUMENT_BYTES: usize = 128 << 10;

pub type Reader = Box<dyn BufRead + Send>;

/// Text without its byte order mark, and as UTF-8 if that said UTF-16. Other bytes stay as they are.
pub fn decoded(file: File) -> Reader {
    let mut decoder = DecodeReaderBytesBuilder::new();
    Box::new(BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(file)))
}

/// The arguments in a file.
pub struct Lines {
    name: String,
    file: File,
    /// Where the arguments begin, if the file can be read again.
    start: Option<u64>,
    is_null: bool,
    reader: Option<Reader>,
    number: u64,
}

impl Lines {
    /// `-` is standard input. With `is_null`, each argument ends in a zero byte.
    pub fn open(path: &OsStr, is_null: bool) -> anyhow::Result<Self> {
        let (name, file) = match path.as_bytes() {
            b"-" => {
                ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
            name => (shown(name), File::open(path)),
        };
        let mut file = file.with_context(|| format!("cannot read {name}"))?;
        let start = file.metadata()?.is_file().then(|| file.stream_position()).transpose()?;
        Ok(Self { name, file, start, is_null, reader: None, number: 0 })
    }

    pub fn can_rewind(&self) -> bool {
        self.start.is_some()
    }

    /// Reads a pipe to its end, into a temporary file.
    pub fn make_rewindable(&mut self) -> anyhow::Result<()> {
        if self.start.is_none() {
            let copied = tempfile::tempfile()
                .and_then(|mut copy| io::copy(&mut self.file, &mut copy).map(|_| copy));
            self.file = copied.with_context(|| format!("cannot keep a copy of {}", self.name))?;
            self.start = Some(0);
        }
        Ok(())
    }

    pub fn rewind(&mut self) {
        (self.reader, self.number) = (None, 0);
    }

    pub fn next(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        let (mut line, end) = (Vec::new(), if self.is_null { 0 } else { b'\n' });
        let read =
            self.reader().and_then(|it| it.take(ARGUMENT_BYTES as u64).read_until(end, &mut line));
        if read.with_context(|| format!("cannot read {}", self.name))? == 0 {
            return Ok(None);
        }
        self.number += 1;
        let (Self { name, number, .. }, is_whole) = (&self, line.pop_if(|it| *it == end).is_some());
        if !self.is_null {
            line.pop_if(|byte| *byte == b'\r');
            if line.contains(&0) {
                bail!(
                    "line {number} of {name} has a zero byte; if that ends each argument, add -0"
                );
            } else if !is_whole && *number == 1 && line.contains(&b'\r') {
                bail!("the lines of {name} end in CR alone; save it with LF or CRLF");
            }
        }
        if line.len() >= ARGUMENT_BYTES - 1 {
            bail!("argument {number} of {name} is over the limit of {} KiB", ARGUMENT_BYTES >> 10);
        }
        Ok(Some(line))
    }

    fn reader(&mut self) -> io::Result<&mut Reader> {
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                self.start.map(|start| self.file.seek(SeekFrom::Start(start))).transpose()?;
                let file = self.file.try_clone()?;
                if self.is_null { Box::new(BufReader::new(file)) } else { decoded(file) }
            }
        };
        Ok(self.reader.insert(reader))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &[u8], is_null: bool) -> Result<Vec<Vec<u8>>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let mut lines = Lines::open(file.path().as_os_str(), is_null).unwrap();
        std::iter::from_fn(|| lines.next().map_err(|it| it.to_string()).transpose()).collect()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "\u{feff}a b\r\né\r\n";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for content in ["a b\né\n".as_bytes(), "a b\né".as_bytes(), text.as_bytes(), &utf16] {
            assert_eq!(read(content, false).unwrap(), ["a b".as_bytes(), "é".as_bytes()]);
        }
    }

    #[test]
    fn other_bytes_are_kept() {
        assert_eq!(read(b"\xe9 \n\n a\n", false).unwrap(), [&b"\xe9 "[..], b"", b" a"]);
        assert_eq!(read(b"\xff\xfea\r\n\0b\r\0", true).unwrap(), [&b"\xff\xfea\r\n"[..], b"b\r"]);
    }

    #[test]
    fn what_cannot_be_arguments_is_refused_with_the_cause() {
        assert!(read(b"a\0b\0", false).unwrap_err().contains("add -0"));
        assert!(read(b"a\rb\r", false).unwrap_err().contains("CR alone"));
        assert!(read(&vec![b'a'; 1 << 20], false).unwrap_err().contains("over the limit"));
    }

    #[test]
    fn no_damaged_file_gives_an_argument_with_a_zero_byte() {
        let samples: [&[u8]; 2] = [b"\xef\xbb\xbfa b\r\nc\n", b"\xff\xfea\0\n\0"];
        jinni_mangle::bytes(&samples, 500, |content| {
            let [lines, words] = [false, true].map(|is_null| read(content, is_null));
            assert!(lines.iter().chain(&words).flatten().all(|argument| !argument.contains(&0)));
            lines.is_ok()
        });
    }
}
