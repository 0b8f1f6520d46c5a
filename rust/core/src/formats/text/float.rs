//! Floating-point numbers, read and spelled as Python's protobuf does.

use std::io::Write;

/// The powers of ten that a double holds exactly.
const POWERS: [f64; 23] = {
    let mut powers = [1.0; 23];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10.0;
        exponent += 1;
    }
    powers
};

/// Reads a number that has no sign.
#[inline]
pub fn parse(word: &[u8]) -> Option<f64> {
    // A leading zero would mean octal, which floats may not use.
    if matches!(word, [b'0', b'0'..=b'9', ..] | [b'+' | b'-', ..]) {
        return None;
    }
    let word = str::from_utf8(word).ok()?;
    word.parse().ok().or_else(|| word.strip_suffix(['f', 'F']).unwrap_or(word).replace('_', "").parse().ok())
}

/// Prints the first rounding to six or more digits that reads back the same. That is not always
/// the shortest spelling: the smallest float comes out as `1.4013e-45`.
pub fn print_single(out: &mut Vec<u8>, value: f32) {
    print_with(out, value.into(), |size| {
        let reads_back = |decimal: Decimal| decimal.value() as f32 == size as f32;
        let leading_exponent = size.log10().floor() as i32;
        let rounded = |length| {
            Decimal::round_quickly(size, leading_exponent + 1 - length as i32)
                .unwrap_or_else(|| Decimal::round(size, length))
        };
        (6..9).map(rounded).find(|&decimal| reads_back(decimal)).unwrap_or_else(|| rounded(9))
    });
}

pub fn print_double(out: &mut Vec<u8>, value: f64) {
    print_with(out, value, |size| {
        let shortest = Decimal::from_scientific(format_args!("{size:e}"));
        let length = shortest.digits.ilog10() as usize + 1;
        if length < 16 || shortest.digits.is_multiple_of(2) {
            return shortest;
        }
        // Between two equally near spellings Rust takes the upper and Python the even one.
        Some(Decimal::round(size, length)).filter(|even| even.value() == size).unwrap_or(shortest)
    });
}

/// `to_decimal` is only asked about finite values above zero.
fn print_with(out: &mut Vec<u8>, value: f64, to_decimal: impl FnOnce(f64) -> Decimal) {
    if value.is_nan() {
        return out.extend_from_slice(b"nan");
    }
    if value.is_sign_negative() {
        out.push(b'-');
    }
    match value.abs() {
        0.0 => out.extend_from_slice(b"0.0"),
        f64::INFINITY => out.extend_from_slice(b"inf"),
        size => to_decimal(size).print(out),
    }
}

/// `digits` times ten to the `exponent`.
#[derive(Clone, Copy)]
struct Decimal {
    digits: u64,
    exponent: i32,
}

impl Decimal {
    /// Rounds to a multiple of ten to the `exponent`, unless plain arithmetic could get it wrong.
    fn round_quickly(size: f64, exponent: i32) -> Option<Self> {
        let scaled = scale(size, -exponent)?;
        let digits = (scaled + 0.5) as u64;
        ((scaled - digits as f64).abs() < 0.499_999).then_some(Self { digits, exponent })
    }

    fn round(size: f64, length: usize) -> Self {
        Self::from_scientific(format_args!("{size:.*e}", length - 1))
    }

    fn from_scientific(number: std::fmt::Arguments<'_>) -> Self {
        let mut buffer = [0; 32];
        let text = format_into(&mut buffer, number);
        let (mantissa, exponent) = text.split_once('e').expect("scientific notation has an exponent");
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).fold(0, |n, d| n * 10 + u64::from(d - b'0'));
        let decimals = mantissa.len().saturating_sub("0.".len()) as i32;
        Self { digits, exponent: exponent.parse::<i32>().expect("an exponent is an integer") - decimals }
    }

    /// The nearest double.
    fn value(self) -> f64 {
        let Self { digits, exponent } = self;
        scale(digits as f64, exponent).filter(|_| digits < 1 << f64::MANTISSA_DIGITS).unwrap_or_else(|| {
            format_into(&mut [0; 32], format_args!("{digits}e{exponent}")).parse().expect("it is a number")
        })
    }

    /// Lays the digits out like Python's `repr`.
    fn print(mut self, out: &mut Vec<u8>) {
        while self.digits >= 10 && self.digits.is_multiple_of(10) {
            self = Self { digits: self.digits / 10, exponent: self.exponent + 1 };
        }
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.digits).as_bytes();
        let before_point = digits.len() as i32 + self.exponent;
        let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| out.extend_from_slice(part));
        let zeros = |count: i32| &b"0000000000000000"[..count as usize];
        match before_point {
            -3..=0 => put(&[b"0.", zeros(-before_point), digits]),
            1..=16 if self.exponent >= 0 => put(&[digits, zeros(self.exponent), b".0"]),
            1..=16 => put(&[&digits[..before_point as usize], b".", &digits[before_point as usize..]]),
            _ => {
                let point: &[u8] = if digits.len() > 1 { b"." } else { b"" };
                let mut buffer = [0; 32];
                let exponent = format_into(&mut buffer, format_args!("e{:+03}", before_point - 1));
                put(&[&digits[..1], point, &digits[1..], exponent.as_bytes()]);
            }
        }
    }
}

/// `value` times ten to the `exponent`, if that takes only one rounding.
fn scale(value: f64, exponent: i32) -> Option<f64> {
    let power = POWERS.get(exponent.unsigned_abs() as usize)?;
    Some(if exponent < 0 { value / power } else { value * power })
}

fn format_into<'a>(buffer: &'a mut [u8; 32], number: std::fmt::Arguments<'_>) -> &'a str {
    let mut unused = &mut buffer[..];
    unused.write_fmt(number).expect("a double takes at most 25 characters");
    let unused = unused.len();
    str::from_utf8(&buffer[..buffer.len() - unused]).expect("formatting gives UTF-8")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled<T>(print: fn(&mut Vec<u8>, T), value: T) -> String {
        let mut out = Vec::new();
        print(&mut out, value);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn singles_are_spelled_like_python() {
        for text in [
            "0.0",
            "-0.0",
            "0.9",
            "1.0",
            "-12.5",
            "0.0001",
            "1e-05",
            "16777216.0",
            "1e+16",
            "1.4013e-45",
            "3.4028235e+38",
            "1.1754944e-38",
            "0.33333334",
            "1000000000000000.0",
            "inf",
            "-inf",
            "nan",
        ] {
            assert_eq!(spelled(print_single, text.parse().unwrap()), text);
        }
    }

    #[test]
    fn doubles_are_spelled_like_python() {
        for text in
            ["0.1", "5e-324", "1.7976931348623157e+308", "2.9802322387695312e-08", "0.30000000000000004"]
        {
            assert_eq!(spelled(print_double, text.parse().unwrap()), text);
        }
    }
}
