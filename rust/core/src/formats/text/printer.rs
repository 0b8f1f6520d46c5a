//! Wire bytes to the text that Python's `text_format.MessageToString` prints.

use std::io::Write;

use super::{
    check_depth,
    escape::escape,
    occurrences::{Gathered, MapOrder, Occurrence, Occurrences, Span},
    schema::{FieldType, Kind, MessageType, Number, Schema},
};
use crate::{Error, ErrorKind, Result, bail, error, io::wire};

/// Text is handed over once there is this much, while it is still in the processor's cache.
const BLOCK: usize = 1 << 18;
/// Long strings are escaped this many bytes at a time.
const STRING_PIECE: usize = 1 << 13;

/// What to do with fields that are not in the schema. Text format has no way to hold them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    Refuse,
    Drop,
}

/// Writes `wire`, an encoded `message_type` such as `tensorflow.GraphDef`, as text.
///
/// The text goes out in large blocks, so `out` needs no buffer. After an error it may hold a part.
pub fn print(message_type: &str, wire: &[u8], unknown: Unknown, out: &mut impl Write) -> Result<()> {
    let schema = Schema::get();
    let mut printer =
        Printer { schema, unknown, occurrences: Occurrences::default(), depth: 0, block: Vec::new(), out };
    let whole = printer.occurrences.push(wire);
    printer.message(schema.require(message_type)?, whole)?;
    printer.flush()
}

struct Printer<'a> {
    schema: &'static Schema,
    unknown: Unknown,
    occurrences: Occurrences<'a>,
    depth: usize,
    block: Vec<u8>,
    out: &'a mut dyn Write,
}

impl<'a> Printer<'a> {
    /// Prints the fields of the message made by merging `parts`.
    fn message(&mut self, message: &MessageType, parts: Span) -> Result<()> {
        let gathered = self.occurrences.gather(message, parts.clone());
        gathered
            .and_then(|g| self.fields(message, g, parts.clone()))
            .map_err(|e| self.place(e, message, parts))
    }

    #[inline(always)]
    fn fields(&mut self, message: &MessageType, mut gathered: Gathered, parts: Span) -> Result<()> {
        if let (Some(number), Unknown::Refuse) = (gathered.first_unknown, self.unknown) {
            bail!(
                Invalid,
                "a {} has unknown field {number}, which text format cannot hold; pass drop_unknown=True \
                 (--drop-unknown on the command line) or save as binary",
                message.name
            );
        }
        let expanded = message.is_any && self.expanded_any(message, parts)?;
        while let Some((field, span)) = self.occurrences.next_field(message, &mut gathered) {
            if !expanded {
                self.field(field, message, span)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn field(&mut self, field: &FieldType, owner: &MessageType, mut span: Span) -> Result<()> {
        match field.kind {
            Kind::Message(index) => {
                let message = &self.schema.messages[usize::from(index)];
                if field.is_map {
                    span = self.occurrences.settle_map(message, span, MapOrder::ByKey);
                }
                let parts_each = if field.repeated { 1 } else { span.len() };
                while !span.is_empty() {
                    self.braced(field.name.as_bytes(), message, span.start..span.start + parts_each)?;
                    span.start += parts_each;
                }
                Ok(())
            }
            _ if field.omits_default && self.occurrences.get(span.start).is_default(field) => Ok(()),
            Kind::Number(number) => {
                span.try_for_each(|at| self.numbers(field, number, self.occurrences.get(at)))
            }
            _ => span.try_for_each(|at| self.string(field, owner, self.occurrences.get(at).bytes)),
        }
    }

    #[inline(always)]
    fn braced(&mut self, label: &[u8], message: &MessageType, parts: Span) -> Result<()> {
        self.start_line(label);
        self.end_line(b" {\n")?;
        self.depth += 1;
        check_depth(self.depth)?;
        self.message(message, parts)?;
        self.depth -= 1;
        self.start_line(b"");
        self.end_line(b"}\n")
    }

    /// Prints the message that an `Any` holds, if its type is known.
    #[cold]
    fn expanded_any(&mut self, any: &MessageType, parts: Span) -> Result<bool> {
        let [url, value] = [0, 1].map(|slot| self.last_bytes(&any.fields[slot], parts.clone()));
        let Some(message) = self.schema.find_by_url(url).filter(|_| str::from_utf8(url).is_ok()) else {
            return Ok(false);
        };
        let held = self.occurrences.push(value);
        self.braced(&[b"[", url, b"]"].concat(), message, held).map(|()| true)
    }

    #[inline(always)]
    fn numbers(&mut self, field: &FieldType, number: Number, occurrence: Occurrence<'_>) -> Result<()> {
        if occurrence.wire_type != wire::DELIMITED {
            return self.number(field, number, occurrence.bits);
        }
        let mut run = occurrence.bytes;
        while !run.is_empty() {
            let damaged =
                || error!(Format, "the data is damaged: the values of '{}' are cut short", field.name);
            self.number(field, number, number.take(&mut run).ok_or_else(damaged)?)?;
        }
        Ok(())
    }

    #[inline]
    fn number(&mut self, field: &FieldType, number: Number, bits: u64) -> Result<()> {
        self.start_line(field.name.as_bytes());
        self.block.extend_from_slice(b": ");
        number.print(self.schema, &mut self.block, bits);
        self.end_line(b"\n")
    }

    #[inline]
    fn string(&mut self, field: &FieldType, owner: &MessageType, value: &[u8]) -> Result<()> {
        self.start_line(field.name.as_bytes());
        self.block.extend_from_slice(b": \"");
        if field.kind == Kind::Bytes || value.is_ascii() {
            self.escaped(value, false)?;
        } else {
            for chunk in value.utf8_chunks() {
                if owner.requires_utf8 && !chunk.invalid().is_empty() {
                    bail!(
                        Format,
                        "the data is damaged: '{}' of a {} is not valid UTF-8",
                        field.name,
                        owner.name
                    );
                }
                self.escaped(chunk.valid().as_bytes(), true)?;
                self.escaped(chunk.invalid(), false)?;
            }
        }
        self.end_line(b"\"\n")
    }

    #[inline]
    fn escaped(&mut self, bytes: &[u8], keep_non_ascii: bool) -> Result<()> {
        bytes.chunks(STRING_PIECE).try_for_each(|piece| {
            escape(&mut self.block, piece, keep_non_ascii);
            self.flush_if_full()
        })
    }

    #[inline(always)]
    fn start_line(&mut self, label: &[u8]) {
        // Copies of a fixed size need no call; the excess is cut off again.
        let indented = self.block.len() + 2 * self.depth;
        while self.block.len() < indented {
            self.block.extend_from_slice(&[b' '; 32]);
        }
        self.block.truncate(indented);
        self.block.extend_from_slice(label);
    }

    #[inline(always)]
    fn end_line(&mut self, ending: &[u8]) -> Result<()> {
        self.block.extend_from_slice(ending);
        self.flush_if_full()
    }

    #[inline(always)]
    fn flush_if_full(&mut self) -> Result<()> {
        if self.block.len() >= BLOCK { self.flush() } else { Ok(()) }
    }

    #[cold]
    fn flush(&mut self) -> Result<()> {
        self.out.write_all(&self.block)?;
        self.block.clear();
        Ok(())
    }

    /// The value of a singular string or bytes field.
    fn last_bytes(&self, field: &FieldType, parts: Span) -> &'a [u8] {
        parts
            .flat_map(|at| wire::repeated(self.occurrences.get(at).bytes, field.number))
            .last()
            .unwrap_or(&[])
    }

    /// Puts the message's name, if it has one, in front of a fault found inside it.
    #[cold]
    fn place(&self, error: Error, message: &MessageType, parts: Span) -> Error {
        let field = message.field_named(b"name").filter(|field| field.kind == Kind::String);
        match (error.kind(), field.map(|field| self.last_bytes(field, parts))) {
            (ErrorKind::Invalid | ErrorKind::Format, Some(name @ [_, ..])) => {
                let short_type = message.name.rsplit('.').next().unwrap_or_default();
                error.within(format_args!("{short_type} '{}'", String::from_utf8_lossy(name)))
            }
            _ => error,
        }
    }
}
