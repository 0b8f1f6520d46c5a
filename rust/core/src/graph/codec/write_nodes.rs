//! Serializing nodes. Those that no edit reached are copied out as they came, in runs.

use crate::{
    Result,
    graph::{
        Body, CLASS, Link, NodeId, Role,
        record::{Record, field, has_key, put_entry_head},
    },
    io::{LOOK_AHEAD, Rope, Span, parallel, wire},
};

const FEWEST_NODES_PER_THREAD: usize = 8192;
const BATCH: usize = 2048;

impl Body {
    /// Appends every ordinary node as the field `number`.
    pub(super) fn write_nodes<'a>(&'a self, number: u32, out: &mut Rope<'a>) -> Result<()> {
        let size = parallel::share_size(self.nodes.len(), FEWEST_NODES_PER_THREAD);
        let shares = (0..self.nodes.len()).step_by(size).map(|start| self.entries().skip(start).take(size));
        let write = |mut ids: std::iter::Take<_>| {
            // One buffer for all would be copied each time that it grew.
            (0..size.div_ceil(BATCH))
                .map(|_| self.write_batch(ids.by_ref().take(BATCH), number))
                .collect::<Vec<_>>()
        };
        for batch in parallel::map(shares, write).into_iter().flatten() {
            out.append(batch?);
        }
        Ok(())
    }

    fn write_batch(&self, ids: impl Iterator<Item = NodeId>, number: u32) -> Result<Rope<'_>> {
        let source = &*self.texts.source;
        let (mut out, mut node, mut run) = (Rope::default(), Rope::default(), Span::default());
        let mut input = Vec::new();
        for id in ids.filter(|&id| self.role(id) == Role::Op) {
            self.prefetch_record(id.index() + LOOK_AHEAD);
            match self.verbatim(id) {
                Some(span) if span.start == run.start + run.len => run.len += span.len,
                Some(span) => source.emit(source.get(std::mem::replace(&mut run, span)), &mut out),
                None => {
                    source.emit(source.get(std::mem::take(&mut run)), &mut out);
                    self.write_node(id, &mut input, &mut node)?;
                    out.take_message(number, &mut node);
                }
            }
        }
        source.emit(source.get(run), &mut out);
        out.shrink();
        Ok(out)
    }

    /// The stored bytes of the node, if they are still right.
    #[inline]
    pub(in crate::graph) fn verbatim(&self, id: NodeId) -> Option<Span> {
        let head = self.head(id);
        let Record::Stored(span) = head.record else { return None };
        (!head.is_dirty && !self.links(id).any(|link| self.head(link.node()).is_respelled)).then_some(span)
    }

    fn write_node<'a>(&'a self, id: NodeId, input: &mut Vec<u8>, out: &mut Rope<'a>) -> Result<()> {
        let put_text = |out: &mut Rope, number, text: &str| {
            if !text.is_empty() {
                wire::put_bytes(out.tail(), number, text.as_bytes());
            }
        };
        put_text(out, field::NAME, self.name(id));
        put_text(out, field::OP, self.op(id));
        let mut is_colocated = false;
        for &edge in self.edges(id) {
            if let Link::Colocation(_) = self.link(edge) {
                is_colocated = true;
                continue;
            }
            input.clear();
            self.spell_edge(edge, input)?;
            wire::put_bytes(out.tail(), field::INPUT, input);
        }
        put_text(out, field::DEVICE, self.device(id));

        let (record, mut is_class_written) = (self.record(id), false);
        for field in record.unindexed_fields() {
            if !has_key(&field, CLASS) {
                record.emit(field.raw, out);
            } else if !std::mem::replace(&mut is_class_written, true) {
                self.write_class(id, out.tail());
            }
        }
        for (key, attr) in record.large_attrs() {
            if key == CLASS {
                is_colocated = true;
                continue;
            }
            let value = attr.encode().map_err(|error| error.within(self.describe(id)))?;
            put_entry_head(out.tail(), field::ATTR, key, value.size());
            out.append(value);
        }
        if is_colocated && !is_class_written {
            self.write_class(id, out.tail());
        }
        Ok(())
    }

    fn write_class(&self, id: NodeId, out: &mut Vec<u8>) {
        let Some(entries) = self.class_entries(id) else { return };
        let list_len = entries.iter().map(|[head, tail]| wire::field_len(head.len() + tail.len())).sum();
        put_entry_head(out, field::ATTR, CLASS, wire::field_len(list_len));
        wire::put_header(out, 1, list_len);
        for [head, tail] in entries {
            wire::put_header(out, 2, head.len() + tail.len());
            out.extend_from_slice(head);
            out.extend_from_slice(tail);
        }
    }
}
