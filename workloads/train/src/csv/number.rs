//! Numbers as people write them: with a decimal point or comma, and perhaps grouped digits.

use std::fmt;

/// What separates a number's whole part from its fraction. The other mark may group thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Decimal {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

impl Decimal {
    pub(super) fn other(self) -> Self {
        match self {
            Self::Point => Self::Comma,
            Self::Comma => Self::Point,
        }
    }

    fn mark(self) -> u8 {
        match self {
            Self::Point => b'.',
            Self::Comma => b',',
        }
    }

    /// The cell's value, if it is a finite number when read this way.
    #[inline]
    pub(super) fn read(self, cell: &[u8]) -> Option<f64> {
        self.read_plain(cell).or_else(|| self.read_any(cell))
    }

    /// Nearly every cell is a few digits and perhaps the mark. Both operands of the division are
    /// exact, so the result is rounded as the general parser rounds it.
    #[inline]
    fn read_plain(self, cell: &[u8]) -> Option<f64> {
        const TENS: [f64; 15] =
            [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
        let (sign, digits) = cell.strip_prefix(b"-").map_or((1.0, cell), |digits| (-1.0, digits));
        if digits.len() > TENS.len() || !digits.first()?.is_ascii_digit() {
            return None;
        }
        let (mut whole, mut places) = (0_i64, None);
        for (index, &byte) in digits.iter().enumerate() {
            if byte.is_ascii_digit() {
                whole = whole * 10 + i64::from(byte - b'0');
            } else if byte != self.mark() || places.replace(digits.len() - index - 1).is_some() {
                return None;
            }
        }
        Some(sign * places.map_or(whole as f64, |places| whole as f64 / TENS[places]))
    }

    fn read_any(self, cell: &[u8]) -> Option<f64> {
        let text = str::from_utf8(cell).ok()?.trim();
        let as_rust_writes = text.parse().ok().filter(|_| self == Self::Point);
        as_rust_writes.or_else(|| self.respell(text)?.parse().ok()).filter(|it| f64::is_finite(*it))
    }

    fn respell(self, text: &str) -> Option<String> {
        let (mark, grouping) = (char::from(self.mark()), char::from(self.other().mark()));
        let is_grouping =
            |it: char| it == grouping || matches!(it, ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’');
        let text = text.replace('−', "-");
        let (sign, rest) = text.split_at(usize::from(text.starts_with(['-', '+'])));
        let (whole, fraction) = rest.split_at(rest.find(mark).unwrap_or(rest.len()));
        if let Some((first, later)) = whole.split_once(is_grouping) {
            let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
            let leads = (1..=3).contains(&first.len()) && is_digits(first);
            let follows = |group: &str| group.len() == 3 && is_digits(group);
            if !leads || first.starts_with('0') || !later.split(is_grouping).all(follows) {
                return None;
            }
        }
        Some([sign, &whole.replace(is_grouping, ""), &fraction.replacen(mark, ".", 1)].concat())
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Point { "point" } else { "comma" })
    }
}

/// What a cell is, while the file's decimal mark is unknown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reading {
    Text,
    /// The same number with either mark.
    Plain(f64),
    /// A number with this mark alone.
    Only(Decimal, f64),
    /// Either a fraction or a thousand times as much, as `1,234` is.
    Ambiguous,
}

impl Reading {
    pub fn of(cell: &[u8]) -> Self {
        match (Decimal::Point.read(cell), Decimal::Comma.read(cell)) {
            (None, None) => Self::Text,
            (Some(point), Some(comma)) if point == comma => Self::Plain(point),
            (Some(_), Some(_)) => Self::Ambiguous,
            (Some(value), None) => Self::Only(Decimal::Point, value),
            (None, Some(value)) => Self::Only(Decimal::Comma, value),
        }
    }
}

pub(super) fn is_number(cell: &[u8]) -> bool {
    Decimal::Point.read(cell).or_else(|| Decimal::Comma.read(cell)).is_some()
}

#[cfg(test)]
mod tests {
    use super::{Decimal::*, Reading::*, *};

    #[test]
    fn a_cell_says_which_mark_it_can_have() {
        let cases = [
            ("-12", Plain(-12.0)),
            ("+1e3", Plain(1000.0)),
            ("1\u{202f}234", Plain(1234.0)),
            ("0,125", Only(Comma, 0.125)),
            ("−1,5E-1", Only(Comma, -0.15)),
            ("1.234,5", Only(Comma, 1234.5)),
            ("1.234.567", Only(Comma, 1_234_567.0)),
            ("1'234.5", Only(Point, 1234.5)),
            (".5", Only(Point, 0.5)),
            ("1234.567", Only(Point, 1234.567)),
            ("1,234", Ambiguous),
            ("-12.345", Ambiguous),
        ];
        for (cell, expected) in cases {
            assert_eq!(Reading::of(cell.as_bytes()), expected, "{cell}");
        }
        for cell in ["", "-", ".", "NaN", "inf", "1e999", "1 2", "1,2,3", "1.2.2024", "5%", "--1"] {
            assert_eq!(Reading::of(cell.as_bytes()), Text, "{cell}");
        }
    }

    #[test]
    fn short_numbers_are_rounded_as_the_standard_library_rounds_them() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let value = (random.f64() - 0.5) * 10_f64.powi(random.i32(-3..12));
            let text = format!("{value:.*}", random.usize(..14));
            assert_eq!(Point.read(text.as_bytes()), text.parse().ok(), "{text}");
            assert_eq!(Comma.read(text.replace('.', ",").as_bytes()), text.parse().ok(), "{text}");
        }
    }
}
