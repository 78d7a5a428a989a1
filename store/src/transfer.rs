//! The caller's side of a transfer, and the chunks that both sides check.

use std::io;

use bytes::Bytes;
use futures::{StreamExt, stream};
use jinni_net::Connection;
use jinni_proto::{
    BlobId, NodeId,
    limits::CHUNK_BYTES,
    v1::{BlobRequest, Chunk, PutRequest, store_client::StoreClient},
};
use tonic::Status;

/// The fastest level that still halves an executable.
const ZSTD_LEVEL: i32 = 1;

/// Cuts `content` into chunks, without copying it.
pub fn plain_chunks(content: &Bytes) -> Vec<Chunk> {
    let chunk = |part| Chunk { data: content.slice_ref(part), compressed: false };
    content.chunks(CHUNK_BYTES).map(chunk).collect()
}

/// Cuts `content` into chunks and compresses each.
pub fn compressed_chunks(content: &[u8]) -> io::Result<Vec<Chunk>> {
    let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
    let chunk = |part| {
        let data = compressor.compress(part)?.into_boxed_slice().into();
        Ok(Chunk { data, compressed: true })
    };
    content.chunks(CHUNK_BYTES).map(chunk).collect()
}

/// Whether `host` needs a blob and lacks it. `via` leads to it, or to a broker that reaches it.
pub async fn wants(via: Connection, host: NodeId, blob: BlobId) -> Result<bool, Status> {
    Ok(StoreClient::new(via).wants(request(host, blob)).await?.get_ref().wanted)
}

/// Uploads a blob that `host` wants. `via` leads to that host, or to a broker that reaches it.
pub async fn put(
    via: Connection,
    host: NodeId,
    blob: BlobId,
    chunks: Vec<Chunk>,
) -> Result<(), Status> {
    let header = PutRequest { blob: Some(request(host, blob)), chunk: None };
    let body = chunks.into_iter().map(|chunk| PutRequest { blob: None, chunk: Some(chunk) });
    StoreClient::new(via).put(stream::iter([header]).chain(stream::iter(body))).await?;
    Ok(())
}

/// Downloads and verifies a blob. `via` leads to `host`, or to a broker that reaches it.
pub async fn get(via: Connection, host: NodeId, blob: BlobId) -> Result<Bytes, Status> {
    let mut chunks = StoreClient::new(via).get(request(host, blob)).await?.into_inner();
    let mut content = Vec::new();
    content.try_reserve_exact(blob.size as usize).map_err(|_| {
        Status::resource_exhausted(format!("no memory for a result of {} bytes", blob.size))
    })?;
    let mut verifier = Verifier::new(blob);
    while let Some(chunk) = chunks.message().await? {
        content.extend_from_slice(&verifier.accept(chunk)?);
    }
    verifier.finish()?;
    Ok(content.into())
}

fn request(host: NodeId, blob: BlobId) -> BlobRequest {
    BlobRequest { blob: Some(blob.to_wire()), host: host.to_wire() }
}

/// Checks that a run of chunks is the blob that was named.
pub(crate) struct Verifier {
    blob: BlobId,
    hasher: blake3::Hasher,
}

impl Verifier {
    pub fn new(blob: BlobId) -> Self {
        Self { blob, hasher: blake3::Hasher::new() }
    }

    /// Returns the chunk's content.
    pub fn accept(&mut self, chunk: Chunk) -> Result<Bytes, Status> {
        let content = match chunk {
            Chunk { data, compressed: false } => data,
            Chunk { data, compressed: true } => zstd::bulk::decompress(&data, CHUNK_BYTES)
                .map_err(|cause| Status::data_loss(format!("a chunk is damaged: {cause}")))?
                .into(),
        };
        if self.hasher.update(&content).count() > self.blob.size {
            return Err(Status::data_loss("the blob is longer than its stated size"));
        }
        Ok(content)
    }

    pub fn finish(self) -> Result<(), Status> {
        if self.hasher.count() != self.blob.size || self.hasher.finalize() != self.blob.hash {
            return Err(Status::data_loss("the blob does not match its hash"));
        }
        Ok(())
    }
}
