//! Prints the counts.

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};

use anyhow::Context;

use crate::Word;

type Row = (Word, u64);

pub fn print(mut rows: Vec<Row>) -> anyhow::Result<()> {
    rows.sort_unstable_by(|(a, a_count), (b, b_count)| b_count.cmp(a_count).then_with(|| a.cmp(b)));
    match write_rows(&rows) {
        // A reader such as `head` has seen all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        result => result.context("cannot write the counts")?,
    }
    let total: u64 = rows.iter().map(|(_, count)| count).sum();
    // `eprintln!` would panic if stderr goes to that same closed pipe.
    _ = writeln!(io::stderr(), "{total} words, {} different", rows.len());
    Ok(())
}

fn write_rows(rows: &[Row]) -> io::Result<()> {
    let to_terminal = io::stdout().is_terminal();
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    for (word, count) in rows {
        write!(out, "{count}\t")?;
        if to_terminal {
            write_escaped(&mut out, word)?;
        } else {
            out.write_all(word)?;
        }
        out.write_all(b"\n")?;
    }
    out.flush()
}

/// Keeps a file's control characters from driving the terminal, and shows bytes that are not UTF-8.
fn write_escaped(out: &mut impl Write, word: &[u8]) -> io::Result<()> {
    for part in word.utf8_chunks() {
        for char in part.valid().chars() {
            if char.is_control() {
                write!(out, "{}", char.escape_default())?;
            } else {
                write!(out, "{char}")?;
            }
        }
        write!(out, "{}", part.invalid().escape_ascii())?;
    }
    Ok(())
}
