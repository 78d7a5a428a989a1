//! Keeping a request's body, to send it again.

use bytes::{Bytes, BytesMut};
use futures::{FutureExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use tonic::body::Body;

/// tonic's default limit on a message.
const MAX_BYTES: usize = 4 << 20;

/// All of `body`, if it is small and complete already, as a unary call's is. Any other is given
/// back unharmed: waiting for a stream's end could wait for the server's reply.
pub(super) fn capture(mut body: Body) -> Result<Bytes, Body> {
    let mut data = BytesMut::new();
    let interruption = loop {
        match body.frame().now_or_never() {
            Some(None) => return Ok(data.freeze()),
            Some(Some(Ok(frame))) => match frame.data_ref() {
                Some(more) if data.len() + more.len() <= MAX_BYTES => data.extend_from_slice(more),
                _ => break Some(Ok(frame)),
            },
            Some(failure) => break failure,
            None => break None,
        }
    };
    let read = (!data.is_empty()).then(|| Ok(Frame::data(data.freeze())));
    let frames = stream::iter(read.into_iter().chain(interruption)).chain(BodyStream::new(body));
    Err(Body::new(StreamBody::new(frames)))
}

pub(super) fn replay(data: &Bytes) -> Body {
    Body::new(Full::new(data.clone()))
}

#[cfg(test)]
mod tests {
    use futures::{channel::mpsc, executor::block_on};

    use super::*;

    fn content(body: Body) -> Bytes {
        block_on(body.collect()).unwrap().to_bytes()
    }

    #[test]
    fn a_complete_body_is_kept_unless_it_is_large() {
        assert_eq!(capture(replay(&"small".into())).unwrap(), "small");
        let large = Bytes::from(vec![7; MAX_BYTES + 1]);
        assert!(content(capture(replay(&large)).unwrap_err()) == large);
    }

    #[test]
    fn a_body_that_is_still_coming_loses_nothing() {
        let (mut sender, frames) = mpsc::channel::<Result<_, tonic::Status>>(2);
        sender.try_send(Ok(Frame::data(Bytes::from("first ")))).unwrap();
        let body = capture(Body::new(StreamBody::new(frames))).unwrap_err();
        sender.try_send(Ok(Frame::data(Bytes::from("second")))).unwrap();
        drop(sender);
        assert_eq!(content(body), "first second");
    }
}
