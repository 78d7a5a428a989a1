//! A folder as the input.

use jinni_image::{Chain, Error, Folder, Format, Job, Options};

use crate::desk::Desk;

fn folder(desk: &Desk, from: &str, to: &str, format: Option<Format>) -> Result<Folder, Error> {
    let mut options = Options::default();
    options.format = format;
    Folder::new(&desk.path(from), &desk.path(to), &Chain::parse(["blur=1"]).unwrap(), options)
}

/// Returns the errors.
fn run(desk: &Desk, folder: Folder) -> Vec<String> {
    let (count, mut outcomes) = (folder.count(), Vec::new());
    folder.run(&desk.grid, |_, outcome| outcomes.push(outcome));
    assert_eq!(outcomes.len(), count);
    outcomes.into_iter().filter_map(Result::err).map(|error| error.to_string()).collect()
}

#[test]
fn every_image_is_made_as_it_would_be_alone_and_a_bad_one_stops_no_other() {
    let desk = Desk::new();
    desk.noise("noise.pam", 120, 80, 3, 8);
    desk.write("in/notes.txt", "not an image");
    desk.write("in/deep/._b.JPG", "a Mac's resource fork");
    // Enough that hosts take whole files.
    let numbered = (0..desk.grid.slots()).map(|number| format!("{number}.png"));
    let names = Vec::from_iter(numbered.chain(["deep/b.JPG", "c.tif", "d.webp"].map(String::from)));
    for name in &names {
        desk.image(&format!("noise.pam in/{name}"));
    }
    desk.write("in/cut.png", &desk.read("in/0.png")[..5000]);

    // The second run must not take the first one's outputs for inputs.
    for _ in 0..2 {
        for name in &names {
            let _ =
                std::fs::rename(desk.path(&format!("in/out/{name}")), desk.path("in/out/old.png"));
        }
        let folder = folder(&desk, "in", "in/out", None).unwrap();
        assert_eq!(folder.others(), [desk.path("in/notes.txt")]);
        let errors = run(&desk, folder);
        assert!(
            matches!(&errors[..], [it] if it.contains("cut.png") && it.contains("truncated")),
            "{errors:?}"
        );
    }
    assert_eq!(desk.names().iter().filter(|it| it.starts_with("in/out/")).count(), names.len() + 1);
    for name in &names {
        let alone = name.replace('/', "-");
        desk.image(&format!("in/{name} {alone} blur=1"));
        assert!(desk.read(&alone) == desk.read(&format!("in/out/{name}")), "{name}");
    }
}

#[test]
fn an_image_too_large_for_one_host_gets_one_outcome_too() {
    let desk = Desk::new();
    let count = desk.grid.slots() + 1;
    (0..count).for_each(|number| desk.noise(&format!("in/{number}.pam"), 4, 4, 1, 8));
    desk.write("in/huge.pgm", "P2 30000 30000 255 1 2 3");
    let errors = run(&desk, folder(&desk, "in", "out", Some(Format::Png)).unwrap());
    assert!(matches!(&errors[..], [it] if it.contains("huge.pgm") && it.contains("truncated")));
    assert_eq!(desk.names().iter().filter(|it| it.starts_with("out/")).count(), count);
}

#[test]
fn a_format_renames_the_outputs_unless_two_would_collide() {
    let desk = Desk::new();
    desk.noise("in/a.b.pam", 4, 4, 3, 8);
    assert_eq!(run(&desk, folder(&desk, "in", "out", Some(Format::Png)).unwrap()), [""; 0]);
    assert!(desk.read("out/a.b.png").starts_with(b"\x89PNG"));

    desk.image("in/a.b.pam in/a.b.tif");
    desk.write("texts/readme", "");
    for (from, to, format, reason) in [
        ("in", "out", Some(Format::Png), "would go there"),
        ("in", "in/.", None, "it is an input"),
        ("in", "out/a.b.png", None, "the output must be one"),
        ("texts", "out", None, "holds no PNG"),
    ] {
        let error = folder(&desk, from, to, format).err().unwrap().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn nothing_inside_the_input_folder_is_replaced() {
    let desk = Desk::new();
    desk.noise("in/a.pam", 9, 9, 3, 8);
    desk.noise("in/sub/a.pam", 5, 5, 3, 8);
    let refusal = folder(&desk, "in", "in/sub", None).err().unwrap().to_string();
    assert!(refusal.contains("it lies in the input folder"), "{refusal}");
}

#[test]
fn no_file_is_replaced_without_force_even_one_that_comes_during_the_work() {
    let (desk, chain) = (Desk::new(), Chain::default());
    let names = Vec::from_iter((0..=desk.grid.slots()).map(|number| format!("in/{number}.pam")));
    names.iter().for_each(|name| desk.noise(name, 9, 9, 3, 8));
    let file = || Job::new(desk.path("in/0.pam"), desk.path("out/0.pam"), &chain, <_>::default());
    let whole = || folder(&desk, "in", "out", None);
    desk.write("out/notes.txt", "");
    let (early_file, early_folder) = (file().unwrap(), whole().unwrap());
    desk.write("out/0.pam", "original");

    let mut errors = run(&desk, early_folder);
    let refusals = [early_file.run(&desk.grid, |_| {}).err(), file().err(), whole().err()];
    errors.extend(refusals.map(|error| error.unwrap().to_string()));
    assert_eq!(errors.len(), 4);
    assert!(errors.iter().all(|it| it.contains("0.pam") && it.contains("--force")), "{errors:?}");
    assert_eq!(desk.read("out/0.pam"), b"original");
}
