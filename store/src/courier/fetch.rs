//! Bringing a blob from a host into this process.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use bytes::Bytes;
use jinni_proto::{
    BlobId,
    v1::{HostRef, Need, ReadRequest, Span, store_client::StoreClient},
};

use super::Courier;
use crate::{
    Error, Original, Pin,
    tree::{Layout, Tree, unpack},
};

impl Courier {
    /// Downloads a blob that `host` has.
    pub async fn fetch(&self, host: &HostRef, blob: BlobId) -> Result<Bytes, Error> {
        if let Some(pin) = self.pin_here(blob).await? {
            return Ok(map_file(&pin.path())?);
        }
        let mut content = Vec::new();
        if jinni_codec::make_room(&mut content, blob.size as usize).is_err() {
            return Err(Error::Lost(format!("there is no memory for {} bytes", blob.size)));
        }
        self.download(host, blob, &mut content).await.map(|()| content.into())
    }

    /// Downloads a transient blob that may not fit in memory, into a temporary file.
    pub async fn spool(&self, host: &HostRef, blob: BlobId) -> Result<Original, Error> {
        if let Some(pin) = self.pin_here(blob).await? {
            return Ok(Original::spooled(blob, File::open(pin.path())?));
        }
        let mut file = tempfile::tempfile().map_err(unkept)?;
        self.download(host, blob, &mut file).await.map(|()| Original::spooled(blob, file))
    }

    /// `None` unless the grid is embedded.
    async fn pin_here(&self, blob: BlobId) -> Result<Option<Pin>, Error> {
        let Some(pin) = self.0.local.as_ref().map(|store| store.pin(self.user(), blob)) else {
            return Ok(None);
        };
        pin.check().await?.then_some(Some(pin)).ok_or_else(Error::absent)
    }

    /// Writes a blob that a host in another process has to `sink`.
    pub async fn download(
        &self,
        host: &HostRef,
        blob: BlobId,
        sink: &mut impl Write,
    ) -> Result<(), Error> {
        let mut written = 0;
        loop {
            let had = written;
            match self.read_on(host, blob, sink, &mut written).await {
                Err(Error::Host(_)) if written > had => {}
                ended => return ended,
            }
        }
    }

    async fn read_on(
        &self,
        host: &HostRef,
        blob: BlobId,
        sink: &mut impl Write,
        written: &mut u64,
    ) -> Result<(), Error> {
        let layout = Layout::of(blob);
        let start = (*written / layout.piece_bytes) as u32;
        let need =
            Need { tree: !blob.is_transient, pieces: vec![Span { start, end: layout.count() }] };
        let request = ReadRequest { blob: Some(blob.to_wire()), need: Some(need), compress: false };
        let mut client = StoreClient::new(self.connect(host, self.relay()).await?);
        let (mut pieces, mut tree) = (client.read(request).await?.into_inner(), None);
        while *written < blob.size {
            let piece = pieces.message().await?.ok_or_else(Error::broken_off)?;
            if !piece.tree.is_empty() {
                tree = Some(Tree::from_wire(blob, &piece.tree)?);
            } else if !piece.data.is_empty() {
                if layout.range(piece.index).start != *written {
                    return Err(Error::Damaged("its pieces came out of order".into()));
                }
                let data = unpack(blob, tree.as_ref(), piece)?;
                sink.write_all(&data).map_err(unkept)?;
                *written += data.len() as u64;
            }
        }
        Ok(())
    }
}

/// This machine's fault, and not the host's.
fn unkept(cause: io::Error) -> Error {
    Error::Lost(format!("it cannot be kept in {}: {cause}", std::env::temp_dir().display()))
}

/// Maps a file that nothing writes to: a blob, or a running executable.
#[allow(unsafe_code)]
pub fn map_file(path: &Path) -> io::Result<Bytes> {
    // SAFETY: a whole blob is read-only, and Linux refuses writes to a running executable.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&File::open(path)?)? }))
}
