//! The parser's slow path: rewrites a message whose fields came out of order, twice or as defaults.

use super::{
    occurrences::{MapOrder, Occurrences, Span},
    schema::{Kind, MessageType, Schema},
};
use crate::{Result, io::wire};

/// Rewrites the message that fills `out` from `start`, with the singular messages inside it.
/// Elements of repeated fields must be canonical already, and repeated numbers packed.
#[cold]
pub fn canonicalize(schema: &Schema, message: &MessageType, out: &mut Vec<u8>, start: usize) -> Result<()> {
    let written = out.split_off(start);
    let mut occurrences = Occurrences::default();
    let whole = occurrences.push(&written);
    rewrite(schema, message, &mut occurrences, whole, out)
}

fn rewrite(
    schema: &Schema,
    message: &MessageType,
    occurrences: &mut Occurrences<'_>,
    parts: Span,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut gathered = occurrences.gather(message, parts)?;
    while let Some((field, mut span)) = occurrences.next_field(message, &mut gathered) {
        let first = occurrences.get(span.start);
        match field.kind {
            _ if field.omits_default && !message.is_map_entry && first.is_default(field) => {}
            Kind::Message(index) if !field.repeated => {
                let contents = open_delimited(out, field.number);
                rewrite(schema, &schema.messages[usize::from(index)], occurrences, span, out)?;
                close_delimited(out, contents);
            }
            Kind::Number(_) if field.repeated => {
                let runs = span.map(|position| occurrences.get(position).bytes);
                wire::put_header(out, field.number, runs.clone().map(<[u8]>::len).sum());
                runs.for_each(|run| out.extend_from_slice(run));
            }
            Kind::Number(number) => {
                wire::put_tag(out, field.number, number.wire_type());
                number.put(out, first.bits);
            }
            kind => {
                if let (true, Kind::Message(index)) = (field.is_map, kind) {
                    let entry_type = &schema.messages[usize::from(index)];
                    span = occurrences.settle_map(entry_type, span, MapOrder::FirstAppearance);
                }
                span.for_each(|position| wire::put_bytes(out, field.number, occurrences.get(position).bytes));
            }
        }
    }
    Ok(())
}

/// Starts a field whose length is not known yet, and returns where its contents begin.
#[inline]
pub fn open_delimited(out: &mut Vec<u8>, number: u32) -> usize {
    wire::put_header(out, number, 0);
    out.len()
}

/// Fills in the length. Contents too long for the one byte set aside move up to make room.
#[inline]
pub fn close_delimited(out: &mut Vec<u8>, contents: usize) {
    match out.len() - contents {
        length @ ..0x80 => out[contents - 1] = length as u8,
        _ => widen_length(out, contents),
    }
}

fn widen_length(out: &mut Vec<u8>, contents: usize) {
    let end = out.len();
    wire::put_varint(out, (end - contents) as u64);
    let mut varint = [0; 10];
    let varint = &mut varint[..out.len() - end];
    varint.copy_from_slice(&out[end..]);
    out.copy_within(contents..end, contents - 1 + varint.len());
    out[contents - 1..][..varint.len()].copy_from_slice(varint);
    out.pop();
}
