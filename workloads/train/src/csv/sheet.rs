//! Finds columns in an open file, and reads its rows.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufReader, Cursor, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::{
    Cell, Columns, CsvError, Decimal, Fault, Format, Table,
    classes::Labels,
    error::excerpt,
    layout::Layout,
    number::{Reading, is_number},
    rows::{MAX_ROW, Row, Rows},
};

/// An open file whose layout is known.
pub(super) struct Sheet {
    rows: Rows<BufReader<Box<dyn Read>>>,
    pub layout: Layout,
    /// For each column that is not blank, its name and its place in a row.
    pub names: Vec<String>,
    pub places: Vec<usize>,
    by_lowercase: HashMap<String, Vec<usize>>,
    pub notes: Vec<String>,
}

impl Sheet {
    /// `expected` is a name that the header should have, if there is one.
    pub fn open(path: &Path, format: Format, expected: &str) -> Result<Self, CsvError> {
        let file = File::open(path)?;
        let bytes: Box<dyn Read> = match path.extension() {
            Some(extension) if extension == "gz" => Box::new(MultiGzDecoder::new(file)),
            _ => Box::new(file),
        };
        let mut text = DecodeReaderBytesBuilder::new().build(bytes);
        let mut sample = Vec::new();
        text.by_ref().take(MAX_ROW as u64).read_to_end(&mut sample)?;
        let layout = Layout::of(&sample, sample.len() < MAX_ROW, format, expected)?;

        let places = Vec::from_iter((0..layout.used.len()).filter(|it| layout.used[*it]));
        if places.is_empty() {
            return Err(CsvError::NoNumbers);
        }
        let header = layout.header.clone().unwrap_or_default();
        let name = |place: &usize| String::from_utf8_lossy(header.cell(*place)).trim().to_owned();
        let mut notes = Vec::from_iter(match layout.titles[..] {
            [] => None,
            [row] => Some(format!("row {row} is taken as a title, and skipped")),
            [first, .., last] => {
                Some(format!("rows {first} to {last} are taken as a title, and skipped"))
            }
        });
        notes.push(match layout.header {
            Some(_) => format!("row {} is taken as the header", header.number),
            None => "no row is taken as a header".into(),
        });
        let whole: Box<dyn Read> = Box::new(Cursor::new(sample).chain(text));
        let rows = Rows::new(BufReader::with_capacity(1 << 16, whole), layout.delimiter);
        let names = Vec::from_iter(places.iter().map(name));
        let mut by_lowercase = HashMap::<_, Vec<_>>::new();
        for (column, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            by_lowercase.entry(name.to_lowercase()).or_default().push(column);
        }
        Ok(Self { rows, layout, names, places, by_lowercase, notes })
    }

    /// The column with this name or number. `#3` is always a number.
    pub fn find(&self, wanted: &str) -> Result<usize, CsvError> {
        let number = wanted.trim().trim_start_matches('#').parse::<usize>().ok();
        let mut columns = self.named(wanted);
        columns.extend(self.places.iter().position(|place| Some(place + 1) == number));
        columns.dedup();
        self.only(wanted, columns)
    }

    pub fn find_named(&self, name: &str) -> Result<usize, CsvError> {
        self.only(name, self.named(name))
    }

    /// The columns with exactly this name, or else those that have it in another case.
    fn named(&self, wanted: &str) -> Vec<usize> {
        let wanted = wanted.trim();
        let alike = self.by_lowercase.get(&wanted.to_lowercase()).cloned().unwrap_or_default();
        let exact = Vec::from_iter(alike.iter().copied().filter(|it| self.names[*it] == wanted));
        if exact.is_empty() { alike } else { exact }
    }

    fn only(&self, wanted: &str, columns: Vec<usize>) -> Result<usize, CsvError> {
        let (wanted, number) = (excerpt(wanted.as_bytes()), |it: usize| self.places[it] + 1);
        match columns[..] {
            [column] => Ok(column),
            [a, b, ..] => Err(CsvError::TwoColumns { wanted, first: number(a), second: number(b) }),
            [] => Err(CsvError::NoColumn { wanted, known: self.describe_columns() }),
        }
    }

    fn describe_columns(&self) -> String {
        const SHOWN: usize = 12;
        let range = format!("{} to {}", self.places[0] + 1, self.places[self.places.len() - 1] + 1);
        if self.layout.header.is_none() {
            return format!("the file has no header, so give a number from {range}");
        }
        let quote = |name: &String| format!("{:?}", excerpt(name.as_bytes()));
        let mut names = Vec::from_iter(self.names.iter().map(quote));
        if names.len() > SHOWN {
            names.splice(SHOWN / 2..names.len() - SHOWN / 2, ["…".into()]);
        }
        format!("columns {range} are {}", names.join(", "))
    }

    /// With the columns of a `trained` model, a file whose labels are not all there has none.
    pub fn read(
        self,
        features: Vec<usize>,
        label: Option<usize>,
        trained: Option<&Columns>,
    ) -> Result<Table, CsvError> {
        let Self { mut rows, layout, names, places, mut notes, .. } = self;
        let (mut columns, mut label) = (Columns { names, features, label, decimal: None }, label);
        let Layout { delimiter, decimal, used, header, preamble, .. } = layout;
        let features = Vec::from_iter(columns.features.iter().map(|it| places[*it]));
        let blank = Vec::from_iter((0..used.len()).filter(|it| !used[*it]));
        let had_commas = trained.is_some_and(|it| it.decimal == Some(Decimal::Comma));
        let mut numbers = Numbers { decimal, expects_points: delimiter != b';' && !had_commas };
        let (mut values, mut labels) = (Vec::new(), Labels::default());

        while let Some(row) = rows.next()? {
            if row.number <= preamble {
                continue;
            }
            let at = |column| Cell::at(row, column, header.as_ref());
            let mut outside = blank.iter().copied().chain(used.len()..row.len());
            if let Some(column) = outside.find(|it| !row.cell(*it).is_empty()) {
                return Err(at(column).fault(Fault::Outside));
            }
            // An open quote takes the rows that follow into its cell, and they would be lost.
            let holds_a_row = |(_, cell): &(_, &[u8])| {
                let parts = || cell.split(|byte| [delimiter, b'\r', b'\n'].contains(byte));
                let numbers = parts().filter(|part| is_number(part.trim_ascii()));
                parts().count() > places.len() && numbers.count() >= features.len()
            };
            if let Some((column, _)) = row.broken_cells().find(holds_a_row) {
                return Err(at(column).fault(Fault::OpenQuote));
            }
            if trained.is_some() && label.take_if(|it| row.cell(places[*it]).is_empty()).is_some() {
                (columns.label, labels) = (None, Labels::default());
            }
            for &column in &features {
                let cell = row.cell(column);
                match numbers.read(cell).map(|value| value as f32) {
                    Some(value) if value.is_finite() => values.push(value),
                    Some(_) => return Err(at(column).fault(Fault::TooLarge)),
                    None => return Err(at(column).fault(|it| numbers.explain(row, column, it))),
                }
            }
            if let Some(column) = label.map(|it| places[it]) {
                if row.cell(column).is_empty() {
                    return Err(at(column).fault(|_| absence(row, column)));
                }
                labels.add(row.cell(column), row.number).map_err(|it| at(column).fault(it))?;
            }
        }
        if values.is_empty() {
            return Err(CsvError::NoNumbers);
        }
        if let (Some((row, text)), Some(label), None) = (labels.gap(numbers.mark()), label, trained)
        {
            return Err(CsvError::NoLabel { row, column: places[label] + 1, label: text });
        }
        columns.decimal = numbers.decimal;
        let (classes, labels) = labels.finish(numbers.mark(), &mut notes);
        Ok(Table { values, labels, classes, columns, notes })
    }
}

fn absence(row: &Row, column: usize) -> Fault {
    if column < row.len() { Fault::Empty } else { Fault::Missing }
}

/// Reads a file's numbers, all with the same decimal mark.
struct Numbers {
    /// Until it is known, the first cell that has a mark decides.
    decimal: Option<Decimal>,
    /// Semicolons are used where commas are decimal, so `1.234` between them is in doubt.
    expects_points: bool,
}

impl Numbers {
    fn mark(&self) -> Decimal {
        self.decimal.unwrap_or(if self.expects_points { Decimal::Point } else { Decimal::Comma })
    }

    #[inline]
    fn read(&mut self, cell: &[u8]) -> Option<f64> {
        if self.decimal.is_none() && !cell.iter().all(u8::is_ascii_digit) {
            self.decimal = match Reading::of(cell) {
                Reading::Plain(value) => return Some(value),
                Reading::Only(mark, _) => Some(mark),
                Reading::Ambiguous if self.expects_points && cell.contains(&b'.') => {
                    Some(Decimal::Point)
                }
                Reading::Ambiguous | Reading::Text => return None,
            };
        }
        self.mark().read(cell)
    }

    fn explain(&self, row: &Row, column: usize, text: String) -> Fault {
        match Reading::of(row.cell(column)) {
            _ if text.is_empty() => absence(row, column),
            Reading::Ambiguous => Fault::Ambiguous(text),
            Reading::Only(mark, _) => Fault::OtherDecimal(text, mark.other()),
            Reading::Text | Reading::Plain(_) => Fault::NotNumber(text),
        }
    }
}
