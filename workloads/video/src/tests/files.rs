//! Jobs from file to file with the macroblock encoder.

use std::fs;

use super::{studio::Studio, *};
use crate::{Job, Method};

fn mpeg2() -> Method {
    Method::Groups(settings(Codec::Mpeg2, 2))
}

fn y4m(tags: &str, frames: &[Frame]) -> Vec<u8> {
    let frames = frames.iter().flat_map(|frame| [b"FRAME\n", &frame.bytes()[..]].concat());
    format!("YUV4MPEG2 W64 H48 F25:1 {tags}\n").bytes().chain(frames).collect()
}

#[test]
fn bad_input_is_named_and_leaves_no_file() {
    let (studio, frames) = (Studio::new(), clips::scene(&format(64, 48), 3, 1));
    let whole = y4m("Ip", &frames);
    let h261 = || Method::Groups(Settings::new(Codec::H261));
    for (input, output, method, cause) in [
        (&whole[..whole.len() - 1], "out.m2v", mpeg2(), "frame 3 ends after 4607 of its 4608"),
        (&y4m("C444", &[]), "out.m2v", mpeg2(), "pixel format C444"),
        (&y4m("C420p10", &[]), "out.m2v", mpeg2(), "pixel format C420p10"),
        (&y4m("Ip", &[]), "out.m2v", mpeg2(), "no frames"),
        (&[], "out.m2v", mpeg2(), "is empty"),
        (&whole, "out.h261", h261(), "cannot hold 64x48"),
        (&whole, "out.m1v", mpeg2(), "is a name for MPEG-1"),
        (&whole, "out.m3u8", mpeg2(), "many files"),
        (&whole, "out.ts", h261(), "cannot hold h261"),
        (&whole, "absent/out.m2v", mpeg2(), "cannot write"),
    ] {
        fs::write(studio.path("in.y4m"), input).unwrap();
        let message = studio.run("in.y4m", output, method).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!(studio.files(), ["in.y4m"]);
    }
}

#[test]
fn a_file_is_replaced_only_by_force_and_only_by_a_whole_one() {
    let studio = Studio::new();
    let [input, output] = ["in.y4m", "out.m2v"].map(|name| studio.path(name));
    let whole = y4m("Ip", &clips::scene(&format(64, 48), 3, 1));
    let run = |job: &Job| job.open().and_then(|job| job.run(&studio.grid, drop));
    let plain = Job::new(&input, &output, mpeg2());
    let forced = Job { force: true, ..plain.clone() };

    fs::write(&input, &whole).unwrap();
    let overtaken = plain.open().unwrap();
    fs::write(&output, "old").unwrap();
    for refusal in [overtaken.run(&studio.grid, drop), run(&plain)] {
        assert!(refusal.unwrap_err().to_string().contains("--force"));
    }
    let itself = run(&Job { input: output.clone(), ..forced.clone() });
    assert!(itself.unwrap_err().to_string().contains("is the input too"));
    let undermined = forced.open().unwrap();
    fs::write(&input, &whole[..5000]).unwrap();
    assert!(undermined.run(&studio.grid, drop).is_err());
    assert_eq!(fs::read(&output).unwrap(), b"old");

    assert_eq!(run(&Job { salvage: true, ..forced.clone() }).unwrap().frames, 1);
    fs::write(&input, &whole).unwrap();
    assert_eq!(run(&forced).unwrap().frames, 3);
    assert!(fs::read(&output).unwrap().starts_with(&[0, 0, 1, 0xb3]));
    assert_eq!(studio.files(), ["in.y4m", "out.m2v"]);
}

#[test]
fn a_missed_bit_rate_and_a_changed_shape_are_told() {
    let studio = Studio::new();
    fs::write(studio.path("in.y4m"), y4m("A9:1", &clips::scene(&format(64, 48), 3, 1))).unwrap();
    let starved = Settings { rate: Rate::Bitrate(1000), ..Settings::new(Codec::Mpeg2) };
    let (_, notes) = studio.run("in.y4m", "out.m2v", Method::Groups(starved)).unwrap();
    assert!(
        notes[0].contains("shape of the pixels") && notes[1].contains("not the 1 asked"),
        "{notes:?}"
    );
    assert_eq!(
        studio
            .run("in.y4m", "out.m1v", Method::Groups(Settings::new(Codec::Mpeg1)))
            .unwrap()
            .1
            .len(),
        1
    );
}

#[test]
fn full_range_samples_are_scaled_to_video_range() {
    let (studio, format) = (Studio::new(), format(64, 48));
    let flat = |luma, chroma| {
        Frame::new(&format, [vec![luma; 3072], vec![chroma; 1536]].concat()).unwrap()
    };
    let frames = [flat(0, 128), flat(255, 255)];
    fs::write(studio.path("in.y4m"), y4m("XCOLORRANGE=FULL", &frames)).unwrap();
    let read = crate::Frames::open(&studio.path("in.y4m")).unwrap();
    assert!(read.notes[0].contains("full-range"));
    for (frame, wanted) in read.zip([flat(16, 128), flat(235, 240)]) {
        assert!(matches!(frame, Ok(crate::Input::Frame(frame)) if frame == wanted));
    }
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn a_container_has_the_same_pictures_and_every_track_in_step() {
    let studio = Studio::new();
    fs::write(studio.path("s.srt"), "1\n00:00:01,000 --> 00:00:01,500\nHello\n").unwrap();
    let chapter = ";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/10\nSTART=5\nEND=15\ntitle=Middle\n";
    fs::write(studio.path("c.txt"), chapter).unwrap();
    studio.make("-a: 50%.mkv", "-itsoffset 0.4 PICTURES:40 SOUND -i s.srt -i c.txt -map 0 -map 1 -map 1 -map 2 -c:v ffv1 -c:a mp2 -metadata:s:a:1 language=hun");
    let source = studio.timeline("-a: 50%.mkv");
    let h261 = Method::Live(Settings::new(Codec::H261), crate::Live::default());
    for (bare, contained, method) in [("o.m2v", "-b:.mp4", mpeg2()), ("o.h261", "o.mkv", h261)] {
        studio.run("-a: 50%.mkv", bare, method.clone()).unwrap();
        let (_, notes) = studio.run("-a: 50%.mkv", contained, method).unwrap();
        let made = studio.timeline(contained);
        made.assert_timed_as(&source);
        assert_eq!(made.pictures, studio.timeline(bare).pictures);
        let told =
            studio.probe(contained, "-show_streams -show_chapters -show_packets -select_streams s");
        assert!(told.contains("title=Middle") && told.contains("pts_time=1.0"), "{told}");
        assert!(
            studio.probe(contained, "-show_streams -select_streams a:1").contains("language=hun")
        );
        assert_eq!(notes.iter().any(|it| it.contains("is converted")), contained.ends_with("mp4"));
    }
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn what_ffmpeg_reads_is_refused_if_cut_short_or_without_video() {
    let studio = Studio::new();
    studio.make("sound.wav", "SOUND");
    for (name, options) in
        [("cut.mkv", ""), ("cut.mp4", "-movflags faststart"), ("cut.ts", "-qp 1")]
    {
        studio.make(name, &format!("PICTURES:40 -c:v libx264 -preset ultrafast {options}"));
        let whole = fs::read(studio.path(name)).unwrap();
        fs::write(studio.path(name), &whole[..whole.len() * 2 / 3]).unwrap();
    }
    let x264 = Method::Modern(crate::Modern::new(crate::Library::X264));
    for (input, method, cause) in [
        ("cut.mkv", x264.clone(), "truncated"),
        ("cut.ts", x264, "truncated"),
        ("cut.ts", mpeg2(), "truncated"),
        ("cut.mp4", mpeg2(), "truncated"),
        ("sound.wav", mpeg2(), "has no video"),
    ] {
        let message = studio.run(input, "out.mkv", method).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert_eq!(studio.files(), ["cut.mkv", "cut.mp4", "cut.ts", "sound.wav"]);
    let job = Job::new(studio.path("cut.mkv"), studio.path("out.m2v"), mpeg2());
    let salvaged = Job { salvage: true, ..job }.open().unwrap().run(&studio.grid, drop);
    assert!((10..40).contains(&salvaged.unwrap().frames));
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn a_cut_between_packets_is_refused_where_the_container_declares_a_length() {
    let studio = Studio::new();
    let open = |name: &str, salvage| {
        let job = Job::new(studio.path(name), studio.path("out.m2v"), mpeg2());
        Job { salvage, ..job }.open().map(drop).map_err(|it| it.to_string())
    };
    for (name, options) in [
        ("a.nut", ""),
        ("a.avi", "-bf 2"),
        ("a.flv", "SOUND -c:a aac -shortest"),
        ("late.flv", "-output_ts_offset 100"),
        ("a.ivf", "-c:v libvpx -deadline realtime"),
        ("a.mxf", "-bf 2"),
        ("a.wmv", ""),
    ] {
        studio.make(name, &format!("PICTURES:20 {options}"));
        assert_eq!(open(name, false), Ok(()));
        let places = studio.probe(name, "-select_streams v -show_entries packet=pos -of csv=p=0");
        let cut = places.lines().filter_map(|it| it.trim_end_matches(',').parse().ok()).nth(14);
        let file = fs::File::options().write(true).open(studio.path(name)).unwrap();
        file.set_len(cut.unwrap()).unwrap();
        let refusal = open(name, false).unwrap_err();
        assert!(refusal.contains("truncated") && refusal.contains("--salvage"), "{refusal}");
    }
    assert_eq!(open("a.avi", true), Ok(()));
    studio.make("streamed.avi", "PICTURES:5 -seekable 0");
    assert_eq!(open("streamed.avi", false), Ok(()));

    // Its last frame becomes padding, as where a capture program says to repeat the one before.
    studio.make("repeats.avi", "PICTURES:5");
    let mut avi = fs::read(studio.path("repeats.avi")).unwrap();
    let index = memchr::memmem::rfind(&avi, b"idx1").unwrap();
    let last = memchr::memmem::rfind(&avi[..index], b"00dc").unwrap();
    let padding = (index - last - 16) as u32;
    avi[last + 4..last + 16].copy_from_slice(&[[0; 4], *b"JUNK", padding.to_le_bytes()].concat());
    avi.last_chunk_mut::<4>().unwrap().fill(0);
    fs::write(studio.path("repeats.avi"), avi).unwrap();
    assert_eq!(open("repeats.avi", false), Ok(()));

    studio.make("long-sound.mp4", "PICTURES:5 SOUND -c:v mpeg4 -movflags faststart");
    let whole = fs::read(studio.path("long-sound.mp4")).unwrap();
    fs::write(studio.path("long-sound.mp4"), &whole[..whole.len() - 5000]).unwrap();
    let refusal = studio.run("long-sound.mp4", "out.mkv", mpeg2()).unwrap_err().to_string();
    assert!(refusal.contains("truncated"), "{refusal}");
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn a_live_job_can_be_stopped_unless_sound_would_run_on() {
    let studio = Studio::new();
    for (name, sound, can_stop) in [("silent.mp4", "", true), ("loud.mp4", "SOUND", false)] {
        studio.make(name, &format!("PICTURES:5 {sound} -c:v mpeg4 -shortest"));
        let live = Method::Live(settings(Codec::Mpeg2, 2), crate::Live::default());
        let job = Job::new(studio.path(name), studio.path("out.mkv"), live).open().unwrap();
        assert_eq!(job.stopper().is_some(), can_stop);
    }
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn opus_stays_in_step_in_matroska() {
    let studio = Studio::new();
    for (input, output) in [("in.mkv", "a.mkv"), ("in.mp4", "b.mkv")] {
        studio.make(input, "PICTURES:5 SOUND -c:v mpeg4 -c:a libopus -t 0.5");
        studio.run(input, output, mpeg2()).unwrap();
        studio.timeline(output).assert_timed_as(&studio.timeline(input));
    }
}
