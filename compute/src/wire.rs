//! How a host and its runner reach each other.
//!
//! The runner starts with [`RUNNER_VARIABLE`] set and a Unix socket as its standard input. The
//! first byte on the socket carries the [`Turnstile`] and the [`Tunnel`].
//! Frames follow in both directions, each a
//! big-endian 32-bit length and a message of `runner.proto`.

use std::{
    io,
    os::{fd::AsFd, unix::net::UnixStream},
};

use bytes::{Buf, BytesMut};
use jinni_net::{Tunnel, descriptors};
use jinni_proto::{BlobId, limits::MESSAGE_BYTES};
use prost::Message;

use crate::Turnstile;

/// The running executable, even if a rebuild has replaced or deleted its file since.
pub const OWN_EXECUTABLE: &str = "/proc/self/exe";
/// Lists a program's builds for other kinds of machine, as `PATH` lists folders.
pub const BUILDS_VARIABLE: &str = "JINNI_BUILDS";
/// Tells a program that it is a runner. Its value is [`IN_MAIN`] or [`BEFORE_MAIN`].
pub const RUNNER_VARIABLE: &str = "JINNI_RUNNER";
/// The program's `main` is Jinni's, and will notice.
pub const IN_MAIN: &str = "main";
/// The program is a test harness, whose `main` must not start.
pub const BEFORE_MAIN: &str = "before-main";

/// Tasks yield to the machine's owner, and to the host's own lease renewals.
pub const NICENESS: i32 = 10;

const LENGTH_BYTES: usize = size_of::<u32>();

/// What a runner calls the file in which it leaves a blob that a task has made.
pub fn result_name(task: u64, blob: BlobId) -> String {
    format!("{task}-{blob}")
}

/// Appends one frame to `buffer`.
pub fn encode(message: &impl Message, buffer: &mut Vec<u8>) {
    let start = buffer.len();
    buffer.extend([0; LENGTH_BYTES]);
    message.encode(buffer).expect("a Vec grows as needed");
    let length = (buffer.len() - start - LENGTH_BYTES) as u32;
    buffer[start..][..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
}

/// Takes one frame from the front of `buffer`, if all of it is there.
pub fn decode<M: Message + Default>(buffer: &mut BytesMut) -> io::Result<Option<M>> {
    let Some((length, rest)) = buffer.split_first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    if length > MESSAGE_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is over the size limit"));
    }
    if rest.len() < length {
        return Ok(None);
    }
    buffer.advance(LENGTH_BYTES);
    Ok(Some(M::decode(buffer.split_to(length).freeze())?))
}

pub(crate) fn send_gear(
    socket: &UnixStream,
    turnstile: &Turnstile,
    tunnel: &Tunnel,
) -> io::Result<()> {
    descriptors::send(socket, &[0], &[turnstile.descriptor(), tunnel.as_fd()])
}

/// For the runner: reads the first byte.
pub fn receive_gear(socket: &UnixStream) -> io::Result<(Turnstile, Tunnel)> {
    let (_, [turnstile, tunnel]) = descriptors::receive(socket, &mut [0])?;
    Ok((Turnstile::open(turnstile)?, tunnel.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mangled_frames_are_read_or_refused() {
        use jinni_proto::v1::{FromRunner, Outcome, Results, from_runner::Frame};
        let outcomes = vec![Outcome { id: 7, value: "value".into(), ..Outcome::default() }];
        let frame = Some(Frame::Results(Results { outcomes, ..Results::default() }));
        let mut stream = Vec::new();
        (0..2).for_each(|_| encode(&FromRunner { frame: frame.clone() }, &mut stream));
        jinni_mangle::bytes(&[stream], 3000, |bytes| {
            let mut buffer = BytesMut::from(bytes);
            while let Ok(Some(FromRunner { .. })) = decode(&mut buffer) {}
            buffer.is_empty()
        });
    }
}
