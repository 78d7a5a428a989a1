//! Bringing a blob from a host into this process.

use std::{fs::File, io, path::Path};

use bytes::Bytes;
use jinni_proto::{
    BlobId,
    v1::{HostRef, Need, ReadRequest, Span, store_client::StoreClient},
};

use super::Courier;
use crate::{
    Error,
    tree::{Layout, Tree, unpack},
};

impl Courier {
    /// Downloads a blob that `host` has.
    pub async fn fetch(&self, host: &HostRef, blob: BlobId) -> Result<Bytes, Error> {
        if let Some(store) = &self.0.local {
            let pin = store.pin(self.user(), blob);
            pin.check().await?.then_some(()).ok_or_else(Error::absent)?;
            return Ok(map_file(&pin.path())?);
        }
        let mut content = Vec::new();
        if jinni_codec::make_room(&mut content, blob.size as usize).is_err() {
            return Err(Error::Lost(format!("there is no memory for {} bytes", blob.size)));
        }
        loop {
            let had = content.len();
            match self.read_on(host, blob, &mut content).await {
                Ok(()) => return Ok(content.into()),
                Err(Error::Host(_)) if content.len() > had => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn read_on(
        &self,
        host: &HostRef,
        blob: BlobId,
        content: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let layout = Layout::of(blob);
        let start = (content.len() as u64 / layout.piece_bytes) as u32;
        let need =
            Need { tree: !blob.is_transient, pieces: vec![Span { start, end: layout.count() }] };
        let request = ReadRequest { blob: Some(blob.to_wire()), need: Some(need), compress: false };
        let mut client = StoreClient::new(self.connect(host, self.relay()).await?);
        let (mut pieces, mut tree) = (client.read(request).await?.into_inner(), None);
        while (content.len() as u64) < blob.size {
            let piece = pieces.message().await?.ok_or_else(Error::broken_off)?;
            if !piece.tree.is_empty() {
                tree = Some(Tree::from_wire(blob, &piece.tree)?);
            } else if !piece.data.is_empty() {
                if layout.range(piece.index).start != content.len() as u64 {
                    return Err(Error::Damaged("its pieces came out of order".into()));
                }
                content.extend_from_slice(&unpack(blob, tree.as_ref(), piece)?);
            }
        }
        Ok(())
    }
}

/// Maps a file that nothing writes to: a blob, or a running executable.
#[allow(unsafe_code)]
pub fn map_file(path: &Path) -> io::Result<Bytes> {
    // SAFETY: a whole blob is read-only, and Linux refuses writes to a running executable.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&File::open(path)?)? }))
}
