//! One video stream in NUT, version 3: the container that ffmpeg reads and writes on a pipe with
//! any codec, and with exact timestamps. Holding the packets is what lets a video be cut, counted
//! and joined with no seeking and no rounding.

mod read;
mod write;

use jinni::Bytes;
use serde::{Deserialize, Serialize};

pub use self::{read::Reader, write::Writer};
use crate::Ratio;

const SIGNATURE: &[u8] = b"nut/multimedia container\0";

/// Every start code begins with this byte, and no frame does.
const START: u8 = b'N';
const MAIN: u64 = 0x4e4d_7a56_1f5f_04ad;
const STREAM: u64 = 0x4e53_1140_5bf2_f9db;
const SYNCPOINT: u64 = 0x4e4b_e4ad_eeca_4569;
const INFO: u64 = 0x4e49_ab68_b596_ba78;

/// A longer section has a checksum of its length, and a longer frame has no elided beginning.
const SHORT_BYTES: u64 = 4096;

mod flag {
    pub const KEY: u64 = 1;
    pub const CODED_PTS: u64 = 8;
    pub const STREAM_ID: u64 = 16;
    pub const SIZE_MSB: u64 = 32;
    pub const CHECKSUM: u64 = 64;
    pub const RESERVED: u64 = 128;
    pub const HEADER_INDEX: u64 = 1024;
    pub const MATCH_TIME: u64 = 2048;
    pub const CODED: u64 = 4096;
    pub const INVALID: u64 = 8192;
}

/// What a decoder must know before the first packet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    pub fourcc: Vec<u8>,
    /// The seconds in one unit of [`Packet::pts`].
    pub time_base: Ratio,
    /// How many pictures a decoder holds back to put them in order.
    pub decode_delay: u64,
    pub extradata: Vec<u8>,
    pub width: u64,
    pub height: u64,
    pub pixel_aspect: Ratio,
}

/// One coded picture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packet {
    /// When it is shown. It is never negative.
    pub pts: i64,
    pub is_key: bool,
    pub data: Bytes,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_come_back_as_written_and_a_cut_or_mangled_stream_is_at_worst_an_error() {
        let stream = Stream {
            fourcc: b"H264".into(),
            time_base: Ratio::new(1, 90_000),
            decode_delay: 2,
            extradata: vec![7; 5000],
            width: 1920,
            height: 1080,
            pixel_aspect: Ratio::new(4, 3),
        };
        let packets = [(0, 0), (1 << 40, 70_000), (3, 1)].map(|(pts, size)| Packet {
            pts,
            is_key: pts == 0,
            data: vec![START; size].into(),
        });
        let mut writer = Writer::new(Vec::new(), &stream, Ratio::new(25, 1)).unwrap();
        packets.iter().for_each(|packet| writer.write(packet).unwrap());
        let bytes = writer.into_inner();

        let reader = Reader::new(&bytes[..]).unwrap();
        assert_eq!(reader.stream, stream);
        assert_eq!(reader.collect::<Result<Vec<_>, _>>().unwrap(), packets);
        let cut = Reader::new(&bytes[..bytes.len() - 1]).unwrap();
        assert!(cut.collect::<Result<Vec<_>, _>>().is_err());

        let stream = Stream { extradata: vec![7], ..stream };
        let mut writer = Writer::new(Vec::new(), &stream, Ratio::new(25, 1)).unwrap();
        [0, 2, 2].iter().for_each(|place| writer.write(&packets[*place]).unwrap());
        jinni_mangle::bytes(&[writer.into_inner()], 20_000, |bytes| {
            Reader::new(bytes).is_ok_and(|mut reader| reader.all(|packet| packet.is_ok()))
        });
    }
}
