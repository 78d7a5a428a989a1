//! Times `jinni video --live` on a simulated LAN: H.261, CIF, 30 frames/s, full search, four hosts.
//!
//! A frame's delay runs from the moment that a camera would have had it until its picture has been
//! read from the command's stdout, so it includes any time that the frame waited to be taken.

use std::{
    fs::{self, File},
    io::{Read, Write},
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use clap::Parser;
use jinni_testbed::{Addressing, Direction, Lan, Machine, checked, executable};

const HOSTS: [&str; 4] = ["a", "b", "c", "d"];
const RATE: u32 = 30;
const FRAME_BYTES: usize = b"FRAME\n".len() + 352 * 288 * 3 / 2;

/// Megabits a second on every link, the seconds of video, and further options.
const CASES: [(u32, u32, &str); 7] = [
    (100, 24, ""),
    (10, 1, ""),
    (10, 1, "--no-group-send"),
    (10, 12, "--lossy-transit"),
    (10, 12, "--lossy-transit --no-group-send"),
    (10, 12, "--lossy-transit=10 --bitrate 768k"),
    (10, 12, "--lossy-transit=10 --bitrate 768k --no-group-send"),
];

#[derive(Parser)]
struct Options {
    /// Videos that ffmpeg reads. They are scaled to CIF, joined and looped
    #[arg(required = true)]
    clips: Vec<PathBuf>,
    /// Only the cases with this many megabits a second
    #[arg(long)]
    mbit: Option<u32>,
}

fn main() -> anyhow::Result<()> {
    let (options, lan) = (Options::parse(), Lan::new());
    let mut pictures = Vec::new();
    for clip in &options.clips {
        let raw = lan.folder().join("clip.yuv");
        let mut ffmpeg = Command::new("ffmpeg");
        ffmpeg.args(["-v", "error", "-y", "-i"]).arg(std::path::absolute(clip)?);
        checked(
            ffmpeg.args(["-frames:v", "150", "-s", "352x288", "-pix_fmt", "yuv420p"]).arg(&raw),
        );
        pictures.extend(fs::read(raw)?.chunks(FRAME_BYTES - 6).map(|it| [b"FRAME\n", it].concat()));
    }

    let segment = lan.segment(Addressing::V4);
    let (desk, hosts) =
        (lan.machine("desk", &[&segment]), HOSTS.map(|it| lan.machine(it, &[&segment])));
    hosts[0].serve(&["up", "--new", "--slots", "1"]);
    let token = hosts[0].invite();
    desk.join(&token);
    for host in &hosts[1..] {
        host.join(&token);
        host.serve(&["compute", "--slots", "1"]);
    }
    desk.wait_for_hosts(&HOSTS);

    println!(
        "| Links | Options | Frames/s | Sent by the client | Delay, p50 | p99 | Late frames |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (mbit, seconds, words) in
        CASES.into_iter().filter(|it| options.mbit.is_none_or(|only| only == it.0))
    {
        hosts.iter().chain([&desk]).for_each(|machine| shape(machine, mbit));
        let (count, before) = ((seconds * RATE) as usize, desk.link(0).bytes(Direction::Out));
        let mut delays = stream(&desk, words, pictures.iter().cycle().take(count))?;
        ensure!(delays.len() == count, "{} pictures came of {count}", delays.len());
        let period = Duration::from_secs(1) / RATE;
        let took = (period * (count as u32 - 1) + delays[count - 1].max(period)).as_secs_f64();
        let sent = (desk.link(0).bytes(Direction::Out) - before) as f64 / count as f64 / 1e3;
        // A frame is late if it is not out when the next one comes.
        let late = Vec::from_iter((0..count).filter(|frame| delays[*frame] > period));
        eprintln!("the first late frames: {:?}", &late[..late.len().min(10)]);
        let late = late.len();
        delays.sort();
        let [p50, p99] =
            [50, 99].map(|it| delays[(count * it).div_ceil(100) - 1].as_secs_f64() * 1e3);
        let speed = count as f64 / took;
        let words = if words.is_empty() { String::new() } else { format!("`{words}`") };
        println!(
            "| {mbit} Mbit/s | {words} | {speed:.1} | {sent:.0} kB a frame | {p50:.1} ms | {p99:.1} ms | {late} of {count} |"
        );
    }
    Ok(())
}

/// The usual bucket would let most of a frame leave at once, and flatter the delay.
fn shape(machine: &Machine, mbit: u32) {
    let link = machine.link(0);
    link.shape(mbit);
    let (name, burst) = (link.name(), (mbit * 125).max(3100));
    machine.shell(&format!(
        "tc qdisc replace dev {name} root tbf rate {mbit}mbit burst {burst} latency 50ms"
    ));
}

/// Gives each frame's delay.
fn stream<'a>(
    desk: &Machine,
    words: &str,
    frames: impl Iterator<Item = &'a Vec<u8>>,
) -> anyhow::Result<Vec<Duration>> {
    let [input, output] = ["in", "out"].map(|name| desk.folder().join(name));
    desk.shell(&format!("cd '{}'; rm -f in out; mkfifo in out", desk.folder().display()));
    let script = format!(
        "exec \"$0\" video - - --codec h261 --search full --live --hosts 4 {words} <in >out"
    );
    let job = desk.start("sh", &["-c", &script, executable("jinni").to_str().context("its path")?]);
    let (mut input, output) = (File::create(input)?, File::open(output)?);
    let arrivals = thread::spawn(|| arrivals(output));
    input.write_all(format!("YUV4MPEG2 W352 H288 F{RATE}:1\n").as_bytes())?;
    job.wait_for_stderr("encoding live");

    let start = Instant::now();
    let due = |number: u32| start + Duration::from_secs(number.into()) / RATE;
    for (frame, number) in frames.zip(0..) {
        thread::sleep(due(number).saturating_duration_since(Instant::now()));
        input.write_all(frame)?;
    }
    drop(input);
    eprint!("{}", job.succeed().stderr);
    let arrivals = arrivals.join().expect("it does not panic")?;
    Ok(arrivals.into_iter().zip(0..).map(|(at, number)| at - due(number)).collect())
}

/// When the last byte of each picture was read. A picture starts on a byte, with 20 fixed bits.
fn arrivals(mut output: File) -> std::io::Result<Vec<Instant>> {
    let (mut times, mut buffer, mut recent) = (Vec::new(), vec![0; 1 << 16], u32::MAX);
    loop {
        let (count, now) = (output.read(&mut buffer)?, Instant::now());
        if count == 0 {
            return Ok(times);
        }
        for (index, byte) in buffer[..count].iter().enumerate() {
            recent = recent << 8 | u32::from(*byte);
            if recent & 0xff_fff0 == 0x00_0100 {
                times.push(now);
            } else if let Some(last) = times.last_mut().filter(|_| index >= 2 || count <= 2) {
                // The first two bytes of a read may be those of the next picture's start.
                *last = now;
            }
        }
    }
}
