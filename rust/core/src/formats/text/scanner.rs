//! The tokens of text format, and where in the text a fault lies.

use std::fmt::Display;

use super::escape;
use crate::{Error, Result, error};

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

/// The bytes of names and numbers. Signs are among them for the sake of exponents.
static IN_WORD: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < 128u8 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'+' | b'-');
        byte += 1;
    }
    table
};

/// The first field's name, if `text` opens like text format.
///
/// A binary message can open with a newline, a letter and a colon by chance, so compare the result
/// with the field names you expect.
pub fn first_field(text: &[u8]) -> Option<&str> {
    let mut scanner = Scanner::new(text);
    let name = scanner.word();
    let is_identifier = !name.first()?.is_ascii_digit()
        && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    str::from_utf8(name)
        .ok()
        .filter(|_| is_identifier && matches!(scanner.peek(), Some(b':' | b'{' | b'<' | b'[')))
}

/// Between calls it always rests on a token or at the end, never on a blank or a comment.
/// A copy serves as a bookmark for a later error.
#[derive(Clone, Copy)]
pub struct Scanner<'a> {
    text: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let text = text.strip_prefix(UTF8_BOM).unwrap_or(text);
        Self { text, rest: skip_blanks(text) }
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<u8> {
        self.rest.first().copied()
    }

    /// Takes `symbol` if it is next.
    #[inline(always)]
    pub fn eat(&mut self, symbol: u8) -> bool {
        let found = self.peek() == Some(symbol);
        if found {
            self.rest = skip_blanks(&self.rest[1..]);
        }
        found
    }

    /// Takes a name or a number; empty if something else is next.
    #[inline(always)]
    pub fn word(&mut self) -> &'a [u8] {
        let length =
            self.rest.iter().position(|&byte| !IN_WORD[usize::from(byte)]).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(length);
        self.rest = skip_blanks(rest);
        word
    }

    /// Appends the contents of one or more adjacent strings.
    #[inline]
    pub fn strings(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if !matches!(self.peek(), Some(b'"' | b'\'')) {
            return Err(self.expected("a quoted string"));
        }
        while let [quote @ (b'"' | b'\''), rest @ ..] = self.rest {
            self.rest = rest;
            escape::unescape(out, &mut self.rest, *quote).map_err(|cause| self.fault(cause))?;
            self.rest = skip_blanks(self.rest);
        }
        Ok(())
    }

    #[cold]
    pub fn expected(mut self, what: impl Display) -> Error {
        let place = self;
        let found = match (self.word(), place.peek()) {
            (_, None) => "the end of the text".into(),
            ([], Some(b'"' | b'\'')) => "a string".into(),
            ([], Some(byte)) => quoted(&[byte]),
            (word, _) => quoted(word),
        };
        place.fault(format_args!("expected {what}, found {found}"))
    }

    #[cold]
    pub fn fault(self, cause: impl Display) -> Error {
        self.locate(match self.text {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=127, 0, ..] | [1..=127, 0, _, 0, ..] => {
                error!(Format, "the text is encoded as UTF-16; save it as UTF-8")
            }
            _ => error!(Format, "{cause}"),
        })
    }

    /// Puts the line and column in front of `error`.
    #[cold]
    pub fn locate(self, error: Error) -> Error {
        let before = &self.text[..self.text.len() - self.rest.len()];
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        let line_start = memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1);
        let starts_character = |byte: &&u8| **byte & 0xc0 != 0x80;
        let column = before[line_start..].iter().filter(starts_character).count() + 1;
        error.within(format_args!("line {line}, column {column}"))
    }
}

/// A token for an error message, cut short if it is long.
pub fn quoted(token: &[u8]) -> String {
    const LONGEST: usize = 100;
    let ellipsis = if token.len() > LONGEST { "..." } else { "" };
    format!("'{}{ellipsis}'", token[..token.len().min(LONGEST)].escape_ascii())
}

#[inline(always)]
fn skip_blanks(mut rest: &[u8]) -> &[u8] {
    loop {
        rest = match rest {
            [b'$'..=u8::MAX, ..] => return rest,
            [b' ', after @ ..] => after,
            [b'\n', after @ ..] => &after[indentation(after)..],
            [b'\t'..=b'\r', after @ ..] => after,
            [b'#', ..] => &rest[memchr::memchr(b'\n', rest).unwrap_or(rest.len())..],
            _ => return rest,
        };
    }
}

/// Counts up to 16 leading spaces in one step; they are a third of a typical file.
#[inline(always)]
fn indentation(line: &[u8]) -> usize {
    const SPACES: u128 = u128::from_le_bytes([b' '; 16]);
    line.first_chunk().map_or(0, |&start| (u128::from_le_bytes(start) ^ SPACES).trailing_zeros() as usize / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_told_by_its_opening() {
        assert_eq!(first_field(b"\xef\xbb\xbf# caf\xe9\r\n\tnode # a\n {"), Some("node"));
        assert_eq!(first_field(b"saved_model_schema_version: 1"), Some("saved_model_schema_version"));
        assert_eq!(first_field(b"node<"), Some("node"));
        assert_eq!(first_field(b"node ["), Some("node"));
        for other in [&b""[..], b"# only", b"node", b"1: 2", b"a.b: 1", b"{", b"\n\x03\n\x01a", b"two words:"]
        {
            assert_eq!(first_field(other), None);
        }
    }
}
