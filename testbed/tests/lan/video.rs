//! `jinni video` on several hosts: the same bytes with any number of them, and when one is lost.

use std::{
    env,
    fs::{self, File},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use jinni_testbed::{Direction, Machine, Process, Signal, executable, wait_until};

use crate::office::{Office, assert_mentions, compute};

const HEADER: &[u8] = b"YUV4MPEG2 W352 H288 F30:1\n";
const FRAME_BYTES: usize = 6 + 352 * 288 * 3 / 2;

/// Tiles of random greys that slide past, as a Y4M file.
fn clip(frames: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let greys: Vec<_> = (0..1024).map(|_| random.u8(40..200)).collect();
    let picture: Vec<_> = (0..2 * FRAME_BYTES)
        .map(|at| greys[(at % 352 / 11 + at / 352 / 9 * 32) % 1024] + (at % 7) as u8)
        .collect();
    let frame = |time: usize| [b"FRAME\n", &picture[355 * time..][..FRAME_BYTES - 6]].concat();
    [HEADER.to_vec(), (0..frames).map(frame).collect::<Vec<_>>().concat()].concat()
}

fn video(desk: &Machine, words: &str) -> Process {
    desk.jinni(&["video"].into_iter().chain(words.split_whitespace()).collect::<Vec<_>>())
}

fn encoded(desk: &Machine, words: &str) -> Vec<u8> {
    video(desk, &format!("in.y4m out --force {words}")).succeed();
    fs::read(desk.folder().join("out")).unwrap()
}

/// Hosts `a`, `b` and `c`, of which the last two come with their processes.
fn three_hosts(frames: usize) -> (Office, [(Machine, Process); 2], Vec<u8>) {
    let (office, clip) = (Office::new(), clip(frames));
    let others = ["b", "c"].map(|name| office.member(name)).map(|it| (it.clone(), compute(&it)));
    office.desk.wait_for_hosts(&["a", "b", "c"]);
    fs::write(office.desk.folder().join("in.y4m"), &clip).unwrap();
    (office, others, clip)
}

/// Starts the command with a pipe for its stdin, and the file `piped` for its stdout.
fn piped(desk: &Machine, words: &str) -> (Process, File) {
    let pipe = desk.folder().join("pipe");
    desk.shell(&format!("rm -f '{0}'; mkfifo '{0}'", pipe.display()));
    let script = format!("exec \"$0\" video - {words} <pipe >piped");
    let process = desk.start("sh", &["-c", &script, executable("jinni").to_str().unwrap()]);
    (process, File::create(pipe).unwrap())
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_bytes_do_not_depend_on_the_number_of_hosts() {
    let (office, _others, _) = three_hosts(130);
    let desk = &office.desk;
    let alone = encoded(desk, "--codec mpeg2 --local");
    for hosts in ["--on-grid", "--live", "--live --hosts 2 --no-group-send"] {
        assert!(encoded(desk, &format!("--codec mpeg2 {hosts}")) == alone, "{hosts}");
    }
    for mode in ["--codec mpeg1 --bitrate 1M", "--codec h261 --bitrate 1M --live --lossy-transit"] {
        let [spread, alone] =
            ["--on-grid", "--local"].map(|it| encoded(desk, &format!("{mode} {it}")));
        assert!(spread == alone, "{mode}");
    }

    desk.link(0).shape(50);
    let told = video(desk, "in.y4m out.m2v").succeed().stderr;
    assert_mentions(&told, &["this machine encodes them alone"]);
    assert!(fs::read(desk.folder().join("out.m2v")).unwrap() == alone);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_file_survives_the_host_that_is_killed_with_a_group_of_pictures_in_hand() {
    let (office, [(b, server), _], _) = three_hosts(250);
    let wanted = encoded(&office.desk, "--codec h261 --local");
    // Its first task then takes seconds to arrive.
    b.link(0).shape(10);
    let before = b.link(0).bytes(Direction::In);
    let job = video(&office.desk, "in.y4m out.h261 --on-grid");
    wait_until("b to be sent frames", || b.link(0).bytes(Direction::In) > before + 1_000_000);
    server.signal(Signal::KILL);
    job.succeed();
    assert!(fs::read(office.desk.folder().join("out.h261")).unwrap() == wanted);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_live_stream_flows_through_pipes_and_survives_the_loss_of_all_hosts_but_one() {
    let (office, others, clip) = three_hosts(60);
    let (desk, mode) = (&office.desk, "--codec mpeg2 --bitrate 2M --gop 30 --live");
    let wanted = encoded(desk, &format!("{mode} --local"));
    let (job, mut input) = piped(desk, &format!("- {mode}"));
    let written = || fs::read(desk.folder().join("piped")).unwrap_or_default();
    let pictures = || written().windows(4).filter(|it| *it == [0, 0, 1, 0]).count();
    let mut sent = 0;
    // One host goes in the middle of the first group of pictures, and one just into the second.
    for ((_, server), frames) in others.iter().zip([17, 35]) {
        let end = HEADER.len() + frames * FRAME_BYTES;
        input.write_all(&clip[std::mem::replace(&mut sent, end)..end]).unwrap();
        wait_until("all but the last B pictures to be out", || pictures() >= frames - 2);
        server.signal(Signal::KILL);
    }
    input.write_all(&clip[sent..]).unwrap();
    drop(input);
    assert_mentions(&job.succeed().stderr, &["is lost", "continuing on a\n", "60 frames", "p99"]);
    assert!(written() == wanted);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_signal_leaves_no_file_but_keeps_a_live_recording() {
    let (office, clip) = (Office::new(), clip(12));
    let desk = &office.desk;
    let files = |prefix: &str| {
        let names = fs::read_dir(desk.folder()).unwrap().map(|it| it.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with(prefix)).count()
    };
    let (job, mut input) = piped(desk, "out.m2v");
    input.write_all(&clip).unwrap();
    assert_eq!(files(".jinni-"), 1);
    job.signal(Signal::TERM);
    assert_eq!((job.wait().status.code(), files(".jinni-"), files("out")), (Some(130), 0, 0));

    let (job, mut input) = piped(desk, "out.m2v --live");
    // This is more than a pipe holds, so frames have been read when it returns.
    input.write_all(&clip).unwrap();
    job.signal(Signal::INT);
    job.wait_for_stderr("ending at the next frame");
    // As when the same Ctrl-C ends the camera's program in the middle of a frame.
    let _ = input.write_all(b"FRAME\n123");
    drop(input);
    job.succeed();
    assert_eq!((files(".jinni-"), files("out")), (0, 1));
}

/// Gives a machine an `ffmpeg` that notes each chunk in `log`, and adds `options` to it.
fn wrap_ffmpeg(machine: &Machine, log: &Path, options: &str) {
    let (path, wrapper) = (env::var("PATH").unwrap(), machine.folder().join("ffmpeg"));
    let script = format!(
        "#!/bin/bash
         PATH='{path}'
         [[ \"$*\" == *x264-params* ]] || exec ffmpeg \"$@\"
         echo {} >>'{}'
         exec ffmpeg \"${{@:1:$#-1}}\" {options} \"${{@: -1}}\"",
        machine.name(),
        log.display()
    );
    fs::write(&wrapper, script).unwrap();
    fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    machine.set_env("PATH", format!("{}:{path}", machine.folder().display()));
}

#[test]
#[ignore = "second tier: needs network namespaces and ffmpeg"]
fn chunks_go_only_to_hosts_with_the_encoder_and_only_a_bad_one_goes_again() {
    let office = Office::without_hosts();
    let (desk, log) = (&office.desk, office.lan.folder().join("chunks"));
    let [sound, faulty, bare] = ["sound", "faulty", "bare"].map(|name| office.member(name));
    wrap_ffmpeg(&sound, &log, "");
    wrap_ffmpeg(&faulty, &log, "-frames:v 7");
    bare.shell("mount --no-mtab --bind /dev/null \"$(command -v ffmpeg)\"");
    let make = "-v error -f lavfi -i testsrc2=s=320x240:d=16 -preset ultrafast -g 50 in.mp4";
    desk.start("ffmpeg", &make.split(' ').collect::<Vec<_>>()).succeed();
    let job = |words: &str| {
        video(desk, &format!("in.mp4 {words} --codec libx264 --preset ultrafast --chunk-frames 50"))
    };

    compute(&bare);
    desk.wait_for_hosts(&["bare"]);
    assert_mentions(
        &job("out.h264").fail().stderr,
        &["no host can run libx264", "bare: it has no ffmpeg"],
    );

    for machine in [&sound, &faulty] {
        compute(machine);
    }
    desk.wait_for_hosts(&["bare", "faulty", "sound"]);

    let told = job("out.h264").succeed().stderr;
    assert_mentions(
        &told,
        &["leaving out bare", "on faulty, ffmpeg made 7 frames of 50", "400 frames"],
    );
    assert!(!told.contains("on bare"), "a chunk went there, and failed: {told}");
    assert_eq!(fs::read_to_string(log).unwrap().matches("sound").count(), 8);

    job("alone.h264 --local").succeed();
    let [spread, alone] =
        ["out.h264", "alone.h264"].map(|it| fs::read(desk.folder().join(it)).unwrap());
    assert!(spread == alone);
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn a_file_and_a_live_stream_are_finished_when_the_brokers_machine_dies() {
    for mode in ["--codec mpeg2", "--codec mpeg2 --live"] {
        let (office, clip) = (Office::new(), clip(90));
        let (desk, _heirs) = (&office.desk, office.add_heirs());
        fs::write(desk.folder().join("in.y4m"), &clip).unwrap();
        let wanted = encoded(desk, &format!("{mode} --local"));
        let (job, mut input) = piped(desk, &format!("- {mode} --on-grid"));
        let written = || fs::read(desk.folder().join("piped")).unwrap_or_default();
        let (first, rest) = clip.split_at(HEADER.len() + 50 * FRAME_BYTES);
        input.write_all(first).unwrap();
        office.a.power_off();
        input.write_all(rest).unwrap();
        drop(input);
        job.succeed();
        assert!(written() == wanted, "{mode}");
    }
}
