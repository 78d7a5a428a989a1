//! What survives each format, and what is said of the rest.

use jinni_image::{Depth, Note};

use crate::desk::Desk;

/// A PNG file with this header, after `prepare`.
fn png(width: u32, height: u32, data: &[u8], prepare: impl FnOnce(&mut png::Info)) -> Vec<u8> {
    let (mut file, mut info) = (Vec::new(), png::Info::with_size(width, height));
    prepare(&mut info);
    let mut writer = png::Encoder::with_info(&mut file, info).unwrap().write_header().unwrap();
    writer.write_image_data(data).and_then(|()| writer.finish()).unwrap();
    file
}

fn profile_of(png: Vec<u8>) -> Option<Vec<u8>> {
    let reader = png::Decoder::new(std::io::Cursor::new(png)).read_info().unwrap();
    reader.info().icc_profile.as_deref().map(<[u8]>::to_vec)
}

#[test]
fn lossless_formats_keep_every_sample_of_every_layout() {
    let desk = Desk::new();
    for (samples, bits) in (1..=4).flat_map(|samples| [(samples, 8), (samples, 16)]) {
        desk.noise("in.pam", 37, 11, samples, bits);
        let expected = desk.samples("in.pam");
        let webp = (samples > 2 && bits == 8).then_some("webp");
        for extension in ["png", "TIFF", "pnm"].into_iter().chain(webp) {
            let name = format!("{samples}-{bits}.{extension}");
            assert_eq!(desk.image(&format!("in.pam {name}")).notes, []);
            assert_eq!(desk.samples(&name), expected, "{name}");
        }
    }
}

#[test]
fn what_a_format_cannot_hold_is_named() {
    let desk = Desk::new();
    let header = "P7\nWIDTH 2\nHEIGHT 1\nDEPTH 4\nMAXVAL 65535\nENDHDR\n";
    desk.write(
        "in.pam",
        [header.as_bytes(), b"\xff\xff\0\0\0\0\xff\xff\0\0\0\0\x12\x34\0\0"].concat(),
    );
    assert_eq!(desk.image("in.pam out.jpg").notes, [Note::DepthLost, Note::AlphaLost]);
    assert_eq!(desk.image("in.pam out.webp").output.depth, Depth::Eight);
    assert_eq!(desk.image("in.pam out.ppm").notes, [Note::AlphaLost]);
    assert_eq!(desk.samples("out.ppm"), [65535, 0, 0, 65535, 65535, 65535]);
    assert_eq!(desk.image("in.pam out.pgm").notes, [Note::AlphaLost, Note::ColourLost]);
    assert_eq!(desk.samples("out.pgm"), [13933, 65535]);
    assert!(desk.image("in.pam out.pbm").notes.contains(&Note::GreysLost));
    assert_eq!(desk.read("out.pbm"), b"P4\n2 1\n\x80");
}

#[test]
fn a_palette_becomes_colours_and_its_transparency_alpha() {
    let desk = Desk::new();
    let file = png(3, 1, &[0b0100_0100], |info| {
        (info.color_type, info.bit_depth) = (png::ColorType::Indexed, png::BitDepth::Two);
        (info.palette, info.trns) = (Some(vec![1, 2, 3, 4, 5, 6].into()), Some(vec![0].into()));
    });
    desk.write("misnamed.jpg", file);
    assert_eq!(desk.samples("misnamed.jpg"), [4, 5, 6, 255, 1, 2, 3, 0, 4, 5, 6, 255]);
}

#[test]
fn a_colour_profile_passes_through_every_format_and_turns_grey_with_the_image() {
    let mut icc = vec![7; 100_000];
    icc[16..20].copy_from_slice(b"RGB ");
    icc[128..156].copy_from_slice(b"\0\0\0\x02rTRC\0\0\x01\0\0\0\0\x0egTRC\0\0\x02\0\0\0\0\x0e");
    let desk = Desk::new();
    let file = png(1, 1, &[1, 2, 3], |info| {
        (info.color_type, info.icc_profile) = (png::ColorType::Rgb, Some(icc.clone().into()));
    });
    desk.write("a.png", file);
    for line in
        ["a.png b.jpg", "b.jpg c.tif blur=1", "c.tif d.webp", "d.webp e.png", "e.png f.png grey"]
    {
        assert_eq!(desk.image(line).notes, []);
    }
    assert!(profile_of(desk.read("e.png")) == Some(icc));
    let grey = profile_of(desk.read("f.png")).unwrap();
    assert_eq!(
        (&grey[16..20], &grey[128..144]),
        (&b"GRAY"[..], &b"\0\0\0\x01kTRC\0\0\x02\0\0\0\0\x0e"[..])
    );
    assert_eq!(desk.image("a.png g.ppm").notes, [Note::ProfileLost]);
}

#[test]
fn the_resolution_passes_through_png_jpeg_and_tiff() {
    let desk = Desk::new();
    let density = png::PixelDimensions { xppu: 11_811, yppu: 5906, unit: png::Unit::Meter };
    desk.write("a.png", png(1, 1, &[1], |info| info.pixel_dims = Some(density)));
    for line in ["a.png b.jpg", "b.jpg c.tif", "c.tif d.png"] {
        desk.image(line);
    }
    let reader = png::Decoder::new(std::io::Cursor::new(desk.read("d.png"))).read_info().unwrap();
    assert_eq!(reader.info().pixel_dims.map(|it| (it.xppu, it.yppu)), Some((11_811, 5906)));
}

#[test]
fn each_exif_orientation_is_turned_upright() {
    let upright: [[u16; 6]; 8] = [
        [1, 2, 3, 4, 5, 6],
        [3, 2, 1, 6, 5, 4],
        [6, 5, 4, 3, 2, 1],
        [4, 5, 6, 1, 2, 3],
        [1, 4, 2, 5, 3, 6],
        [4, 1, 5, 2, 6, 3],
        [6, 3, 5, 2, 4, 1],
        [3, 6, 2, 5, 1, 4],
    ];
    let desk = Desk::new();
    for (tag, expected) in (1..).zip(upright) {
        let exif =
            [b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0", &[tag, 0, 0, 0, 0, 0, 0, 0][..]];
        let exif = Some(exif.concat().into());
        desk.write("in.png", png(3, 2, &[1, 2, 3, 4, 5, 6], |info| info.exif_metadata = exif));
        assert_eq!(desk.image("in.png out.png").output.width, if tag < 5 { 3 } else { 2 });
        assert_eq!(desk.samples("out.png"), expected, "orientation {tag}");
    }
}

#[test]
fn pnm_is_read_however_it_is_written() {
    let desk = Desk::new();
    let files: [&[u8]; 9] = [
        b"P5 3 1 255 \xff\x00\xff",
        b"P5\r\n3 1\r\n255\r\n\xff\x00\xff",
        b"P5\n# made by hand\n3\t1 # size\n255\n\xff\x00\xff\n",
        b"P5 3 1 15\n\x0f\x00\x0f",
        b"P2\r3 1\r# old Mac\r100\r100 0\r100",
        b"P1 3 1 010",
        b"P1\r\n3 1\r\n0 1 0\r\n",
        b"P4 3 1\n\x5f",
        b"P7\n# note\nHEIGHT 1\nWIDTH 3\nDEPTH 1\nMAXVAL 1\nTUPLTYPE BLACKANDWHITE\nENDHDR\n\x01\x00\x01",
    ];
    for file in files {
        desk.write("in.pnm", file);
        assert_eq!(desk.samples("in.pnm"), [255, 0, 255], "{}", file.escape_ascii());
    }
    desk.write("in.pnm", b"P5 2 1 255\r\n\x20");
    assert_eq!(desk.samples("in.pnm"), [10, 32]);
    desk.write("in.pnm", b"P5 2 1 1023\n\x03\xff\x02\x00");
    assert_eq!(desk.samples("in.pnm"), [65535, 32800]);
    for (file, reason) in
        [("P2 0 1 255 ", "no pixels"), ("P2 1 1 0 0", "from 1 to"), ("P2 1 1 9 \x1b", "\\x1b")]
    {
        desk.write("in.pnm", file);
        desk.assert_refused("in.pnm out.png", reason);
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_called_truncated() {
    let desk = Desk::new();
    desk.noise("in.pam", 90, 70, 3, 8);
    for extension in ["png", "jpg", "tif", "webp", "ppm", "pbm"] {
        desk.image(&format!("in.pam whole.{extension}"));
        let whole = desk.read(&format!("whole.{extension}"));
        for len in [13, 40, whole.len() / 3, whole.len() * 9 / 10, whole.len() - 30] {
            desk.write(&format!("cut.{extension}"), &whole[..len]);
            desk.assert_refused(&format!("cut.{extension} out.png blur=1"), "truncated");
        }
    }
}

#[test]
fn a_damaged_header_gives_an_image_or_an_error_and_never_a_panic() {
    let (desk, mut rng) = (Desk::new(), fastrand::Rng::with_seed(5));
    desk.noise("in.pam", 20, 10, 3, 8);
    for extension in ["png", "jpg", "tif", "webp", "pam"] {
        desk.image(&format!("in.pam whole.{extension}"));
        let mut refusals = 0;
        for _ in 0..40 {
            let mut file = desk.read(&format!("whole.{extension}"));
            file[rng.usize(..220)] ^= 1 << rng.u8(..8);
            desk.write("damaged", file);
            refusals += usize::from(desk.attempt("damaged out.pam resize=4x4").is_err());
        }
        assert!(refusals > 0, "{extension}");
    }
}

#[test]
fn a_jpeg_that_is_cut_short_and_has_an_end_marker_is_called_truncated() {
    let desk = Desk::new();
    desk.noise("in.pam", 90, 70, 3, 8);
    desk.image("in.pam whole.jpg");
    let whole = desk.read("whole.jpg");
    desk.write("cut.jpg", [&whole[..whole.len() / 2], &[0xff, 0xd9]].concat());
    desk.assert_refused("cut.jpg out.png", "truncated");
    desk.write("grey.pgm", [&b"P5 2 2 255 "[..], &[128; 4]].concat());
    desk.image("grey.pgm grey.jpg");
    desk.image("grey.jpg out.png");
}

#[test]
fn a_cameras_resolution_is_read_from_exif() {
    let desk = Desk::new();
    desk.noise("in.pam", 8, 8, 3, 8);
    desk.image("in.pam plain.jpg");
    let entry = |tag: u8| [1, tag, 0, 5, 0, 0, 0, 1, 0, 0, 0, 38];
    let fields = [&b"Exif\0\0MM\0*\0\0\0\x08\0\x02"[..], &entry(0x1a), &entry(0x1b), &[0; 4]];
    let exif = [&fields.concat()[..], &300_u32.to_be_bytes(), &1_u32.to_be_bytes()].concat();
    let (plain, segment) = (desk.read("plain.jpg"), [0xff, 0xe1, 0, exif.len() as u8 + 2]);
    desk.write("camera.jpg", [&plain[..2], &segment, &exif, &plain[2..]].concat());
    desk.image("camera.jpg out.png");
    let reader = png::Decoder::new(std::io::Cursor::new(desk.read("out.png"))).read_info().unwrap();
    assert_eq!(reader.info().pixel_dims.map(|it| it.xppu), Some(11_811));
}

#[test]
fn hdr_marks_stay_in_a_png_and_their_loss_elsewhere_is_told() {
    let (desk, mut file) = (Desk::new(), Vec::new());
    let mut writer = png::Encoder::new(&mut file, 1, 1).write_header().unwrap();
    writer.write_chunk(png::chunk::cICP, &[9, 16, 0, 1]).unwrap();
    writer.write_image_data(&[7]).unwrap();
    writer.finish().unwrap();
    desk.write("hdr.png", file);
    assert_eq!(desk.image("hdr.png same.png").notes, []);
    assert_eq!(desk.image("same.png other.tif").notes, [jinni_image::Note::ProfileLost]);
}
