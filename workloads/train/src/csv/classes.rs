//! Turns the labels in a column into numbered classes.

use std::collections::HashMap;

use super::{
    Decimal, MAX_CLASSES,
    error::{Fault, excerpt},
    layout::is_gap,
};

const MOST_NOTES: usize = 5;

/// The labels seen so far, numbered as they first appeared.
#[derive(Default)]
pub(super) struct Labels {
    numbers: HashMap<Vec<u8>, u32>,
    spellings: Vec<Spelling>,
    of_rows: Vec<u32>,
}

struct Spelling {
    text: String,
    first_row: u64,
    rows: usize,
}

/// Makes a fault of the cell's text.
type Complaint = fn(String) -> Fault;

impl Labels {
    pub fn add(&mut self, cell: &[u8], row: u64) -> Result<(), Complaint> {
        let number = match self.numbers.get(cell) {
            Some(number) => *number,
            None => self.introduce(cell, row)?,
        };
        self.spellings[number as usize].rows += 1;
        self.of_rows.push(number);
        Ok(())
    }

    fn introduce(&mut self, cell: &[u8], first_row: u64) -> Result<u32, Complaint> {
        let text = str::from_utf8(cell).map_err(|_| Fault::Encoding as Complaint)?.trim();
        // An open quote takes the rows that follow into this cell, and they would be lost.
        if text.contains(['\n', '\r']) {
            return Err(Fault::OpenQuote);
        }
        if self.spellings.len() == MAX_CLASSES {
            return Err(Fault::TooManyClasses);
        }
        let number = self.spellings.len() as u32;
        self.spellings.push(Spelling { text: text.into(), first_row, rows: 0 });
        self.numbers.insert(cell.into(), number);
        Ok(number)
    }

    /// Among numbers, `NA` is no class. Returns the first such label, with its row.
    pub fn gap(&self, decimal: Decimal) -> Option<(u64, String)> {
        let mut words = self.spellings.iter().filter(|it| value(&it.text, decimal).is_none());
        let first =
            words.clone().next().filter(|_| words.clone().count() < self.spellings.len())?;
        words.all(|it| is_gap(it.text.as_bytes())).then(|| (first.first_row, first.text.clone()))
    }

    /// The classes' names, and each row's class. They stay in the order in which they appeared, so
    /// that renaming one changes no result. Numbers are told apart by value, so `1.0` is `1`.
    pub fn finish(self, decimal: Decimal, notes: &mut Vec<String>) -> (Vec<String>, Vec<u32>) {
        let Self { spellings, mut of_rows, .. } = self;
        let are_numbers = spellings.iter().all(|it| value(&it.text, decimal).is_some());
        let (mut classes, mut by_meaning) = (Vec::<Spelling>::new(), HashMap::new());
        let class_of = Vec::from_iter(spellings.into_iter().map(|spelling| {
            let number = value(&spelling.text, decimal).filter(|_| are_numbers);
            let meaning = number.map_or_else(|| spelling.text.clone(), |it| it.to_string());
            let class = *by_meaning.entry(meaning).or_insert(classes.len());
            match classes.get_mut(class) {
                Some(known) => {
                    known.rows += spelling.rows;
                    let is_fraction = number.is_some_and(|it| it.fract() != 0.0);
                    let note = format!("{:?} and {:?} are one class", known.text, spelling.text);
                    notes.extend((is_fraction && notes.len() < MOST_NOTES).then_some(note));
                }
                None => classes.push(spelling),
            }
            class as u32
        }));
        of_rows.iter_mut().for_each(|label| *label = class_of[*label as usize]);
        note_oddities(&classes, notes);
        (classes.into_iter().map(|class| class.text).collect(), of_rows)
    }
}

fn value(label: &str, decimal: Decimal) -> Option<f64> {
    // Longer ones are codes, which may differ in digits that a float does not keep.
    let value = decimal.read(label.as_bytes()).filter(|it| it.abs() < 1e15)?;
    // This makes -0 into 0.
    Some(value + 0.0)
}

/// Whether labels from two files are one class.
pub(super) fn is_same(a: &str, b: &str) -> bool {
    let value = |label| value(label, Decimal::Point).or_else(|| value(label, Decimal::Comma));
    a == b || value(a).is_some_and(|a| value(b) == Some(a))
}

/// A slip of the keyboard, or a row of totals, looks like a class of its own.
fn note_oddities(classes: &[Spelling], notes: &mut Vec<String>) {
    let mut by_lowercase = HashMap::new();
    let oddities = classes.iter().filter_map(|class| {
        let (text, row) = (excerpt(class.text.as_bytes()), class.first_row);
        match by_lowercase.insert(class.text.to_lowercase(), text.clone()) {
            Some(twin) => Some(format!("{text:?} (row {row}) and {twin:?} are separate classes")),
            None if is_gap(text.as_bytes()) => {
                Some(format!("{text:?} (row {row}) is taken as a class"))
            }
            None if class.rows == 1 => Some(format!("only row {row} has the label {text:?}")),
            None => None,
        }
    });
    notes.extend(oddities.take(MOST_NOTES));
}
