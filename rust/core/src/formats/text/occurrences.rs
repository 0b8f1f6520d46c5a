//! Which values in a message's bytes count, and in what order: protobuf's rules for merging.

use std::ops::Range;

use super::schema::{FieldOrder, FieldType, Kind, MessageType};
use crate::{Result, io::wire};

/// One appearance of a field on the wire.
#[derive(Clone, Copy, Default)]
pub struct Occurrence<'a> {
    pub bytes: &'a [u8],
    pub bits: u64,
    slot: u16,
    pub wire_type: u8,
}

impl Occurrence<'_> {
    #[inline]
    pub fn is_default(&self, field: &FieldType) -> bool {
        match field.kind {
            Kind::Number(number) => number.integer(self.bits) == 0,
            _ => self.bytes.is_empty(),
        }
    }
}

/// Positions in [`Occurrences`].
pub type Span = Range<usize>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MapOrder {
    ByKey,
    FirstAppearance,
}

/// Numbers and strings each compare by their own half.
pub type MapKey<'a> = (i128, &'a [u8]);

/// The occurrences of every message on the path being walked, innermost last. Sharing one stack
/// saves an allocation per message.
#[derive(Default)]
pub struct Occurrences<'a> {
    stack: Vec<Occurrence<'a>>,
    keyed: Vec<(MapKey<'a>, usize, Occurrence<'a>)>,
}

/// The fields of one message that are still to be visited.
pub struct Gathered {
    start: usize,
    remaining: Span,
    pub first_unknown: Option<u32>,
}

impl<'a> Occurrences<'a> {
    #[inline]
    pub fn get(&self, position: usize) -> Occurrence<'a> {
        self.stack[position]
    }

    /// Makes a whole encoded message available to [`Self::gather`].
    pub fn push(&mut self, bytes: &'a [u8]) -> Span {
        self.stack.push(Occurrence { bytes, ..Occurrence::default() });
        self.stack.len() - 1..self.stack.len()
    }

    /// Reads the message made by merging `parts`.
    #[inline]
    pub fn gather(&mut self, message: &MessageType, parts: Span) -> Result<Gathered> {
        let start = self.stack.len();
        let mut order = FieldOrder::default();
        let mut first_unknown = None;
        for part in parts {
            for found in wire::fields(self.stack[part].bytes) {
                let wire::Field { number, wire_type, int, bytes, .. } = found?;
                match message.field_numbered(number).filter(|field| field.accepts(wire_type)) {
                    Some(field) => {
                        order.see(field);
                        self.stack.push(Occurrence { bytes, bits: int, slot: field.slot, wire_type });
                    }
                    None => first_unknown = first_unknown.or(Some(number)),
                }
            }
        }
        if order.broken || message.is_map_entry && self.stack.len() - start < 2 {
            self.put_in_order(message, start);
        }
        Ok(Gathered { start, remaining: start..self.stack.len(), first_unknown })
    }

    #[cold]
    fn put_in_order(&mut self, message: &MessageType, start: usize) {
        if message.is_map_entry {
            // An entry always has a key and a value. Defaults go first, where anything overrides them.
            let default =
                |f: &FieldType| Occurrence { slot: f.slot, wire_type: f.wire_type(), ..<_>::default() };
            self.stack.splice(start..start, message.fields.iter().map(default));
        }
        self.drop_replaced_oneofs(message, start);
        self.stack[start..].sort_by_key(|occurrence| occurrence.slot);
    }

    /// Setting a member of a oneof clears the others, so only the last unbroken series counts.
    fn drop_replaced_oneofs(&mut self, message: &MessageType, start: usize) {
        let mut winners = [None; u64::BITS as usize];
        let mut interrupted = 0;
        let mut first_kept = self.stack.len();
        for position in (start..self.stack.len()).rev() {
            let occurrence = self.stack[position];
            let oneof = message.fields[usize::from(occurrence.slot)].oneof;
            if oneof != 0
                && *winners[oneof.ilog2() as usize].get_or_insert(occurrence.slot) != occurrence.slot
            {
                interrupted |= oneof;
            }
            if interrupted & oneof == 0 {
                first_kept -= 1;
                self.stack[first_kept] = occurrence;
            }
        }
        self.stack.drain(start..first_kept);
    }

    /// The next field by number, with its occurrences that count: the last of a singular scalar,
    /// the parts of a singular message, or the elements of a repeated field. After the last field
    /// the message is taken off the stack.
    #[inline]
    pub fn next_field<'s>(
        &mut self,
        message: &'s MessageType,
        gathered: &mut Gathered,
    ) -> Option<(&'s FieldType, Span)> {
        let Some(first) = gathered.remaining.next() else {
            self.stack.truncate(gathered.start);
            return None;
        };
        let slot = self.stack[first].slot;
        gathered.remaining.start +=
            self.stack[gathered.remaining.clone()].iter().take_while(|o| o.slot == slot).count();
        let end = gathered.remaining.start;
        let field = &message.fields[usize::from(slot)];
        let all_count = field.repeated || matches!(field.kind, Kind::Message(_));
        Some((field, if all_count { first..end } else { end - 1..end }))
    }

    /// Keeps the last entry for each key and orders them.
    pub fn settle_map(&mut self, entry_type: &MessageType, entries: Span, order: MapOrder) -> Span {
        if entries.len() < 2 {
            return entries;
        }
        let keyed = &mut self.keyed;
        keyed.clear();
        keyed.extend(
            entries.clone().map(|at| (map_key(entry_type, self.stack[at].bytes), at, self.stack[at])),
        );
        if keyed.is_sorted_by(|a, b| a.0 < b.0) {
            return entries;
        }
        keyed.sort_unstable_by_key(|&(key, position, _)| (key, position));
        keyed.dedup_by(|later, earlier| {
            let same_key = later.0 == earlier.0;
            if same_key {
                earlier.2 = later.2;
            }
            same_key
        });
        if order == MapOrder::FirstAppearance {
            keyed.sort_unstable_by_key(|&(_, position, _)| position);
        }
        for (target, &(.., entry)) in self.stack[entries.clone()].iter_mut().zip(keyed.iter()) {
            *target = entry;
        }
        entries.start..entries.start + keyed.len()
    }
}

#[inline]
pub fn map_key<'a>(entry_type: &MessageType, entry: &'a [u8]) -> MapKey<'a> {
    let key = &entry_type.fields[0];
    match key.kind {
        Kind::Number(number) => (number.integer(wire::integer(entry, key.number).unwrap_or(0)), &entry[..0]),
        _ => (0, wire::singular(entry, key.number)),
    }
}
