//! CSV files as people save them.

use std::{fs, io::Write, path::PathBuf};

use jinni_train::csv::{self, Columns, Decimal, Format, Table};
use tempfile::{TempDir, tempdir};

const CLEAN: &str = "height,mass,kind\n1.5,-20,cat\n0.25,1300.5,dog\n3,4e2,cat\n7,0,dog\n";
const VALUES: [f32; 8] = [1.5, -20.0, 0.25, 1300.5, 3.0, 400.0, 7.0, 0.0];

fn save(name: &str, content: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let folder = tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    (folder, path)
}

fn read_as(content: impl AsRef<[u8]>, label: &str, format: Format) -> Result<Table, String> {
    let (_folder, path) = save("data.csv", content);
    csv::read(&path, label, &[], format).map_err(|error| error.to_string())
}

fn read(content: impl AsRef<[u8]>, label: &str) -> Result<Table, String> {
    read_as(content, label, Format::default())
}

#[track_caller]
fn assert_refused(content: &str, label: &str, message: &str) {
    let error = read(content, label).expect_err(content);
    assert!(error.contains(message), "{content:?} gave: {error}");
}

#[test]
fn every_combination_of_habits_gives_the_same_examples() {
    for habits in 0..1 << 10 {
        let has = |bit: u32| habits >> bit & 1 == 1;
        let delimiter = [",", ";", "\t", "; "][habits & 3];
        let [commas, quotes, title, headless, blanks, padding, mark] =
            [2, 3, 4, 5, 6, 7, 8].map(has);
        let cell = |cell: &str| {
            let cell = if commas { cell.replace('.', ",") } else { cell.into() };
            let needs_quotes = quotes && delimiter.len() == 1 || cell.contains(delimiter);
            if needs_quotes { format!("\"{cell}\"") } else { cell }
        };
        let rows = CLEAN.lines().skip(usize::from(headless));
        let mut rows = Vec::from_iter(
            rows.map(|row| Vec::from_iter(row.split(',').map(cell)).join(delimiter)),
        );
        if blanks {
            rows.splice(2..2, [String::new(), delimiter.repeat(2), "  ".into()]);
        }
        if title {
            rows.splice(0..0, ["Pets of 2024".into(), "(metric)".into(), String::new()]);
        }
        let end =
            [if padding { delimiter } else { "" }, if has(9) { "\r\n" } else { "\n" }].concat();
        let text = [if mark { "\u{feff}" } else { "" }, &rows.join(&end)].concat();

        for label in ["3", "Kind"].iter().take(if headless { 1 } else { 2 }) {
            let table = read(&text, label).unwrap_or_else(|error| panic!("{error}: {text:?}"));
            assert_eq!(
                (&table.values[..], &table.labels[..]),
                (&VALUES[..], &[0, 1, 0, 1][..]),
                "{text:?}"
            );
            assert_eq!(table.notes.iter().any(|note| note.contains("rows 1 to 2")), title);
        }
    }
}

#[test]
fn utf16_gzip_and_bare_returns_are_read() {
    let utf16 = "\u{feff}".encode_utf16().chain(CLEAN.encode_utf16()).flat_map(u16::to_le_bytes);
    assert_eq!(read(Vec::from_iter(utf16), "kind").unwrap().values, VALUES);
    assert_eq!(read(CLEAN.replace('\n', "\r"), "kind").unwrap().values, VALUES);

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let (_folder, path) = save("data.csv.gz", gzip.finish().unwrap());
    assert_eq!(csv::read(&path, "kind", &[], Format::default()).unwrap().values, VALUES);
}

#[test]
fn a_bad_cell_is_placed_as_a_spreadsheet_would_place_it() {
    let faults = [
        ("1,x,cat", r#"column 2 ("mass"): "x" is not a number"#),
        ("1,NaN,cat", r#"column 2 ("mass"): "NaN" is not a number"#),
        ("1,1e50,cat", r#"column 2 ("mass"): "1e50" is too large"#),
        (",2,cat", r#"column 1 ("height"): the cell is empty"#),
        ("1,2,", r#"column 3 ("kind"): the cell is empty"#),
        ("1", r#"column 2 ("mass"): the row ends"#),
        ("1,2,cat,5", r#"column 4: "5" lies outside"#),
        (
            "\"1,5\",2,cat",
            r#"column 1 ("height"): "1,5" is not a number in a file with decimal points"#,
        ),
        ("1,2,\"cat", r#"column 3 ("kind"): "cat\"#),
        ("height,mass,kind", r#"column 1 ("height"): "height" is not a number"#),
        ("1,\u{1b}[2J,cat", r#"column 2 ("mass"): "\u{1b}[2J" is not"#),
    ];
    for (row, message) in faults {
        for end in ["\n", "\r\n", "\r"] {
            let text = format!("Pets\n\n{CLEAN}\n\n{row}\n1,2,dog\n").replace('\n', end);
            assert_refused(&text, "kind", &format!("row 10, {message}"));
        }
    }
}

#[test]
fn a_bad_first_row_is_not_mistaken_for_a_title_or_a_header() {
    let rest = "1,2,3,cat\n4,5,6,dog\n7,8,9,cat\n";
    assert_refused(&format!("1,x,3,cat\n{rest}"), "4", "row 1, column 2");
    assert_refused(&format!("1,,3,cat\n{rest}"), "4", "row 1, column 2");
    assert_refused(&format!("1,2\n{rest}"), "4", "row 1, column 3");
    assert_refused(&format!("NA,NA,NA,cat\n{rest}"), "4", "row 1, column 1");
    assert_refused(&format!("a,b,c,d\n?,?,?,cat\n{rest}"), "4", "row 2, column 1");
    assert_refused(&format!("a,b,c,d\n?\n{rest}"), "d", "row 2, column 1");
    assert_refused(&format!("a,b,c\n{rest}"), "c", "no name for column 4");
}

#[test]
fn rows_far_past_the_first_are_checked_and_can_settle_the_decimal_mark() {
    let start = "10;20;cat\n".repeat(5000);
    assert_eq!(read(format!("{start}1,5;1.000;dog"), "3").unwrap().values[10_000..], [1.5, 1000.0]);
    assert_refused(&format!("{start}1;x;dog"), "3", "row 5001, column 2");
    assert_refused(&format!("{start}1;2;dog;3"), "3", "row 5001, column 4");
}

#[test]
fn thousands_that_could_be_fractions_need_evidence_or_an_option() {
    let doubtful = "a;b\n1,234;x\n5;y\n";
    assert_refused(doubtful, "b", r#"row 2, column 1 ("a"): "1,234" could be"#);
    assert_refused(&doubtful.replace(',', "."), "b", "could be a fraction or thousands");
    for (decimal, evidence, value) in
        [(Decimal::Comma, "0,5", 1.234), (Decimal::Point, "0.5", 1234.0)]
    {
        let format = Format { decimal: Some(decimal), header: None };
        assert_eq!(read_as(doubtful, "b", format).unwrap().values[0], value);
        assert_eq!(read(format!("{doubtful}{evidence};x"), "b").unwrap().values[0], value);
    }
    assert_eq!(read("a,b\n1.234,x\n5,y\n", "b").unwrap().values[0], 1.234);
}

#[test]
fn headers_of_numbers_are_recognised() {
    let rows = "5,1,7,2,0\n3,3,8,1,1\n6,2,2,9,1\n";
    for (header, label) in [("0,1,2,3,4", "#5"), ("0,1,2,3,y", "5"), ("400,450,500,550,y", "y")] {
        assert_eq!(read(format!("{header}\n{rows}"), label).unwrap().labels, [0, 1, 1]);
    }
    assert_refused(&format!("0,1,2,3,4\n{rows}"), "4", "could be column 5 or column 4");
    let doubtful = format!("400,450,500,550,y\n{rows}");
    assert_refused(&doubtful, "5", "--header yes");
    let stated = |header| read_as(&doubtful, "5", Format { header: Some(header), decimal: None });
    assert_eq!([true, false].map(|header| stated(header).unwrap().labels.len()), [3, 4]);
}

#[test]
fn a_column_of_row_numbers_is_left_out_with_a_note() {
    let table = read(",a,b\n0,5,x\n1,6,y\n2,7,x\n3,8,y\n", "b").unwrap();
    assert_eq!(table.values, [5.0, 6.0, 7.0, 8.0]);
    assert!(table.notes.iter().any(|note| note.contains("column 1 has no name")));
}

#[test]
fn numeric_labels_are_classes_by_value_and_odd_labels_are_noted() {
    let table = read("a,b\n1,10\n2,2.0\n3,2\n4,10\n", "b").unwrap();
    assert_eq!((table.classes, table.labels), (vec!["10".into(), "2.0".into()], vec![0, 1, 1, 0]));
    let notes = read("b,a\nx,1\nx,2\nX,3\nX,4\nTotal,10\n", "b").unwrap().notes.concat();
    assert!(notes.contains("are separate classes") && notes.contains("only row 6"), "{notes}");
}

#[test]
fn files_with_nothing_to_read_say_so() {
    assert_refused(CLEAN, "sort", r#"columns 1 to 3 are "height", "mass", "kind""#);
    assert_refused(CLEAN, "0", "no column");
    assert_refused("1,cat\n2,cat\n", "cat", "no header");
    assert_refused("a,a,b\n1,2,3\n", "a", "could be column 1 or column 2");
    for text in ["", "\n\n", "a,b\n", "1 2 3\n4 5 6\n"] {
        assert_refused(text, "1", "no rows of numbers");
    }
    assert_refused("PK\x03\x04\0\0", "1", "not text");
    assert_refused(
        &format!("{CLEAN}1,2,\"{}", "x\n".repeat(3 << 20)),
        "kind",
        "row 6 is over 4 MiB",
    );
    let measurements = String::from_iter((0..10_001).map(|row| format!("1,{row}\n")));
    assert_refused(&measurements, "2", "over 10000 classes");
    assert!(read(b"a,b\n1,\xe9\n2,\xe8\n", "b").unwrap_err().contains("row 2, column 2"));
}

#[test]
fn a_models_columns_are_found_by_name_or_else_by_position() {
    let (_folder, path) = save("data.csv", "id,a,kind,b\nx,1,cat,2\ny,3,dog,4\n");
    let trained: Columns = csv::read(&path, "kind", &["id"], Format::default()).unwrap().columns;
    let read = |text| csv::read_like(&save("new.csv", text).1, &trained, Format::default());
    for (text, is_labelled) in [
        ("b;kind;a\n2;cat;1\n4;dog;3", true),
        ("b,note,a\n2,x,1\n4,,3", false),
        ("id,a,kind,b\nx,1,,2\ny,3,,4", false),
        ("x,1,cat,2\ny,3,dog,4", true),
        ("x,1,2\ny,3,4", false),
        ("1,2\n3,4", false),
    ] {
        let (_folder, path) = save("new.csv", text);
        let table = csv::read_like(&path, &trained, Format::default()).expect(text);
        assert_eq!(table.values, [1.0, 2.0, 3.0, 4.0], "{text}");
        assert_eq!(table.accuracy(&["cat", "cat"]), is_labelled.then_some(0.5), "{text}");
    }
    assert!(read("a,c\n1,2\n").unwrap_err().to_string().contains(r#"no column "b""#));
    assert!(read("5,2,3,4,5\n").unwrap_err().to_string().contains("it has 5 columns"));
}

#[test]
fn no_mangled_file_panics_or_loses_a_row_unannounced() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut text = CLEAN.as_bytes().to_vec();
        for _ in 0..random.usize(1..5) {
            let place = random.usize(..text.len());
            text[place] = *random.choice(b",;\t\n\r .-1x\xff").unwrap();
        }
        let Ok(table) = read(&text, "3") else { continue };
        let notes = table.notes.concat();
        let lines = text.split(|byte| b"\r\n".contains(byte));
        let filled = lines.filter(|line| line.iter().any(|byte| !b",;\t ".contains(byte))).count();
        let is_whole = table.labels.len() + usize::from(notes.contains("the header")) >= filled;
        assert!(is_whole || notes.contains("title"), "{}", text.escape_ascii());
    }
}

#[test]
fn a_quote_in_an_ignored_column_swallows_no_rows() {
    let read = |notes: [&str; 3]| {
        let rows = notes.map(|note| format!("1,{note},2,cat\n")).concat();
        let (_folder, path) =
            save("data.csv", format!("a,note,b,kind\n{}{rows}", "3,x,4,dog\n".repeat(4)));
        csv::read(&path, "kind", &["note"], Format::default()).map_err(|error| error.to_string())
    };
    for notes in [["\"big one", "x", "x"], ["\"", "\"", "x"]] {
        let error = read(notes).unwrap_err();
        assert!(error.starts_with("row 6, column 2") && error.contains("left open"), "{error}");
    }
    assert_eq!(read(["\"big, red,\nand 2 old\"", "x", "x"]).unwrap().labels.len(), 7);
}

#[test]
fn a_title_with_a_comma_and_quotes_after_spaces_are_read() {
    let table =
        read("Survey, 2024\n\"kind\", \"a\", \"b\"\ncat, 1, 2\ndog, 3, 4\n", "kind").unwrap();
    assert_eq!(table.values, [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(read("\"a\", \"kind\"\n1, \"cat\"\n", "kind").unwrap().classes, ["cat"]);
}

#[test]
fn missing_and_merged_labels_do_not_pass_in_silence() {
    assert_refused("a,b\n1,0\n2,NA\n3,1\n", "b", r#"row 3, column 2: "NA" stands for no label"#);
    let notes = |text| read(text, "b").unwrap().notes.concat();
    assert!(notes("a,b\n1,mild\n2,none\n").contains(r#""none" (row 3) is taken as a class"#));
    assert!(notes("a,b\n1,1.1\n2,1.10\n3,1.2\n").contains(r#""1.1" and "1.10" are one class"#));
}

#[test]
fn new_rows_that_could_be_read_in_two_ways_are_refused() {
    let read_after = |training: &str, text: &str| {
        let trained = read(training, "kind").unwrap().columns;
        let (_folder, path) = save("new.csv", text);
        csv::read_like(&path, &trained, Format::default()).map_err(|error| error.to_string())
    };
    let numbered = ",a,b,kind\n0,5,6,1\n1,7,8,0\n";
    assert!(read_after(numbered, "5,6,1\n7,8,0\n").unwrap_err().contains("give it a header"));
    let german = "a\tkind\n1.500\tx\n0,25\ty\n";
    assert!(read_after(german, "a\tkind\n1.500\tx\n").unwrap_err().contains("--decimal"));
    let late = format!("a\tkind\n{}2\t\n", "1\tx\n".repeat(1200));
    let table = read_after(german, &late).unwrap();
    assert_eq!((table.values.len(), table.labels.len()), (1201, 0));
}
