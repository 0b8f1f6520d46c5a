//! Text format to wire bytes, in one pass.
//!
//! Fields are encoded as they come. A message that turns out not to be canonical is rewritten
//! afterwards, but only once nothing more can merge into it: in `a { x: 1 } a { x: 0 }` the zero
//! must last until it has replaced the one. So a singular message leaves the rewrite to its parent.

use super::{
    canonical::{canonicalize, close_delimited, open_delimited},
    check_depth,
    number::BadNumber,
    occurrences::map_key,
    scanner::{Scanner, quoted},
    schema::{FieldOrder, FieldType, Kind, MessageType, Number, Schema},
};
use crate::{Result, io::wire};

/// Encodes `text` as a `message_type`, such as `tensorflow.GraphDef`.
///
/// A field set twice is merged, as by Python's `text_format.Merge`. The result is canonical: fields
/// are in order of number, a singular field, a oneof or a map key appears once, repeated numbers
/// form one packed run, proto3 defaults are left out and varints are minimal. Map entries keep the
/// order in which their keys first appear, and always hold both key and value.
pub fn parse(message_type: &str, text: &[u8]) -> Result<Vec<u8>> {
    let schema = Schema::get();
    let out = Vec::with_capacity(text.len() / 2);
    let mut parser = Parser { schema, scanner: Scanner::new(text), out, depth: 0 };
    let message = schema.require(message_type)?;
    if parser.fields(message, None)? == Encoded::NeedsRewrite {
        canonicalize(schema, message, &mut parser.out, 0)?;
    }
    parser.out.shrink_to_fit();
    Ok(parser.out)
}

struct Parser<'a> {
    schema: &'static Schema,
    scanner: Scanner<'a>,
    out: Vec<u8>,
    depth: usize,
}

#[derive(PartialEq, Eq)]
enum Encoded {
    Canonical,
    NeedsRewrite,
}

/// What is remembered between the fields of one message.
#[derive(Default)]
struct Progress {
    order: FieldOrder,
    /// The number of the field being read.
    current: u32,
    /// Where the contents of that field's packed run begin, while the run is open.
    packed_run: Option<usize>,
    /// Where the contents of that field's latest map entry lie.
    last_entry: Option<(usize, usize)>,
}

impl Parser<'_> {
    /// Reads fields up to and including `closer`, or to the end of the text if there is none.
    fn fields(&mut self, message: &MessageType, closer: Option<u8>) -> Result<Encoded> {
        let mut progress = Progress::default();
        let mut count = 0usize;
        while self.scanner.peek() != closer {
            let place = self.scanner;
            let name = self.scanner.word();
            match message.field_named(name) {
                Some(field) => self.field(field, message, &mut progress)?,
                None if !name.is_empty() => {
                    return Err(place.fault(format_args!(
                        "{} has no field named {}",
                        message.name,
                        quoted(name)
                    )));
                }
                None if message.is_any && self.scanner.eat(b'[') => {
                    self.expanded_any(message)?;
                    progress.order.broken = true;
                }
                None => {
                    let or_closer = closer.map(|c| format!(" or '{}'", char::from(c))).unwrap_or_default();
                    return Err(place.expected(format_args!("a field of {}{or_closer}", message.name)));
                }
            }
            count += 1;
            if !self.scanner.eat(b',') {
                self.scanner.eat(b';');
            }
        }
        if let Some(closer) = closer {
            self.scanner.eat(closer);
        }
        self.close_packed_run(&mut progress);
        let canonical = !progress.order.broken && (!message.is_map_entry || count == 2);
        Ok(if canonical { Encoded::Canonical } else { Encoded::NeedsRewrite })
    }

    /// Reads what follows a field's name: one value or a list.
    #[inline(always)]
    fn field(&mut self, field: &FieldType, owner: &MessageType, progress: &mut Progress) -> Result<()> {
        if progress.current != field.number {
            self.close_packed_run(progress);
            progress.last_entry = None;
            progress.current = field.number;
        }
        progress.order.see(field);
        let has_colon = self.scanner.eat(b':');
        let is_list = field.repeated && self.scanner.eat(b'[');
        if !has_colon && !is_list && !matches!(field.kind, Kind::Message(_)) {
            return Err(self.scanner.expected(format_args!("':' after '{}'", field.name)));
        }
        if is_list && self.scanner.eat(b']') {
            return Ok(());
        }
        loop {
            self.value(field, owner, progress)?;
            if !is_list || self.scanner.eat(b']') {
                return Ok(());
            }
            if !self.scanner.eat(b',') {
                return Err(self.scanner.expected("',' or ']'"));
            }
        }
    }

    #[inline(always)]
    fn value(&mut self, field: &FieldType, owner: &MessageType, progress: &mut Progress) -> Result<()> {
        let is_default = match field.kind {
            Kind::Message(index) => {
                return self.message_value(field, &self.schema.messages[usize::from(index)], progress);
            }
            Kind::Number(number) => {
                let bits = self.number(field, number)?;
                if field.repeated {
                    progress.packed_run.get_or_insert_with(|| open_delimited(&mut self.out, field.number));
                } else {
                    wire::put_tag(&mut self.out, field.number, number.wire_type());
                }
                number.put(&mut self.out, bits);
                bits == 0
            }
            Kind::String | Kind::Bytes => self.string(field)? == 0,
        };
        progress.order.broken |= is_default && field.omits_default && !owner.is_map_entry;
        Ok(())
    }

    #[inline(always)]
    fn message_value(
        &mut self,
        field: &FieldType,
        message: &MessageType,
        progress: &mut Progress,
    ) -> Result<()> {
        let contents = open_delimited(&mut self.out, field.number);
        if self.braced(message)? == Encoded::NeedsRewrite {
            if field.repeated {
                canonicalize(self.schema, message, &mut self.out, contents)?;
            } else {
                progress.order.broken = true;
            }
        }
        let length = self.out.len() - contents;
        close_delimited(&mut self.out, contents);
        if field.is_map {
            // Keys that keep rising cannot repeat, and printers sort them.
            let entry = (self.out.len() - length, self.out.len());
            let key = |(start, end)| map_key(message, &self.out[start..end]);
            progress.order.broken |=
                progress.last_entry.replace(entry).is_some_and(|last| key(last) >= key(entry));
        }
        Ok(())
    }

    #[inline(always)]
    fn braced(&mut self, message: &MessageType) -> Result<Encoded> {
        self.depth += 1;
        check_depth(self.depth).map_err(|error| self.scanner.locate(error))?;
        let closer = if self.scanner.eat(b'{') {
            b'}'
        } else if self.scanner.eat(b'<') {
            b'>'
        } else {
            return Err(self.scanner.expected(format_args!("'{{' to open a {}", message.name)));
        };
        let encoded = self.fields(message, Some(closer));
        self.depth -= 1;
        encoded
    }

    /// Reads `type.googleapis.com/some.Type] { ... }`.
    #[cold]
    fn expanded_any(&mut self, any: &MessageType) -> Result<()> {
        let place = self.scanner;
        let mut url = Vec::new();
        while !self.scanner.eat(b']') {
            match self.scanner.word() {
                [] if self.scanner.eat(b'/') => url.push(b'/'),
                [] => return Err(self.scanner.expected("a type URL and ']'")),
                word => url.extend_from_slice(word),
            }
        }
        let Some(message) = self.schema.find_by_url(&url) else {
            return Err(place.fault(format_args!("the message type {} is not known", quoted(&url))));
        };
        self.scanner.eat(b':');
        wire::put_bytes(&mut self.out, any.fields[0].number, &url);
        let contents = open_delimited(&mut self.out, any.fields[1].number);
        if self.braced(message)? == Encoded::NeedsRewrite {
            canonicalize(self.schema, message, &mut self.out, contents)?;
        }
        close_delimited(&mut self.out, contents);
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self, field: &FieldType, number: Number) -> Result<u64> {
        let place = self.scanner;
        let negative = self.scanner.eat(b'-');
        if !negative {
            self.scanner.eat(b'+');
        }
        number.parse(self.schema, negative, self.scanner.word()).map_err(|cause| {
            let (wanted, name) = (number.describe(self.schema), &field.name);
            match cause {
                BadNumber::Malformed => place.expected(format_args!("{wanted} for '{name}'")),
                BadNumber::OutOfRange => {
                    place.fault(format_args!("the number is out of range: '{name}' takes {wanted}"))
                }
            }
        })
    }

    /// Returns the length of the value.
    #[inline(always)]
    fn string(&mut self, field: &FieldType) -> Result<usize> {
        let place = self.scanner;
        let contents = open_delimited(&mut self.out, field.number);
        self.scanner.strings(&mut self.out)?;
        let value = &self.out[contents..];
        if field.kind == Kind::String && !value.is_ascii() && str::from_utf8(value).is_err() {
            return Err(place.fault(format_args!("the string for '{}' is not valid UTF-8", field.name)));
        }
        let length = value.len();
        close_delimited(&mut self.out, contents);
        Ok(length)
    }

    #[inline(always)]
    fn close_packed_run(&mut self, progress: &mut Progress) {
        if let Some(contents) = progress.packed_run.take() {
            close_delimited(&mut self.out, contents);
        }
    }
}
