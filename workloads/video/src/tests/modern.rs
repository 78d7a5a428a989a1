//! ffmpeg's encoders, in chunks. With lossless settings, every frame must come back as it was.

use super::studio::Studio;
use crate::{Library, Method, Modern};

const OPEN_GROUPS: &str = "-c:v libx264 -preset veryfast -x264-params open-gop=1:keyint=20:scenecut=0:b-adapt=0:bframes=3";

fn method(library: Library, preset: &str, arguments: &str) -> Method {
    let arguments = arguments.split_whitespace().map(Into::into).collect();
    let chunk_frames = 48.try_into().ok();
    Method::Modern(Modern {
        preset: Some(preset.into()),
        arguments,
        chunk_frames,
        ..Modern::new(library)
    })
}

/// `is_cut` says whether the source's own packets should travel.
#[track_caller]
fn assert_kept(studio: &Studio, input: &str, output: &str, is_cut: bool) {
    let lossless = method(Library::X264, "ultrafast", "-qp 0");
    let (summary, notes) = studio.run(input, output, lossless).unwrap();
    assert_eq!(notes.iter().any(|note| note.contains("FFV1")), !is_cut, "{notes:?}");
    let (source, made) = (studio.timeline(input), studio.timeline(output));
    made.assert_timed_as(&source);
    assert_eq!(made.pictures, source.pictures);
    assert!(
        summary.frames == made.pictures.len() as u64 && summary.psnr.is_infinite(),
        "{summary:?}"
    );
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn open_groups_edit_lists_and_rotation_lose_no_frame() {
    let studio = Studio::new();
    studio.make("whole.mp4", &format!("PICTURES:130 SOUND {OPEN_GROUPS} -c:a mp2"));
    studio.make("-cut:.mp4", "-ss 0.9 -i whole.mp4 -c copy -metadata:s:v rotate=90");
    assert_kept(&studio, "-cut:.mp4", "-out:.mkv", true);
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn a_few_frames_after_the_last_key_frame_are_kept() {
    let studio = Studio::new();
    studio.make("in.mkv", &format!("PICTURES:56 {OPEN_GROUPS}:keyint=50"));
    assert_kept(&studio, "in.mkv", "out.mkv", true);
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn a_varying_frame_rate_and_late_sound_keep_their_times() {
    let studio = Studio::new();
    let uneven = "-vf select=mod(n\\,7)*mod(n\\,5) -fps_mode passthrough";
    studio.make("in.ts", &format!("PICTURES:150 -itsoffset 0.7 SOUND {uneven} {OPEN_GROUPS}"));
    assert_kept(&studio, "in.ts", "out.mp4", true);
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn what_cannot_be_cut_travels_without_loss() {
    let studio = Studio::new();
    studio.make("in.mkv", "-itsoffset 0.2 PICTURES:60 SOUND -c:v mpeg4 -bf 2 -c:a mp2");
    assert_kept(&studio, "in.mkv", "out.mkv", false);
    studio.make("in.y4m", "PICTURES:60 -pix_fmt yuv444p10le -strict -1");
    assert_kept(&studio, "in.y4m", "out.mp4", true);
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn each_encoder_keeps_depth_colour_and_timing() {
    let studio = Studio::new();
    let colour =
        "-color_primaries bt2020 -color_trc smpte2084 -colorspace bt2020nc -color_range pc";
    let hdr = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1):max-cll=1000,400";
    let x265 = "-c:v libx265 -preset ultrafast -x265-params log-level=error:keyint=50";
    let pictures = "PICTURES:56 SOUND -vf scale=96:64,setsar=4/3 -pix_fmt yuv420p10le -c:a mp2";
    studio.make("in.mkv", &format!("{pictures} {colour} {x265}:{hdr}"));
    let source = studio.timeline("in.mkv");
    for (library, preset, output) in [
        (Library::X264, "veryfast", "a.mp4"),
        (Library::X265, "ultrafast", "b.mkv"),
        (Library::SvtAv1, "12", "c.mkv"),
    ] {
        let (summary, _) = studio.run("in.mkv", output, method(library, preset, "")).unwrap();
        assert!(summary.psnr > 25.0 && summary.measured_frames == 8, "{summary:?}");
        studio.timeline(output).assert_timed_as(&source);
        let told = studio.probe(output, "-show_streams") + &studio.headers(output);
        for fact in [
            "yuv420p10le",
            "=bt2020\n",
            "=smpte2084",
            "=bt2020nc",
            "=pc",
            "ratio=4:3",
            "1111101000 = 1000\n",
            "luminance",
        ] {
            assert!(told.contains(fact), "{library:?} lost {fact:?}:\n{told}");
        }
    }
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn hdr10_inside_an_h264_bitstream_is_kept() {
    let studio = Studio::new();
    let hdr = "mastering-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1):cll=1000,400";
    let x264 = "-pix_fmt yuv420p10le -c:v libx264 -preset ultrafast -x264-params";
    studio.make("in.mp4", &format!("PICTURES:3 {x264} {hdr}"));
    studio.run("in.mp4", "out.mkv", method(Library::X265, "ultrafast", "")).unwrap();
    let told = studio.probe("out.mkv", "-show_frames");
    for fact in [
        "green_x=13250/",
        "red_y=16000/",
        "white_point_x=15635/",
        "max_luminance=10000000/",
        "min_luminance=1/",
        "max_content=1000\n",
        "max_average=400\n",
    ] {
        assert!(told.contains(fact), "{fact:?} is lost:\n{told}");
    }
}

#[test]
#[ignore = "second tier: needs ffmpeg"]
fn what_would_change_the_frames_is_refused() {
    let studio = Studio::new();
    let refresh = "-preset ultrafast -x264-params intra-refresh=1:keyint=50";
    studio.make("in.mkv", &format!("PICTURES:80 -pix_fmt yuv444p -c:v libx264 {refresh}"));
    for (method, cause) in [
        (method(Library::SvtAv1, "12", ""), "cannot keep the pixel format yuv444p"),
        (method(Library::X264, "ultrafast", "-vf framestep=2"), "made 25 frames of 50"),
        (method(Library::X264, "ultrafast", ""), "--decode-here"),
    ] {
        let message = studio.run("in.mkv", "out.mkv", method).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!(studio.files(), ["in.mkv"]);
    }
}
