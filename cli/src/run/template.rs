//! Text with placeholders in it.

use jinni::command::ROOT;

pub struct Template(Vec<Piece>);

enum Piece {
    Text(Vec<u8>),
    /// One argument, counted from 1 or from -1, or else all of them.
    Argument(Option<isize>, Part),
    Number,
    /// Here begins the sent or returned path with this index, which may be absolute.
    Path(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    NoExtension,
    Name,
    Folder,
    Stem,
}

/// What placeholders stand for.
pub struct Values<'a> {
    pub arguments: &'a [Vec<u8>],
    pub number: u64,
    /// For each path that the template was told of, whether it is absolute.
    pub is_absolute: &'a [bool],
}

/// A part of an expansion.
pub enum Token<'a> {
    /// What the user wrote.
    Text(&'a [u8]),
    /// What a placeholder stands for.
    Value(&'a [u8]),
    /// Lies between two arguments.
    Break,
}

impl Template {
    /// `width` is the number of arguments, if that is known: in `grep 'a{3}'` over one source, the
    /// braces are text. `paths` are the files that are sent or returned, as the user spelled them.
    pub fn parse(text: &[u8], width: Option<usize>, paths: &[&[u8]]) -> Self {
        let (mut pieces, mut at) = (Vec::new(), 0);
        while let rest @ [first, ..] = &text[at..] {
            let is_inside = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
            let is_start = text[..at].last().is_none_or(|it| !is_inside(it) && !b"/}".contains(it));
            // As in `-I/opt/include`.
            let word = text[..at].rsplit(u8::is_ascii_whitespace).next();
            let is_start =
                is_start || matches!(word, Some([b'-', flag]) if flag.is_ascii_alphabetic());
            let is_here = |path: &&[u8]| {
                let after = rest.strip_prefix(path.strip_suffix(b"/").unwrap_or(path));
                path.len() > 1 && after.is_some_and(|it| !it.first().is_some_and(is_inside))
            };
            pieces.extend(paths.iter().position(is_here).filter(|_| is_start).map(Piece::Path));
            at += match (placeholder(rest, width), pieces.last_mut()) {
                (Some((piece, length)), _) => {
                    pieces.push(piece);
                    length
                }
                (None, Some(Piece::Text(text))) => {
                    text.push(*first);
                    1
                }
                (None, _) => {
                    pieces.push(Piece::Text(vec![*first]));
                    1
                }
            };
        }
        Self(pieces)
    }

    pub fn has_placeholder(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Argument(..) | Piece::Number))
    }

    /// Whether it begins with the argument at `index`, of `count`, and so is absolute if that is.
    pub fn begins_with(&self, index: usize, count: usize) -> bool {
        let is_it =
            |position: &Option<_>| position.is_none_or(|it| locate(it, count) == Some(index));
        matches!(self.0.first(), Some(Piece::Argument(position, part))
            if is_it(position) && !matches!(part, Part::Name | Part::Stem))
    }

    pub fn expand(&self, values: &Values<'_>, mut emit: impl FnMut(Token<'_>)) {
        let arguments = values.arguments;
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => emit(Token::Text(text)),
                Piece::Number => emit(Token::Value(values.number.to_string().as_bytes())),
                Piece::Path(index) if values.is_absolute[*index] => {
                    emit(Token::Text(ROOT.as_bytes()))
                }
                Piece::Path(_) => {}
                Piece::Argument(Some(position), part) => {
                    let argument = locate(*position, arguments.len()).map(|it| &arguments[it]);
                    emit(Token::Value(argument.map_or(&[], |it| part.of(it))));
                }
                Piece::Argument(None, part) => {
                    for (index, argument) in arguments.iter().enumerate() {
                        (index > 0).then(|| emit(Token::Break));
                        emit(Token::Value(part.of(argument)));
                    }
                }
            }
        }
    }

    /// One word, or one more for each further argument that `{}` stands for.
    pub fn words(&self, values: &Values<'_>) -> Vec<Vec<u8>> {
        let (mut words, mut word) = (Vec::new(), Vec::new());
        self.expand(values, |token| match token {
            Token::Text(bytes) | Token::Value(bytes) => word.extend(bytes),
            Token::Break => words.push(std::mem::take(&mut word)),
        });
        words.push(word);
        words
    }
}

/// The placeholder that `text` begins with, and its length.
fn placeholder(text: &[u8], width: Option<usize>) -> Option<(Piece, usize)> {
    let inside = text.strip_prefix(b"{")?;
    let inside = &inside[..inside.iter().position(|byte| *byte == b'}')?];
    let digits = inside.iter().take_while(|it| it.is_ascii_digit() || **it == b'-').count();
    let position = match str::from_utf8(&inside[..digits]).ok()? {
        "" => None,
        digits => Some(digits.parse::<isize>().ok().filter(|it| *it != 0)?),
    };
    let part = match &inside[digits..] {
        b"#" if digits == 0 => return Some((Piece::Number, 3)),
        b"" => Part::Whole,
        b"." => Part::NoExtension,
        b"/" => Part::Name,
        b"//" => Part::Folder,
        b"/." => Part::Stem,
        _ => return None,
    };
    let exists = width.is_none_or(|width| locate(position.unwrap_or(1), width).is_some());
    exists.then_some((Piece::Argument(position, part), inside.len() + 2))
}

fn locate(position: isize, count: usize) -> Option<usize> {
    let index = if position > 0 { position - 1 } else { count as isize + position };
    usize::try_from(index).ok().filter(|index| *index < count)
}

impl Part {
    fn of(self, path: &[u8]) -> &[u8] {
        let after_slash = |path: &[u8]| memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1);
        let trimmed = |path: &[u8]| path.iter().rposition(|it| *it != b'/').map_or(0, |it| it + 1);
        match self {
            Self::Whole => path,
            Self::Name => &path[after_slash(path)..],
            Self::Stem => Self::NoExtension.of(Self::Name.of(path)),
            Self::NoExtension => {
                let dot = memchr::memrchr(b'.', path).filter(|dot| *dot >= after_slash(path));
                &path[..dot.unwrap_or(path.len())]
            }
            Self::Folder => match trimmed(&path[..after_slash(&path[..trimmed(path)])]) {
                0 if path.starts_with(b"/") => b"/",
                0 => b".",
                end => &path[..end],
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str, arguments: &[&str], paths: &[&[u8]]) -> String {
        let arguments: Vec<_> = arguments.iter().map(|it| it.as_bytes().to_vec()).collect();
        let values = Values { arguments: &arguments, number: 7, is_absolute: &[true] };
        let words = Template::parse(text.as_bytes(), Some(arguments.len()), paths).words(&values);
        String::from_utf8(words.join(&b'|')).unwrap()
    }

    #[test]
    fn parts_of_paths_are_those_of_gnu_parallel() {
        for (path, parts) in [
            ("d/a.b.c", "d/a.b a.b.c d a.b"),
            (".bashrc", " .bashrc . "),
            ("a/b/", "a/b/  a "),
            ("/", "/  / "),
            ("a//b", "a//b b a b"),
            ("/a", "/a a / a"),
            ("a.b/c", "a.b/c c a.b c"),
            ("", "  . "),
        ] {
            assert_eq!(expand("{.} {/} {//} {/.}", &[path], &[]), parts, "{path}");
        }
    }

    #[test]
    fn only_placeholders_are_replaced_and_only_once() {
        assert_eq!(expand("{2}{-2/}{#}", &["d/{2}", "{#}"], &[]), "{#}{2}7");
        assert_eq!(expand("x{}y", &["a b", "c"], &[]), "xa b|cy");
        assert_eq!(expand("a{3} {x} {{}} {1-} {0} {", &["v"], &[]), "a{3} {x} {v} {1-} {0} {");
    }

    #[test]
    fn an_absolute_path_that_travels_is_found_wherever_it_begins() {
        let expanded =
            expand("/opt/t/run -I/opt/t --in=/opt/t /opt/tt /x/opt/t", &[], &[b"/opt/t/"]);
        assert_eq!(
            expanded,
            ".jinni-root/opt/t/run -I.jinni-root/opt/t --in=.jinni-root/opt/t /opt/tt /x/opt/t"
        );
    }
}
