//! Files of checksummed records, which tell a tail that a power cut has torn from other damage.
//!
//! After a line with the format's version, each record is its length and its CRC-32, both 32 bits
//! and little-endian, and then a protobuf message. The checksum covers the record's offset too.
//! A seal is a record with no message, and is written only once all before it has been synced. So
//! a bad record that a seal follows was once good, and is damage. Any other was never relied on.

use std::{
    fs::File,
    io::{self, BufReader, Read, Take},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use jinni_proto::limits::MESSAGE_BYTES;
use prost::Message;

const HEADER: &[u8; 16] = b"jinni journal 1\n";
const UNVERSIONED: &[u8] = b"jinni journal ";
/// In place of a length.
const SEAL: u32 = u32::from_le_bytes(*b"SEAL");
const HEAD_BYTES: usize = 8;
const RECORD_BYTES: u32 = 2 * MESSAGE_BYTES as u32;
const BUFFER_BYTES: usize = 64 << 10;

/// Why a job's file cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{} is damaged at byte {offset}", path.display())]
    Damaged { path: PathBuf, offset: u64 },
    #[error("{} is damaged, or is from a later version of Jinni", .0.display())]
    Version(PathBuf),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl Fault {
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}

impl From<Fault> for tonic::Status {
    fn from(fault: Fault) -> Self {
        Self::data_loss(fault.to_string())
    }
}

pub(super) struct Writer {
    file: File,
    length: u64,
    synced: u64,
}

impl Writer {
    /// Begins an empty file.
    pub fn new(file: File) -> io::Result<Self> {
        file.write_all_at(HEADER, 0)?;
        Ok(Self { file, length: HEADER.len() as u64, synced: 0 })
    }

    /// Goes on from the last good record, and drops a torn tail.
    pub fn resume(path: &Path, length: u64) -> io::Result<Self> {
        let file = File::options().write(true).open(path)?;
        file.set_len(length)?;
        // What a killed process wrote may not have reached the disk, and is about to be relied on.
        file.sync_all()?;
        Ok(Self { file, length, synced: length })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Its length without the last seal.
    pub fn synced(&self) -> u64 {
        self.synced
    }

    /// Adds records, which are safe only after the next [`commit`](Self::commit).
    pub fn append(&mut self, records: &[impl Message]) -> io::Result<()> {
        self.length += self.write(records)?;
        Ok(())
    }

    /// Adds records, and returns once they are on the disk. After an error it may be called again
    /// with the same ones, and writes them anew, since a failed sync may have dropped them.
    pub fn commit(&mut self, records: &[impl Message]) -> io::Result<()> {
        let written = self.write(records)?;
        self.file.sync_data()?;
        self.length += written;
        self.synced = self.length;
        // The next seal does as well.
        if self.file.write_all_at(&head(self.length, SEAL, &[]), self.length).is_ok() {
            self.length += HEAD_BYTES as u64;
        }
        Ok(())
    }

    fn write(&self, records: &[impl Message]) -> io::Result<u64> {
        let mut bytes = Vec::new();
        for record in records {
            let start = bytes.len();
            bytes.extend([0; HEAD_BYTES]);
            record.encode(&mut bytes)?;
            let (room, body) = bytes[start..].split_at_mut(HEAD_BYTES);
            room.copy_from_slice(&head(self.length + start as u64, body.len() as u32, body));
        }
        self.file.write_all_at(&bytes, self.length).map(|()| bytes.len() as u64)
    }
}

fn head(offset: u64, length: u32, body: &[u8]) -> [u8; HEAD_BYTES] {
    let mut checksum = crc32fast::Hasher::new();
    for part in [&offset.to_le_bytes()[..], &length.to_le_bytes(), body] {
        checksum.update(part);
    }
    (u64::from(checksum.finalize()) << 32 | u64::from(length)).to_le_bytes()
}

pub(super) struct Reader {
    path: PathBuf,
    /// It never reads ahead into what a writer has yet to finish.
    file: BufReader<Take<File>>,
    offset: u64,
    end: u64,
}

impl Reader {
    /// Reads a file as far as it now goes.
    pub fn open(path: &Path) -> Result<Self, Fault> {
        let mut reader = Self::open_growing(path)?;
        reader.extend(reader.file().metadata().map_err(Fault::at(path))?.len());
        Ok(reader)
    }

    /// Reads no record until it is told how far they go.
    pub fn open_growing(path: &Path) -> Result<Self, Fault> {
        let mut file = File::open(path).map_err(Fault::at(path))?.take(HEADER.len() as u64);
        let mut header = Vec::new();
        file.read_to_end(&mut header).map_err(Fault::at(path))?;
        let offset = header.len() as u64;
        if header == HEADER {
            let file = BufReader::with_capacity(BUFFER_BYTES, file);
            Ok(Self { path: path.into(), file, offset, end: offset })
        } else if header.len() == HEADER.len() && header.starts_with(UNVERSIONED) {
            Err(Fault::Version(path.into()))
        } else {
            Err(Fault::Damaged { path: path.into(), offset: 0 })
        }
    }

    /// There are whole records up to `end`.
    pub fn extend(&mut self, end: u64) {
        let more = end.saturating_sub(self.end);
        self.end += more;
        let file = self.file.get_mut();
        file.set_limit(file.limit() + more);
    }

    /// Where the last good record ends.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next record. Anything bad is damage.
    pub fn next<M: Message + Default>(&mut self) -> Result<Option<M>, Fault> {
        while self.offset < self.end {
            let mut found = [0; HEAD_BYTES];
            self.fill(&mut found)?;
            let length = u64::from_le_bytes(found) as u32;
            if length > RECORD_BYTES && length != SEAL {
                return Err(self.damage());
            }
            let mut body = vec![0; if length == SEAL { 0 } else { length as usize }];
            self.fill(&mut body)?;
            if found != head(self.offset, length, &body) {
                return Err(self.damage());
            }
            let size = (HEAD_BYTES + body.len()) as u64;
            let record = (length != SEAL).then(|| M::decode(Bytes::from(body))).transpose();
            let record = record.map_err(|_| Fault::Version(self.path.clone()))?;
            self.offset += size;
            if record.is_some() {
                return Ok(record);
            }
        }
        Ok(None)
    }

    /// The next record, which must be there.
    pub fn expect<M: Message + Default>(&mut self) -> Result<M, Fault> {
        self.next()?.ok_or_else(|| self.damage())
    }

    /// The next record of a file that may have been in use when the power failed.
    pub fn next_untorn<M: Message + Default>(&mut self) -> Result<Option<M>, Fault> {
        match self.next() {
            Err(Fault::Damaged { .. }) if !self.is_sealed().map_err(Fault::at(&self.path))? => {
                let (path, torn) = (self.path.display(), self.end - self.offset);
                tracing::warn!("{path} ends in {torn} bytes that were never finished");
                self.end = self.offset;
                Ok(None)
            }
            other => other,
        }
    }

    pub fn damage(&self) -> Fault {
        Fault::Damaged { path: self.path.clone(), offset: self.offset }
    }

    /// Whether a seal lies anywhere ahead.
    fn is_sealed(&self) -> io::Result<bool> {
        let mut part = Vec::new();
        for start in (self.offset..self.end).step_by(BUFFER_BYTES) {
            part.resize((self.end - start).min((BUFFER_BYTES + HEAD_BYTES) as u64) as usize, 0);
            self.file().read_exact_at(&mut part, start)?;
            let is_seal = |(found, offset): (&[u8], _)| {
                found.starts_with(&SEAL.to_le_bytes()) && found == head(offset, SEAL, &[])
            };
            if part.windows(HEAD_BYTES).zip(start..).any(is_seal) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Fault> {
        self.file.read_exact(bytes).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.damage(),
            _ => Fault::at(&self.path)(cause),
        })
    }

    fn file(&self) -> &File {
        self.file.get_ref().get_ref()
    }
}
