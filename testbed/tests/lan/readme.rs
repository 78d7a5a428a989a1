//! The README's shell lines, run as they stand.

use std::{env, fs};

use jinni_testbed::{Addressing, Lan, Machine, Process, executable, manual::Page};

use crate::office::assert_mentions;

/// What the README takes its reader to have.
const FILES: &str = "
    mkdir photos
    printf a > 'one disc.iso'; printf b > two.iso; printf c > model.bin
    ffmpeg -v error -f lavfi -i testsrc=s=64x48:r=25:d=1 -pix_fmt yuv420p -c:v ffv1 film.mkv
    ffmpeg -v error -f lavfi -i testsrc=s=800x8 -frames:v 1 'photos/a wall.png'
    { echo length,species; for i in $(seq 30); do echo 1.$i,setosa; echo 9.$i,virginica; done; } > flowers.csv
";

/// A machine with `jinni` on its `PATH`, and with its state in the usual place.
fn install(machine: Machine) -> Machine {
    let folder = machine.folder().join("bin");
    fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink(executable("jinni"), folder.join("jinni")).unwrap();
    machine.set_env("PATH", format!("{}:{}", folder.display(), env::var("PATH").unwrap()));
    machine.set_env("JINNI_HOME", "");
    machine
}

fn bash(machine: &Machine, script: &str) -> Process {
    machine.start("bash", &["-ec", script])
}

/// Types each line, with a terminal of its own for `jinni up`. Returns what the others print.
#[track_caller]
fn type_in(machine: &Machine, lines: &str) -> String {
    let mut printed = String::new();
    for line in lines.lines() {
        let process = bash(machine, line);
        match line.starts_with("jinni up") {
            true => _ = process.wait_for_stderr("serving"),
            false => printed += &process.succeed().stdout,
        }
    }
    printed
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn the_quick_start_makes_a_grid_that_runs_each_example() {
    let (readme, lan) = (Page::read("README.md"), Lan::new());
    let segment = lan.segment(Addressing::V4);
    let [a, b, c] = ["a", "b", "c"].map(|name| install(lan.machine(name, &[&segment])));

    let quick_start = readme.sample("make-a-grid");
    let [first, others, any] = quick_start.split("\n\n").collect::<Vec<_>>()[..] else {
        panic!("expected lines for the first machine, the others, and any:\n{quick_start}");
    };
    let others = others.replace("TOKEN", type_in(&a, first).trim());
    type_in(&b, &others);
    type_in(&c, &others);
    c.wait_for_hosts(&["a", "b", "c"]);
    assert_mentions(&type_in(&c, any), &["\na ", "\nb ", "\nc "]);

    bash(&b, FILES).succeed();
    let printed = type_in(&b, &readme.sample("use-it-as-it-is"));
    let sums = bash(&b, "sha256sum *.iso").succeed().stdout;
    assert_mentions(&printed, &sums.lines().collect::<Vec<_>>());
    // The table of `jinni send` has a row for each host.
    assert_mentions(&printed, &["\na ", "\nb ", "\nc "]);
    let made = "probe='ffprobe -v error -count_frames -of csv=p=0 -show_entries'
        $probe stream=codec_name,nb_read_frames small.mkv
        $probe stream=width 'small/a wall.png'
        jinni predict flowers.safetensors flowers.csv | sed -n 1,2p";
    assert_eq!(bash(&b, made).succeed().stdout, "hevc,25\n1600\nsetosa\nvirginica\n");
}
