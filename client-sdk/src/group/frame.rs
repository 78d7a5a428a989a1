//! What parties send each other, as bytes on a stream.

use std::io;

use bytes::{Buf, Bytes};
use jinni_lookup::LEASE;
use jinni_proto::v1::{GroupHeader, group_header::Kind};
use prost::Message;
use serde::Serialize;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::timeout,
};

use super::{GroupError, Party};

/// The lengths of the header and the body.
const PREFIX_BYTES: usize = 4 + 8;
/// A length is believed up to this. Past it, memory grows only as bytes come.
const RESERVED_BYTES: u64 = 64 << 20;

impl Party {
    pub(super) fn to_wire(self) -> i64 {
        match self {
            Self::Owner => -1,
            Self::Rank(rank) => rank as i64,
        }
    }

    pub(super) fn from_wire(number: i64) -> Self {
        usize::try_from(number).map_or(Self::Owner, Self::Rank)
    }
}

/// A frame, ready to be written to any number of streams.
#[derive(Clone)]
pub(super) struct Frame {
    pub bytes: Bytes,
    body_start: usize,
}

impl Frame {
    /// A frame with no body. With no kind either, it is a heartbeat.
    pub fn signal(kind: impl Into<Option<Kind>>) -> Self {
        let head = head(kind.into());
        Self { body_start: head.len(), bytes: head.into() }
    }

    pub fn value<T: Serialize + ?Sized>(name: &str, value: &T) -> Result<Self, GroupError> {
        let mut bytes = head(Some(Kind::Value(name.into())));
        let body_start = bytes.len();
        jinni_codec::encode_into(&value, &mut bytes).map_err(|cause| GroupError::Encoding {
            name: name.into(),
            message: format!("it cannot be sent: {cause}"),
        })?;
        let length = (bytes.len() - body_start) as u64;
        bytes[4..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
        Ok(Self { bytes: bytes.into(), body_start })
    }

    pub fn body(&self) -> Bytes {
        self.bytes.slice(self.body_start..)
    }
}

fn head(kind: Option<Kind>) -> Vec<u8> {
    let header = GroupHeader { kind }.encode_to_vec();
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + header.len() + 64);
    bytes.extend((header.len() as u32).to_be_bytes());
    bytes.extend(0_u64.to_be_bytes());
    bytes.extend(header);
    bytes
}

/// The next frame's kind and body. It fails if nothing comes for a lease.
pub(super) async fn read(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<(Option<Kind>, Bytes)> {
    let mut prefix = read_exactly(stream, PREFIX_BYTES as u64).await?;
    let (header, body) = (prefix.get_u32(), prefix.get_u64());
    let mut rest = read_exactly(stream, body.saturating_add(header.into())).await?;
    Ok((GroupHeader::decode(rest.split_to(header as usize))?.kind, rest))
}

async fn read_exactly(stream: &mut (impl AsyncRead + Unpin), length: u64) -> io::Result<Bytes> {
    let mut bytes = Vec::with_capacity(length.min(RESERVED_BYTES) as usize);
    let mut rest = stream.take(length);
    while rest.limit() > 0 {
        match timeout(LEASE, rest.read_buf(&mut bytes)).await {
            Ok(Ok(1..)) => {}
            Ok(_) => return Err(io::Error::other("its connection broke")),
            Err(_) => {
                let silence = format!("it has been silent for {LEASE:?}");
                return Err(io::Error::new(io::ErrorKind::TimedOut, silence));
            }
        }
    }
    Ok(bytes.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mangled_frame_is_read_or_refused() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let frames = [Frame::signal(None), Frame::value("halo", &[1.5, 2.5]).unwrap()];
        jinni_mangle::bytes(&frames.map(|frame| frame.bytes), 2000, |mut bytes| {
            runtime.block_on(read(&mut bytes)).is_ok()
        });
    }
}
