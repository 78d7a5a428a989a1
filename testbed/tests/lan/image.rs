//! `jinni image` across machines.

use std::fs;

use jinni_testbed::{Direction, Machine, wait_until};

use crate::office::Office;

const CHAIN: [&str; 4] = ["median=5", "resize=0.8", "blur=2", "sobel"];

/// A 16-bit photograph's worth of noise.
fn write_noise(machine: &Machine, name: &str, width: usize, height: usize) {
    let mut pixels = vec![0; width * height * 6];
    fastrand::Rng::with_seed(pixels.len() as u64).fill(&mut pixels);
    let header = format!("P6 {width} {height} 65535\n").into_bytes();
    fs::write(machine.folder().join(name), [header, pixels].concat()).unwrap();
}

/// Returns what it printed.
fn image(desk: &Machine, from: &str, to: &str, options: &[&str]) -> String {
    let [from, to] = [from, to].map(|name| desk.folder().join(name).display().to_string());
    let process = desk.jinni(&[&["image", &from, &to], &CHAIN[..], options].concat());
    process.succeed();
    process.stdout()
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn hosts_make_the_same_files_as_the_embedded_grid_under_every_policy() {
    let office = Office::new();
    let (desk, b) = (&office.desk, office.member("b"));
    b.serve(&["compute", "--slots", "1"]);
    desk.wait_for_hosts(&["a", "b"]);
    let read = |name: &str| fs::read(desk.folder().join(name)).unwrap();
    write_noise(desk, "in.ppm", 601, 403);
    image(desk, "in.ppm", "local.tif", &["--local"]);

    for policy in ["adaptive", "pdds", "equal", "cpu"] {
        let name = format!("{policy}.tif");
        let table =
            image(desk, "in.ppm", &name, &["--policy", policy, "--tile", "99x81", "--explain"]);
        assert!(read(&name) == read("local.tif"), "{policy}");
        let tasks = table.lines().skip(2).map(|line| line.split_whitespace().nth(4).unwrap());
        assert_eq!(tasks.map(|it| it.parse::<u32>().unwrap()).sum::<u32>(), 20, "{table}");
    }

    fs::create_dir(desk.folder().join("in")).unwrap();
    (1..4).for_each(|number| write_noise(desk, &format!("in/{number}.ppm"), 50 * number, 70));
    image(desk, "in", "here", &["--format", "png", "--local", "--tile", "32"]);
    image(desk, "in", "there", &["--format", "png"]);
    for number in 1..4 {
        assert!(read(&format!("there/{number}.png")) == read(&format!("here/{number}.png")));
    }
}

#[test]
#[ignore = "second tier: needs network namespaces"]
fn an_image_is_finished_when_the_brokers_machine_dies_with_tiles_in_hand() {
    let office = Office::new();
    let (desk, _heirs, link) = (&office.desk, office.add_heirs(), office.a.link(0));
    write_noise(desk, "in.ppm", 601, 403);
    image(desk, "in.ppm", "local.tif", &["--local"]);
    // Its share then takes seconds to arrive.
    link.shape(1);
    let before = link.bytes(Direction::In);
    let job =
        desk.jinni(&[&["image", "in.ppm", "out.tif", "--policy", "equal"], &CHAIN[..]].concat());
    wait_until("a to be sent tiles", || link.bytes(Direction::In) > before + 200_000);
    assert!(job.is_running());
    office.a.power_off();
    job.succeed();
    let [local, out] =
        ["local.tif", "out.tif"].map(|name| fs::read(desk.folder().join(name)).unwrap());
    assert!(local == out);
}
