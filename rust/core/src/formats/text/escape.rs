//! C-style escapes inside quoted strings.

/// How a byte is printed, padded so that every copy has the same size.
#[derive(Clone, Copy)]
struct Spelling {
    text: [u8; 4],
    len: u8,
}

static BYTE_SPELLINGS: [Spelling; 256] = spellings(false);
static TEXT_SPELLINGS: [Spelling; 256] = spellings(true);

const fn spellings(keep_non_ascii: bool) -> [Spelling; 256] {
    const fn escaped(letter: u8) -> Spelling {
        Spelling { text: [b'\\', letter, 0, 0], len: 2 }
    }
    let mut table = [escaped(0); 256];
    let mut index = 0;
    while index < table.len() {
        let byte = index as u8;
        table[index] = match byte {
            b'\t' => escaped(b't'),
            b'\n' => escaped(b'n'),
            b'\r' => escaped(b'r'),
            b'"' | b'\'' | b'\\' => escaped(byte),
            _ if matches!(byte, b' '..=b'~') || keep_non_ascii && !byte.is_ascii() => {
                Spelling { text: [byte, 0, 0, 0], len: 1 }
            }
            _ => Spelling {
                text: [b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)],
                len: 4,
            },
        };
        index += 1;
    }
    table
}

/// Appends `bytes` escaped. Bytes past ASCII stay as they are if `keep_non_ascii`.
#[inline]
pub fn escape(out: &mut Vec<u8>, bytes: &[u8], keep_non_ascii: bool) {
    let table = if keep_non_ascii { &TEXT_SPELLINGS } else { &BYTE_SPELLINGS };
    if bytes.iter().all(|&byte| table[usize::from(byte)].len == 1) {
        return out.extend_from_slice(bytes);
    }
    let mut end = out.len();
    out.resize(end + 4 * bytes.len(), 0);
    let space = out.as_mut_slice();
    for &byte in bytes {
        let spelling = table[usize::from(byte)];
        space[end..end + 4].copy_from_slice(&spelling.text);
        end += usize::from(spelling.len);
    }
    out.truncate(end);
}

/// Appends the contents of a string and moves `rest` past its closing `quote`. On a fault, `rest`
/// is left at it.
#[inline]
pub fn unescape(out: &mut Vec<u8>, rest: &mut &[u8], quote: u8) -> Result<(), &'static str> {
    let plain = memchr::memchr3(quote, b'\\', b'\n', rest).unwrap_or(rest.len());
    out.extend_from_slice(&rest[..plain]);
    *rest = &rest[plain..];
    loop {
        match **rest {
            [first, ..] if first == quote => {
                *rest = &rest[1..];
                return Ok(());
            }
            [] | [b'\n', ..] | [b'\\'] | [b'\\', b'\n', ..] => return Err("the string has no closing quote"),
            [b'\\', ..] => *rest = one_escape(out, &rest[1..])?,
            [byte, ..] => {
                out.push(byte);
                *rest = &rest[1..];
            }
        }
        octal_run(out, rest, quote);
    }
}

/// Takes plain bytes and three-digit octal escapes, which is nearly all of a tensor's content.
/// The two alternate at random there, so this picks between them without a branch.
fn octal_run(out: &mut Vec<u8>, rest: &mut &[u8], quote: u8) {
    const OCTAL_MASK: u32 = u32::from_le_bytes([0xff, 0xfc, 0xf8, 0xf8]);
    const OCTAL: u32 = u32::from_le_bytes(*b"\\000");
    const BATCH: usize = 64;
    while let Some(window) = rest.first_chunk::<{ 4 * BATCH }>() {
        let mut decoded = [0; BATCH];
        let (mut count, mut read) = (0, 0);
        while count < BATCH {
            let Some(&four) = window[read..].first_chunk() else { break };
            let word = u32::from_le_bytes(four);
            let is_octal = word & OCTAL_MASK == OCTAL;
            let plain = std::hint::select_unpredictable(is_octal, 0, word as u8);
            if plain == b'\\' || plain == quote || plain == b'\n' {
                break;
            }
            let octal = (word >> 2 & 0o300 | word >> 13 & 0o70 | word >> 24 & 0o7) as u8;
            decoded[count] = std::hint::select_unpredictable(is_octal, octal, plain);
            read += std::hint::select_unpredictable(is_octal, 4, 1);
            count += 1;
        }
        out.extend_from_slice(&decoded);
        out.truncate(out.len() - BATCH + count);
        *rest = &rest[read..];
        if count < BATCH {
            return;
        }
    }
}

/// Decodes what follows a backslash and returns the text after it.
fn one_escape<'a>(out: &mut Vec<u8>, text: &'a [u8]) -> Result<&'a [u8], &'static str> {
    let mut rest = &text[1..];
    let byte = match text[0] {
        b'a' => 0x07,
        b'b' => 0x08,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        same @ (b'\\' | b'\'' | b'"' | b'?') => same,
        b'0'..=b'7' => {
            rest = text;
            let value = digits(&mut rest, 8, 1, 3).and_then(|value| u8::try_from(value).ok());
            value.ok_or("an octal escape is above \\377")?
        }
        b'x' | b'X' => digits(&mut rest, 16, 1, 2).ok_or("\\x needs a hexadecimal digit")? as u8,
        letter @ (b'u' | b'U') => {
            let character = unicode(&mut rest, if letter == b'u' { 4 } else { 8 });
            let character = character.ok_or("the escape is not a Unicode character")?;
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            return Ok(rest);
        }
        // Python keeps an escape that it does not know.
        other => {
            out.push(b'\\');
            other
        }
    };
    out.push(byte);
    Ok(rest)
}

fn unicode(rest: &mut &[u8], length: usize) -> Option<char> {
    let code = digits(rest, 16, length, length)?;
    char::from_u32(code).or_else(|| {
        *rest = rest.strip_prefix(b"\\u")?;
        let surrogates = [u16::try_from(code).ok()?, digits(rest, 16, 4, 4)? as u16];
        char::decode_utf16(surrogates).next()?.ok()
    })
}

fn digits(rest: &mut &[u8], radix: u32, fewest: usize, most: usize) -> Option<u32> {
    let digits = rest.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
    let (count, value) = digits.fold((0, 0), |(count, value), digit| (count + 1, value * radix + digit));
    *rest = &rest[count..];
    (count >= fewest).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unescaped(mut text: &[u8]) -> Result<Vec<u8>, &'static str> {
        let mut out = Vec::new();
        unescape(&mut out, &mut text, b'"').map(|()| out)
    }

    #[test]
    fn every_escape_is_read() {
        assert_eq!(unescaped(br#"\a\b\f\n\r\t\v\\\'\"\?'""#).unwrap(), b"\x07\x08\x0c\n\r\t\x0b\\'\"?'");
        assert_eq!(unescaped(br#"\0\18\1011\xf\x414\d""#).unwrap(), b"\0\x018A1\x0fA4\\d");
        assert_eq!(unescaped(br#"\u00e9\U0001F600\ud83d\ude00""#).unwrap(), "é😀😀".as_bytes());
    }

    #[test]
    fn bad_strings_are_refused() {
        for text in ["a", "a\n\"", "\\", r#"\400""#, r#"\xg""#, r#"\u12""#, r#"\ud800""#, r#"\UFFFFFFFF""#] {
            assert!(unescaped(text.as_bytes()).is_err(), "{text}");
        }
    }

    #[test]
    fn every_pair_of_bytes_survives() {
        let bytes: Vec<_> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        let mut text = Vec::new();
        escape(&mut text, &bytes, false);
        text.push(b'"');
        assert_eq!(unescaped(&text).unwrap(), bytes);
    }
}
