//! Tilings, policies, operations of a user's own, and what becomes of the output on failure.

use std::{fs, os::unix::fs::PermissionsExt};

use jinni::placement::Policy;
use jinni_image::{Chain, Job, Note, Operation, Options, Progress, Tile, TileMut, ops::Blur};
use serde::{Deserialize, Serialize};

use crate::desk::Desk;

/// Moves the image left, and may understate its halo.
#[derive(Serialize, Deserialize)]
struct Shift {
    by: i64,
    halo: u32,
}

jinni_image::operation!(Shift);

impl Operation for Shift {
    fn halo(&self) -> u32 {
        self.halo
    }

    fn apply(&self, input: &Tile, output: &mut TileMut) {
        for y in output.area().rows() {
            for x in output.area().columns() {
                output.set(x, y, 0, input.get(x + self.by, y, 0));
            }
        }
    }
}

fn tiles_of(width: u32, height: u32) -> Options {
    let mut options = Options::default();
    options.tile = Some((width, height));
    options
}

#[test]
fn any_tiling_and_policy_gives_the_same_file() {
    let desk = Desk::new();
    desk.noise("in.pam", 301, 203, 4, 16);
    let chain = Chain::parse(["median=5", "resize=0.7", "blur=2", "greyscale", "sobel"]).unwrap();
    for name in ["out.tif", "out.pam", "out.png"] {
        desk.run("in.pam", name, &chain, Options::default()).unwrap();
        let expected = desk.read(name);
        for (policy, (width, height)) in
            Policy::ALL.into_iter().zip([(9999, 7), (13, 9999), (50, 31), (210, 141)])
        {
            let mut options = tiles_of(width, height);
            options.placement = policy.into();
            desk.run("in.pam", name, &chain, options).unwrap();
            assert!(desk.read(name) == expected, "{name}, {policy}");
        }
    }
}

#[test]
fn hosts_and_the_client_encode_the_same_bands() {
    let desk = Desk::new();
    desk.noise("in.pam", 700, 300, 3, 8);
    let chain = Chain::new();
    for (name, quality) in [("out.png", 90), ("out.jpg", 90), ("out.jpg", 50)] {
        // One tile, a tile for each band, and tiles that are no bands.
        let files = [(700, 300), (700, 128), (400, 100)].map(|(width, height)| {
            let mut options = tiles_of(width, height);
            options.quality = quality;
            desk.run("in.pam", name, &chain, options).unwrap();
            desk.read(name)
        });
        assert!(files[0] == files[1] && files[0] == files[2], "{name}, {quality}");
        assert_eq!(desk.samples(name).len(), 700 * 300 * 3);
    }
    assert!(desk.samples("out.png") == desk.samples("in.pam"));
}

#[test]
fn an_operation_of_a_users_own_sees_the_edge_repeated() {
    let desk = Desk::new();
    desk.write("in.pgm", "P2 5 1 65535  10 20 30 40 65535");
    desk.run("in.pgm", "out.pgm", &Chain::new().then(Shift { by: 2, halo: 2 }), tiles_of(2, 1))
        .unwrap();
    assert_eq!(desk.samples("out.pgm"), [30, 40, 65535, 65535, 65535]);
}

#[test]
fn a_failed_tile_leaves_the_old_output_and_nothing_else() {
    let desk = Desk::new();
    desk.noise("in.pam", 64, 64, 1, 8);
    desk.write("out.tif", "precious");
    let chain = Chain::new().then(Shift { by: 2, halo: 1 });
    let error = desk.run("in.pam", "out.tif", &chain, tiles_of(8, 8)).unwrap_err();
    assert!(error.to_string().contains("outside the tile"), "{error}");
    assert_eq!(desk.names(), ["in.pam", "out.tif"]);
    assert_eq!(desk.read("out.tif"), b"precious");
}

#[test]
fn the_output_appears_only_after_the_last_progress() {
    let desk = Desk::new();
    desk.noise("in.pam", 30, 20, 3, 8);
    let job = Job::new(desk.path("in.pam"), desk.path("out.ppm"), &Chain::new(), tiles_of(30, 10));
    let mut seen = Vec::new();
    let watch = |progress| seen.push((progress, desk.path("out.ppm").exists()));
    assert_eq!(job.unwrap().run(&desk.grid, watch).unwrap().report.unwrap().hosts[0].tasks, 2);
    let tiles = |done| Progress::Tiles { done, total: 2 };
    let expected = [Progress::Reading, tiles(0), tiles(1), tiles(2), Progress::Writing];
    assert_eq!(seen, expected.map(|progress| (progress, false)));
    assert_eq!(desk.names(), ["in.pam", "out.ppm"]);
}

#[test]
fn replacing_an_output_is_reported_and_keeps_its_mode_and_links() {
    let desk = Desk::new();
    desk.noise("in.pam", 3, 3, 1, 8);
    assert_eq!(desk.image("in.pam out.png").notes, []);
    fs::set_permissions(desk.path("out.png"), fs::Permissions::from_mode(0o600)).unwrap();
    std::os::unix::fs::symlink("out.png", desk.path("link.png")).unwrap();
    assert_eq!(desk.image("in.pam link.png resize=2").notes, [Note::Replaced]);
    assert_eq!(desk.samples("out.png").len(), 36);
    assert_eq!(fs::metadata(desk.path("out.png")).unwrap().permissions().mode() & 0o777, 0o600);
    desk.assert_refused("out.png link.png", "it is the input");
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let desk = Desk::new();
    desk.noise("in.pam", 100, 100, 3, 8);
    desk.write("empty.png", "");
    desk.write("page.png", "<html>");
    desk.write("huge.pgm", "P5 70000 70000 255 ");
    desk.write("folder.png/file", "");
    for (line, reason) in [
        ("missing.png out.png", "No such file"),
        ("empty.png out.png", "empty"),
        ("page.png out.png", "not a PNG"),
        ("huge.pgm out.png", "70000x70000 is over the limit of 4 gigapixels"),
        ("in.pam out.png resize=100000%", "over the limit of 4 gigapixels"),
        ("in.pam out.webp resize=20000x1", "limit of 16383"),
        ("in.pam out.jpg resize=1x66000", "limit of 65500"),
        ("in.pam out.gif", "names no format"),
        ("in.pam out", "names no format"),
        ("in.pam nowhere/out.png", "folder does not exist"),
        ("in.pam folder.png", "it is a folder"),
    ] {
        desk.assert_refused(line, reason);
    }
    let unsendable = Chain::new().then(Blur { sigma: f64::NAN });
    assert!(desk.run("in.pam", "out.png", &unsendable, Options::default()).is_err());
    let chain = Chain::parse(["resize=20"]).unwrap();
    let error = desk.run("in.pam", "out.png", &chain, tiles_of(1, 1)).unwrap_err();
    assert!(error.to_string().contains("such small tiles"), "{error}");
}

#[test]
fn one_pixel_is_enough_for_any_kernel() {
    let desk = Desk::new();
    desk.write("dot.ppm", "P3 1 1 255  200 100 50");
    desk.image("dot.ppm out.png blur=30 median=31 sharpen resize=3 convolve=1,2,1 resize=0.01");
    assert_eq!(desk.samples("out.png"), [200, 100, 50]);
}
