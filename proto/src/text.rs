//! Keeps other machines' text from driving a terminal.

/// Whether a character could drive a terminal, end its line, or reverse the text after it.
pub(crate) fn is_steering(char: char) -> bool {
    char.is_control() || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out the characters that could drive a terminal, except those that are `kept`.
pub fn escape(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match is_steering(character) && !kept.contains(&character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}
