//! Works out from a file's first rows how it is laid out.

use std::collections::BTreeMap;

use super::{
    CsvError, Format,
    error::{Cell, Fault},
    number::{Decimal, Reading, is_number},
    rows::{Row, Rows},
};

const SAMPLE_ROWS: usize = 1000;
/// Of a wide file, this many cells are evidence enough, once there are a few rows.
const SAMPLE_CELLS: usize = 50_000;
const LEAST_SAMPLE_ROWS: usize = 32;

pub(super) struct Layout {
    pub delimiter: u8,
    /// `None` if no sampled cell settles it.
    pub decimal: Option<Decimal>,
    /// For each column, whether it has a name or any sampled data.
    pub used: Vec<bool>,
    /// The columns that hold numbers in most sampled rows.
    pub numeric: Vec<usize>,
    pub header: Option<Row>,
    /// The numbers of the rows above the table that are not blank.
    pub titles: Vec<u64>,
    /// The number of the last row that is a title or the header, or 0.
    pub preamble: u64,
}

impl Layout {
    /// `name` is expected in the header, if there is one.
    pub fn of(sample: &[u8], is_whole: bool, format: Format, name: &str) -> Result<Self, CsvError> {
        if sample.iter().take(4096).any(|byte| *byte == 0) {
            return Err(CsvError::NotText);
        }
        // Commas come first, and so lose a tie: they alone have other uses in a row of numbers.
        let splits = b",|;\t".map(|it| (it, split(sample, is_whole, it)));
        let best = splits.into_iter().max_by_key(|(_, rows)| plausibility(rows));
        let (delimiter, rows) = best.expect("there are several delimiters");
        let shape = Shape::of(&rows).ok_or(CsvError::NoNumbers)?;

        let header = shape.find_header(&rows, format.header, name)?;
        let is_title = |row: &&Row| shape.is_textual(row) && !shape.is_wide(row);
        let titles = header.unwrap_or_else(|| rows.iter().take_while(is_title).count());
        let (preamble, data) = rows.split_at(titles + usize::from(header.is_some()));
        let header = header.map(|index| rows[index].clone());

        let width = header.as_ref().map_or(shape.width, Row::width);
        if let Some(header) = header.as_ref().filter(|_| width < shape.width) {
            return Err(CsvError::ShortHeader { row: header.number, width: shape.width });
        }
        let is_used = |column| header.iter().chain(data).any(|row| !row.cell(column).is_empty());
        Ok(Self {
            delimiter,
            decimal: format.decimal.or_else(|| shape.vote_on_decimal(data)),
            used: (0..width).map(is_used).collect(),
            numeric: shape.numeric.clone(),
            titles: rows[..titles].iter().map(|row| row.number).collect(),
            preamble: preamble.last().map_or(0, |row| row.number),
            header,
        })
    }
}

fn split(sample: &[u8], is_whole: bool, delimiter: u8) -> Vec<Row> {
    let (mut reader, mut rows, mut cells) = (Rows::new(sample, delimiter), Vec::new(), 0);
    // A row that is too long is reported when the file is read.
    while let Ok(Some(row)) = reader.next() {
        cells += row.len();
        rows.push(row.clone());
        let enough = if cells < SAMPLE_CELLS { SAMPLE_ROWS } else { LEAST_SAMPLE_ROWS };
        if rows.len() > enough {
            rows.pop();
            return rows;
        }
    }
    if !is_whole && rows.len() > 1 {
        rows.pop();
    }
    rows
}

/// How many bytes of the first rows lie in numbers, and then how many numbers there are. The
/// wrong delimiter leaves the right one inside cells, which are then not numbers.
fn plausibility(rows: &[Row]) -> (usize, usize) {
    let rows = &rows[..rows.len().min(LEAST_SAMPLE_ROWS)];
    let cells = rows.iter().filter(|row| row.len() > 1).flat_map(Row::filled);
    let numbers = cells.filter(|(_, cell)| is_number(cell));
    numbers.fold((0, 0), |(bytes, count), (_, cell)| (bytes + cell.len(), count + 1))
}

fn count_numbers(row: &Row) -> usize {
    row.filled().filter(|(_, cell)| is_number(cell)).count()
}

/// Whether it stands for a missing number. A first row of these is bad data, and no header.
pub(super) fn is_gap(cell: &[u8]) -> bool {
    let gaps = ["?", "-", "NA", "N/A", "#N/A", "NaN", "null", "none"];
    gaps.iter().any(|gap| cell.eq_ignore_ascii_case(gap.as_bytes()))
}

/// What most rows with numbers in them look like.
struct Shape {
    width: usize,
    filled: usize,
    /// The columns that hold numbers in most of them.
    numeric: Vec<usize>,
}

impl Shape {
    fn of(rows: &[Row]) -> Option<Self> {
        let mut by_width = BTreeMap::<usize, Vec<&Row>>::new();
        for row in rows.iter().filter(|row| count_numbers(row) > 0) {
            by_width.entry(row.width()).or_default().push(row);
        }
        let (width, rows) = by_width.into_iter().max_by_key(|(_, rows)| rows.len())?;
        let most = |column: usize, test: fn(&[u8]) -> bool| {
            2 * rows.iter().filter(|row| test(row.cell(column))).count() >= rows.len()
        };
        Some(Self {
            width,
            filled: (0..width).filter(|column| most(*column, |cell| !cell.is_empty())).count(),
            numeric: (0..width).filter(|column| most(*column, is_number)).collect(),
        })
    }

    /// Whether it spans the table. A header may leave a column of row names unnamed.
    fn is_wide(&self, row: &Row) -> bool {
        row.filled().count() >= (self.filled - 1).max(self.filled.min(2))
    }

    fn is_textual(&self, row: &Row) -> bool {
        let cells = || self.numeric.iter().map(|column| row.cell(*column));
        !cells().any(is_number) && (self.first_word(row).is_some() || !cells().any(is_gap))
    }

    /// The first cell that has text where the other rows have numbers.
    fn first_word(&self, row: &Row) -> Option<usize> {
        let is_word = |cell: &[u8]| !cell.is_empty() && !is_number(cell) && !is_gap(cell);
        self.numeric.iter().copied().find(|column| is_word(row.cell(*column)))
    }

    fn is_data(&self, row: &Row) -> bool {
        row.width() >= self.width
            && self.is_wide(row)
            && !self.is_textual(row)
            && self.first_word(row).is_none()
    }

    fn find_header(
        &self,
        rows: &[Row],
        stated: Option<bool>,
        name: &str,
    ) -> Result<Option<usize>, CsvError> {
        if stated == Some(false) {
            return Ok(None);
        }
        // The header is no lower than the first row that could be data, which it may resemble.
        let end = rows.iter().position(|row| self.is_data(row)).map_or(rows.len(), |it| it + 1);
        let wide = || rows[..end].iter().enumerate().filter(|(_, row)| self.is_wide(row));
        let spans = |(_, row): &(usize, &Row)| row.width() >= self.width;
        let named = wide().find(|(index, row)| has_name(row, &rows[index + 1..], name));
        let textual = || wide().filter(spans).find(|(_, row)| self.is_textual(row));
        if let Some((index, _)) = named.or_else(textual) {
            return Ok(Some(index));
        }
        let Some((index, row)) = wide().find(spans) else { return Ok(None) };
        let words = row.filled().count() - count_numbers(row);
        if stated == Some(true) || counts_up(row) {
            return Ok(Some(index));
        }
        match self.first_word(row) {
            // Names such as `id,2023,2024,kind`, or data with a bad cell?
            Some(column) if words <= count_numbers(row) + 1 => {
                Err(Cell::at(row, column, None).fault(Fault::PerhapsHeader))
            }
            Some(_) => Ok(Some(index)),
            None => Ok(wide().find(|(_, row)| self.is_textual(row)).map(|(index, _)| index)),
        }
    }

    fn vote_on_decimal(&self, data: &[Row]) -> Option<Decimal> {
        let cells = data.iter().flat_map(|row| self.numeric.iter().map(|it| row.cell(*it)));
        let marks = Vec::from_iter(cells.filter_map(|cell| match Reading::of(cell) {
            Reading::Only(mark, _) => Some(mark),
            _ => None,
        }));
        let first = *marks.first()?;
        let agreeing = marks.iter().filter(|mark| **mark == first).count();
        Some(if 2 * agreeing >= marks.len() { first } else { first.other() })
    }
}

/// Whether a cell is `name`, and not a value that recurs below it.
fn has_name(row: &Row, below: &[Row], name: &str) -> bool {
    row.filled().any(|(column, cell)| {
        cell.eq_ignore_ascii_case(name.trim().as_bytes())
            && !is_number(cell)
            && (count_numbers(row) == 0 || below.iter().all(|row| row.cell(column) != cell))
    })
}

/// pandas names columns 0, 1, 2 and so on, unless it is told otherwise.
fn counts_up(row: &Row) -> bool {
    const TOO_MANY_FOR_CHANCE: usize = 4;
    let numbers = Vec::from_iter(row.filled().filter_map(|(_, cell)| Decimal::Point.read(cell)));
    numbers.len() >= TOO_MANY_FOR_CHANCE
        && (numbers[0] == 0.0 || numbers[0] == 1.0 && numbers.len() > 2 * TOO_MANY_FOR_CHANCE)
        && numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0)
}
