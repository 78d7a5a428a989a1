//! Results against libvips, and files that libvips writes and reads, on real photographs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use jinni_image::{Chain, Options};

use crate::desk::Desk;

/// scikit-image's sample photographs, which are fetched once.
static PHOTOGRAPHS: LazyLock<PathBuf> = LazyLock::new(|| {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("scikit-image");
    if !cache.exists() {
        let partial = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let fetch = "python3 -m venv venv && venv/bin/pip download -q --no-deps --only-binary :all: \
                     scikit-image==0.26.0 && python3 -m zipfile -e *.whl .";
        run(partial.path(), "sh", &["-c", fetch]);
        fs::rename(partial.path().join("skimage/data"), &cache).unwrap();
    }
    cache
});

#[track_caller]
fn run(folder: &Path, program: &str, args: &[&str]) -> String {
    let output = Command::new(program).args(args).current_dir(folder).output().expect(program);
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{program} {args:?}: {complaint}");
    String::from_utf8_lossy(&output.stdout).into_owned() + &complaint
}

impl Desk {
    fn with_photographs() -> Self {
        let desk = Self::new();
        for name in ["chelsea.png", "camera.png", "logo.png", "rocket.jpg"] {
            desk.write(name, fs::read(PHOTOGRAPHS.join(name)).unwrap());
        }
        desk
    }

    /// Runs `vips` commands, which semicolons separate. None may warn.
    #[track_caller]
    fn vips(&self, commands: &str) {
        for command in commands.split(';') {
            let said = run(self.folder(), "vips", &Vec::from_iter(command.split_whitespace()));
            assert!(!said.contains("WARNING"), "{command}: {said}");
        }
    }

    /// The greatest and the mean difference between samples.
    #[track_caller]
    fn assert_near(&self, ours: &str, theirs: &str, most: u16, mean: f64, what: &str) {
        let (ours, theirs) = (self.samples(ours), self.samples(theirs));
        assert_eq!(ours.len(), theirs.len(), "{what}");
        let gaps = Vec::from_iter(ours.iter().zip(theirs).map(|(a, b)| a.abs_diff(b)));
        let found = gaps.iter().copied().max().unwrap();
        let found_mean = gaps.iter().copied().map(f64::from).sum::<f64>() / gaps.len() as f64;
        assert!(
            found <= most && found_mean <= mean,
            "{what}: {found} at most, {found_mean} on average"
        );
    }
}

#[test]
#[ignore = "second tier: needs vips, and downloads photographs"]
fn operations_agree_with_libvips() {
    let desk = Desk::with_photographs();
    desk.vips("crop chelsea.png in.png 0 0 448 300");
    desk.write("edge.mat", "3 3 4 0\n0 -1 0\n-1 9 -2\n0 -1 0\n");
    desk.write("across.mat", "3 3 1 0\n-1 0 1\n-2 0 2\n-1 0 1\n");
    desk.write("down.mat", "3 3 1 0\n-1 -2 -1\n0 0 0\n1 2 1\n");
    desk.write("luma.mat", "3 1 1 0\n0.2126 0.7152 0.0722\n");
    // libvips 8.14 miscounts an 8-bit window over 3x3, and is right at 16 bits.
    let median = |size: u32| {
        format!("cast in.png b.v ushort; rank b.v a.v {size} {size} {}", size * size / 2)
    };
    let gaussian =
        |sigma| format!("gaussblur in.png a.v {sigma} --min-ampl 0.01 --precision float");
    let sobel = "conv in.png x.v across.mat --precision float; conv in.png y.v down.mat --precision float; \
                 complexform x.v y.v z.v; abs z.v a.v";
    let sharpen = "gaussblur in.png b.v 2 --min-ampl 0.01 --precision float; subtract in.png b.v c.v; \
                   add in.png c.v a.v";
    for (ours, theirs, most, mean) in [
        ("median=5", &*median(5), 0, 0.0),
        ("median=21", &median(21), 0, 0.0),
        ("threshold=100", "relational_const in.png a.v more 100", 0, 0.0),
        ("sobel", sobel, 0, 0.0),
        ("convolve=0,-1,0/-1,9,-2/0,-1,0", "conv in.png a.v edge.mat --precision float", 0, 0.0),
        ("blur=4", &gaussian(4), 1, 0.01),
        ("sharpen=1,2", sharpen, 1, 0.01),
        ("greyscale", "recomb in.png a.v luma.mat", 1, 0.01),
        ("gamma=2.2", "gamma in.png a.v --exponent 2.2", 1, 0.6),
        ("resize=0.5", "cast in.png f.v float; resize f.v a.v 0.5 --gap 0", 1, 0.05),
        ("resize=0.25", "cast in.png f.v float; resize f.v a.v 0.25 --gap 0", 1, 0.05),
    ] {
        desk.image(&format!("in.png ours.tif {ours}"));
        desk.vips(&format!(
            "{theirs}; round a.v b.v rint; cast b.v c.v uchar; copy c.v theirs.tif"
        ));
        desk.assert_near("ours.tif", "theirs.tif", most, mean, ours);
    }
}

#[test]
#[ignore = "second tier: needs vips, and downloads photographs"]
fn files_that_libvips_writes_are_read_as_it_reads_them() {
    let desk = Desk::with_photographs();
    desk.vips("colourspace chelsea.png deep.png rgb16; colourspace logo.png ga.png b-w");
    for (from, file, most, mean) in [
        ("chelsea.png", "a.png[interlace]", 0, 0.0),
        ("logo.png", "a.png[palette]", 0, 0.0),
        ("camera.png", "a.png[bitdepth=2]", 0, 0.0),
        ("deep.png", "a.tif[compression=lzw]", 0, 0.0),
        ("deep.png", "a.tif[bigtiff]", 0, 0.0),
        ("logo.png", "a.tif[compression=deflate,tile,pyramid]", 0, 0.0),
        ("ga.png", "a.tif[compression=packbits]", 0, 0.0),
        ("camera.png", "a.tif[bitdepth=1,compression=ccittfax4]", 0, 0.0),
        ("camera.png", "a.tif[miniswhite]", 0, 0.0),
        ("chelsea.png", "a.tif[compression=jpeg]", 6, 0.5),
        ("chelsea.png", "a.jpg[interlace]", 6, 0.5),
        ("camera.png", "a.jpg", 1, 0.1),
        ("logo.png", "a.webp[lossless]", 0, 0.0),
        ("chelsea.png", "a.webp", 1, 0.1),
        ("deep.png", "a.ppm", 0, 0.0),
        ("camera.png", "a.pgm[ascii]", 0, 0.0),
    ] {
        let name = file.split('[').next().unwrap();
        desk.vips(&format!("copy {from} {file}; copy {name} theirs.png"));
        desk.assert_near(name, "theirs.png", most, mean, file);
    }
    for line in [
        "-8",
        "-B",
        "-f lsb2msb",
        "-f lsb2msb -c lzw",
        "-p separate -c lzw",
        "-B -t -w 64 -l 48",
        "-p separate -t -w 64 -l 48",
    ] {
        desk.vips("copy logo.png plain.tif");
        let args = Vec::from_iter(line.split(' ').chain(["plain.tif", "a.tif"]));
        run(desk.folder(), "tiffcp", &args);
        desk.assert_near("a.tif", "logo.png", 0, 0.0, line);
    }
    desk.vips("copy chelsea.png plain.tif");
    run(desk.folder(), "tiffmedian", &["plain.tif", "palette.tif"]);
    desk.vips("copy palette.tif theirs.png; colourspace chelsea.png ink.jpg cmyk; cast chelsea.png real.tif float");
    desk.assert_near("palette.tif", "theirs.png", 0, 0.0, "a palette");
    desk.assert_refused("ink.jpg out.png", "CMYK");
    desk.assert_refused("real.tif out.png", "unsigned samples");
}

#[test]
#[ignore = "second tier: needs vips, and downloads photographs"]
fn libvips_reads_our_files_and_their_profiles() {
    let desk = Desk::with_photographs();
    desk.vips("colourspace logo.png deep.png rgb16; copy rocket.jpg rocket.png");
    // Enough for a dozen of the encoders' bands, and a last one that is short.
    desk.vips("replicate chelsea.png large.png 3 7; replicate camera.png tall.png 1 11");
    for (from, to, most, mean) in [
        ("deep.png", "a.tif", 0, 0.0),
        ("deep.png", "a.png", 0, 0.0),
        ("logo.png", "a.webp", 0, 0.0),
        ("chelsea.png", "a.ppm", 0, 0.0),
        ("large.png", "a.png", 0, 0.0),
        ("large.png", "a.jpg", 30, 2.0),
        ("tall.png", "a.jpg", 30, 2.0),
    ] {
        desk.image(&format!("{from} {to}"));
        desk.vips(&format!("copy {to} theirs.png"));
        desk.assert_near(from, "theirs.png", most, mean, to);
    }
    let mut options = Options::default();
    options.quality = 80;
    desk.run("large.png", "small.jpg", &Chain::new(), options).unwrap();
    desk.vips("copy small.jpg theirs.png");
    desk.assert_near("large.png", "theirs.png", 80, 3.0, "colour at half resolution");

    // This photograph is in Adobe RGB, so a lost or broken profile shows after conversion to sRGB.
    desk.vips("icc_transform rocket.png expected.png srgb --embedded");
    for name in ["a.tif", "a.png", "a.webp"] {
        desk.image(&format!("rocket.png {name}"));
        desk.vips(&format!("icc_transform {name} theirs.png srgb --embedded --input-profile cmyk"));
        desk.assert_near("expected.png", "theirs.png", 0, 0.0, name);
    }
    desk.image("rocket.png grey.png greyscale");
    desk.image("expected.png expected-grey.png greyscale");
    desk.vips("icc_transform grey.png a.png srgb --embedded; colourspace a.png theirs.png b-w");
    desk.assert_near("expected-grey.png", "theirs.png", 30, 2.0, "a grey profile");

    desk.vips("copy chelsea.png turned.tif");
    run(desk.folder(), "tiffset", &["-s", "274", "6", "turned.tif"]);
    desk.vips("copy turned.tif turned.jpg[Q=100]; copy turned.tif turned.webp[lossless]; autorot turned.tif theirs.png");
    for (name, most, mean) in
        [("turned.tif", 0, 0.0), ("turned.webp", 0, 0.0), ("turned.jpg", 5, 1.0)]
    {
        desk.assert_near(name, "theirs.png", most, mean, name);
    }
}
