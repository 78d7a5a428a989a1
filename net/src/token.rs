//! The one line of text that lets a machine join a grid.

use std::str::FromStr;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use prost::Message;

use crate::Credential;

const MAGIC: &str = "jinni";
const FORMAT: u32 = 1;
const CHECK_BYTES: usize = 4;
/// Keeps a token well under the 4,095 characters that a terminal takes as one line.
const MAX_LOCATORS: usize = 12;

/// A credential, and where its grid was last seen.
///
/// The text is `jinni1_`, then in URL-safe base64 a protobuf message and the first four bytes of
/// that message's BLAKE3.
#[derive(Clone, Debug)]
pub struct Token {
    /// The right to use the grid.
    pub credential: Credential,
    /// Lookups to try, as `HOST:PORT`, for networks without multicast.
    pub locators: Vec<String>,
}

#[derive(Message)]
struct Fields {
    #[prost(bytes, tag = "1")]
    grid_certificate: Vec<u8>,
    #[prost(bytes, tag = "2")]
    certificate: Vec<u8>,
    #[prost(bytes, tag = "3")]
    secret: Vec<u8>,
    #[prost(string, repeated, tag = "4")]
    locators: Vec<String>,
}

/// Why some text is not a usable token. It never quotes the text, which may be a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    /// It does not begin as a token does.
    #[error(
        "that is not a Jinni token; get one by running `jinni invite` on the machine that \
         created the grid"
    )]
    NotAToken,
    /// Characters are missing or changed.
    #[error("the token is cut short or mistyped; copy the whole output of `jinni invite` again")]
    Damaged,
    /// A later release made it.
    #[error("the token has format {0}, and this Jinni reads format {FORMAT}; upgrade Jinni here")]
    Format(u32),
}

impl Token {
    /// How the text of every token begins.
    pub const PREFIX: &str = "jinni1_";

    /// The token as text. This is not `Display`, so that it cannot slip into a log.
    pub fn reveal(&self) -> String {
        let mut bytes = Fields {
            grid_certificate: self.credential.grid_certificate.to_vec(),
            certificate: self.credential.certificate.to_vec(),
            secret: self.credential.secret.clone(),
            locators: self.locators.iter().take(MAX_LOCATORS).cloned().collect(),
        }
        .encode_to_vec();
        bytes.extend(check(&bytes));
        Self::PREFIX.to_owned() + &BASE64.encode(bytes)
    }
}

impl FromStr for Token {
    type Err = TokenError;

    /// Mail and chat programs wrap long lines and people add quotes, so both are ignored.
    fn from_str(text: &str) -> Result<Self, TokenError> {
        let text = text.replace(|c: char| c.is_whitespace() || "\u{feff}'\"`".contains(c), "");
        let (format, body) = text
            .strip_prefix(MAGIC)
            .and_then(|rest| rest.split_once('_'))
            .and_then(|(format, body)| Some((format.parse().ok()?, body)))
            .ok_or(TokenError::NotAToken)?;
        if format != FORMAT {
            return Err(TokenError::Format(format));
        }
        decode(body).ok_or(TokenError::Damaged)
    }
}

fn decode(body: &str) -> Option<Token> {
    let bytes = BASE64.decode(body).ok()?;
    let (message, _) = bytes.split_last_chunk().filter(|(message, sum)| check(message) == **sum)?;
    let Fields { grid_certificate, certificate, secret, locators } =
        Fields::decode(message).ok()?;
    let credential =
        Credential::from_parts(grid_certificate.into(), certificate.into(), secret).ok()?;
    Some(Token { credential, locators })
}

fn check(message: &[u8]) -> [u8; CHECK_BYTES] {
    let hash = blake3::hash(message);
    std::array::from_fn(|index| hash.as_bytes()[index])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Authority, Role};

    fn token(role: Role) -> Token {
        let credential = Authority::generate().unwrap().issue("Büro, 2=a", role).unwrap();
        Token { credential, locators: vec!["192.0.2.1:4160".into()] }
    }

    #[test]
    fn every_role_survives_the_text_form() {
        for role in [Role::Admin, Role::Member, Role::Guest] {
            let token = token(role);
            let read: Token = token.reveal().parse().unwrap();
            assert_eq!(read.credential.role(), role);
            assert_eq!(read.credential.name(), "Büro, 2=a");
            assert_eq!(read.credential.grid(), token.credential.grid());
            assert_eq!(read.credential.user(), token.credential.user());
            assert_eq!(read.locators, token.locators);
        }
    }

    #[test]
    fn a_token_is_read_however_it_was_pasted() {
        let text = token(Role::Member).reveal();
        let (head, tail) = text.split_at(76);
        for pasted in [format!("\u{feff}{text}\r\n"), format!(" '{head}\r\n  {tail}'\n")] {
            assert_eq!(pasted.parse::<Token>().unwrap().reveal(), text);
        }
    }

    #[test]
    fn any_cut_or_changed_character_is_noticed() {
        let text = token(Role::Member).reveal();
        for at in "jinni1_".len()..text.len() {
            assert_eq!(text[..at].parse::<Token>().unwrap_err(), TokenError::Damaged);
            let mut changed = text.clone();
            changed.replace_range(at..=at, if &text[at..=at] == "A" { "B" } else { "A" });
            assert_eq!(changed.parse::<Token>().unwrap_err(), TokenError::Damaged);
        }
    }

    #[test]
    fn other_text_and_later_formats_are_told_apart() {
        assert_eq!("hunter2".parse::<Token>().unwrap_err(), TokenError::NotAToken);
        assert_eq!("jinni2_AAAA".parse::<Token>().unwrap_err(), TokenError::Format(2));
    }

    #[test]
    fn a_mangled_token_is_read_or_refused_even_if_its_check_is_right() {
        let text = token(Role::Member).reveal();
        jinni_mangle::text(&[&text], 500, |text| text.parse::<Token>().is_ok());
        let bytes = BASE64.decode(&text[Token::PREFIX.len()..]).unwrap();
        jinni_mangle::bytes(&[&bytes[..bytes.len() - CHECK_BYTES]], 2000, |message| {
            let token = decode(&BASE64.encode([message, &check(message)].concat()));
            token.is_some_and(|token| crate::Identity::ephemeral(&token.credential).is_ok())
        });
    }
}
