//! What comparing two bodies needs to know of how their nodes are stored.

use super::{Attr, Body, CLASS, NodeId, body::location};
use crate::io::Source;

impl Body {
    /// Whether two nodes are known to have the same attributes without decoding them.
    #[inline]
    pub fn same_record(&self, id: NodeId, other: &Body, other_id: NodeId) -> bool {
        let records = [self.record(id), other.record(other_id)];
        // A larger record may have a part that is still on disk.
        let is_whole = records.iter().all(|record| {
            record.fields.len() < Source::SMALLEST_HOLE && record.large_attrs().next().is_none()
        });
        let [ours, theirs] = records.map(|record| record.unindexed_fields().map(|field| field.raw));
        is_whole && ours.eq(theirs)
    }

    /// The entries of [`CLASS`] that are not colocation.
    pub fn class_labels(&self, id: NodeId) -> impl Iterator<Item = &[u8]> {
        let entries = self.record(id).attr(CLASS).into_iter().flat_map(Attr::strings);
        entries.filter(|entry| location(entry).is_none())
    }

    /// Every entry, each after its inputs as far as cycles allow.
    pub fn dependency_order(&self) -> Vec<NodeId> {
        self.sort().0
    }
}
