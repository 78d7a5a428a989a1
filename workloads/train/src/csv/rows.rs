//! Cuts text into rows of cells, numbered as a spreadsheet numbers them.

use std::io::BufRead;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::CsvError;

/// The most bytes in one row, and the most cells.
pub(super) const MAX_ROW: usize = 1 << 22;

/// One row. Its buffers serve for the next.
#[derive(Clone, Default)]
pub(super) struct Row {
    /// Counted from 1, blank rows included.
    pub number: u64,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Row {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// A cell without the space around it. Those past the row's end are empty.
    #[inline]
    pub fn cell(&self, column: usize) -> &[u8] {
        let Some(&end) = self.ends.get(column) else { return &[] };
        let start = column.checked_sub(1).map_or(0, |before| self.ends[before]);
        match self.text[start..end].trim_ascii() {
            // The parser sees no quotes that follow a space.
            [b'"', quoted @ .., b'"'] => quoted,
            cell => cell,
        }
    }

    /// The cells that hold a line break, each with its column.
    pub fn broken_cells(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let has_break = |text: &[u8]| text.contains(&b'\n') || text.contains(&b'\r');
        let ends = if has_break(&self.text) { &self.ends[..] } else { &[] };
        let starts = std::iter::once(&0).chain(ends);
        let cells = starts.zip(ends).map(|(start, end)| &self.text[*start..*end]);
        cells.enumerate().filter(move |(_, cell)| has_break(cell))
    }

    /// The cells that are not empty, each with its column.
    pub fn filled(&self) -> impl DoubleEndedIterator<Item = (usize, &[u8])> {
        (0..self.len()).map(|column| (column, self.cell(column))).filter(|it| !it.1.is_empty())
    }

    /// The number of cells up to the last one that is filled.
    pub fn width(&self) -> usize {
        self.filled().next_back().map_or(0, |(column, _)| column + 1)
    }
}

pub(super) struct Rows<R> {
    source: R,
    parser: Reader,
    row: Row,
    /// Where the parser writes; they grow to the longest row.
    text: Vec<u8>,
    ends: Vec<usize>,
    after_return: bool,
}

impl<R: BufRead> Rows<R> {
    pub fn new(source: R, delimiter: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).build();
        let (text, ends) = (vec![0; 1024], vec![0; 1024]);
        Self { source, parser, row: Row::default(), text, ends, after_return: false }
    }

    /// The next row that is not blank.
    pub fn next(&mut self) -> Result<Option<&Row>, CsvError> {
        while self.advance()? {
            if self.row.width() > 0 {
                return Ok(Some(&self.row));
            }
        }
        Ok(None)
    }

    fn advance(&mut self) -> Result<bool, CsvError> {
        self.count_empty_lines()?;
        self.row.number += 1;
        let (mut bytes, mut cells) = (0, 0);
        loop {
            let input = self.source.fill_buf()?;
            let (outcome, read, written, ended) =
                self.parser.read_record(input, &mut self.text[bytes..], &mut self.ends[cells..]);
            self.after_return = input[..read].ends_with(b"\r");
            self.source.consume(read);
            (bytes, cells) = (bytes + written, cells + ended);
            match outcome {
                ReadRecordResult::End => return Ok(false),
                ReadRecordResult::Record => break,
                _ if bytes.max(cells) >= MAX_ROW => {
                    return Err(CsvError::LongRow { row: self.row.number });
                }
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.text.resize(2 * bytes, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * cells, 0),
            }
        }
        self.text[..bytes].clone_into(&mut self.row.text);
        self.ends[..cells].clone_into(&mut self.row.ends);
        Ok(true)
    }

    /// The parser would pass over them uncounted, and every later row would have a wrong number.
    fn count_empty_lines(&mut self) -> Result<(), CsvError> {
        while let Some(&byte @ (b'\r' | b'\n')) = self.source.fill_buf()?.first() {
            self.row.number += u64::from(byte == b'\r' || !self.after_return);
            self.after_return = byte == b'\r';
            self.source.consume(1);
        }
        Ok(())
    }
}
