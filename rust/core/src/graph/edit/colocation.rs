//! Colocation groups. A group is known by the node that it is named after.

use smallvec::{SmallVec, smallvec};

use crate::{
    Result,
    graph::{Attr, Body, CLASS, Link, NodeId, NodeSet, Role},
    tensor::DType,
};

/// Which nodes [`Body::move_colocation`] changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    /// Each explicit entry that names the old node comes to name the new one.
    Entry,
    /// A node with exactly the old node's groups gets the new node's.
    Group,
}

type Groups = SmallVec<[NodeId; 2]>;

impl Body {
    /// The node's groups. With none set it is in its own, so the list is never empty.
    pub fn colocation(&self, id: NodeId) -> Groups {
        let groups: Groups = self.colocation_targets(id).collect();
        if groups.is_empty() { smallvec![id] } else { groups }
    }

    /// Puts the nodes in `target`'s groups instead of their own, and on their device if they have one.
    pub fn colocate(&mut self, ids: &[NodeId], target: NodeId) -> Result<()> {
        ids.iter().try_for_each(|&id| self.require_op(id))?;
        let (groups, device) = (self.live_groups(target), self.group_device(target).to_owned());
        for &id in ids.iter().filter(|&&id| id != target) {
            self.put_groups(id, &groups);
            if !device.is_empty() {
                self.put_device(id, &device);
            }
        }
        Ok(())
    }

    /// The node's device, or else the first that one of its groups has.
    fn group_device(&self, id: NodeId) -> &str {
        let mut devices = std::iter::once(id).chain(self.colocation_targets(id)).map(|id| self.device(id));
        devices.find(|device| !device.is_empty()).unwrap_or_default()
    }

    fn live_groups(&self, id: NodeId) -> Groups {
        let groups: Groups = self.colocation_targets(id).filter(|&group| self.exists(group)).collect();
        if groups.is_empty() { smallvec![id] } else { groups }
    }

    /// Moves nodes from `old`'s group to `new`'s, and returns those that changed. One with a device
    /// gets `new`'s, as its own would now be a conflict.
    ///
    /// Without `ids` it considers all nodes but `old` and those that take its ref or resource
    /// output: they must stay with it, and so would drag it along.
    pub fn move_colocation(
        &mut self,
        old: NodeId,
        new: NodeId,
        ids: Option<&[NodeId]>,
        matching: Matching,
    ) -> Vec<NodeId> {
        let (old_groups, new_groups) = (self.colocation(old), self.live_groups(new));
        let mut moved =
            ids.map_or_else(|| self.free_members(old, matching), |ids| self.in_order(ids.to_vec()));
        moved.retain(|&id| match matching {
            _ if old == new || self.role(id) != Role::Op => false,
            Matching::Entry => self.colocation_targets(id).any(|group| group == old),
            Matching::Group => self.colocation(id) == old_groups,
        });
        let device = self.group_device(new).to_owned();
        for &id in &moved {
            let repointed =
                || self.colocation_targets(id).map(|group| if group == old { new } else { group }).collect();
            self.put_groups(id, &if matching == Matching::Entry { repointed() } else { new_groups.clone() });
            if !self.device(id).is_empty() {
                self.put_device(id, &device);
            }
        }
        moved
    }

    fn free_members(&self, old: NodeId, matching: Matching) -> Vec<NodeId> {
        let is_handle = |dtype: DType| dtype.is_ref() || dtype == DType::RESOURCE;
        let takes_handle =
            |link: Link| link.data().and_then(|tensor| self.dtype(tensor)).is_some_and(is_handle);
        let bound: NodeSet = self.consumers(old, takes_handle).into_iter().chain([old]).collect();
        let group = if matching == Matching::Entry { old } else { self.colocation(old)[0] };
        let members = self.consumers(group, |link| !link.is_dependency()).into_iter().chain([group]);
        self.in_order(members.filter(|&id| !bound.contains(id)).collect())
    }

    /// Makes groups and devices agree, in one pass in graph order: a node takes the device of its
    /// last group and keeps the groups on that device. Returns how many nodes changed.
    pub fn prune_colocation(&mut self) -> usize {
        let mut changed = 0;
        for id in self.nodes().collect::<Vec<_>>() {
            let mut groups: Groups =
                self.colocation_targets(id).filter(|&group| group != id && self.exists(group)).collect();
            let device = self.device(groups.last().copied().unwrap_or(id));
            groups.retain(|group| self.device(*group) == device);
            let is_empty = |class: Attr| groups.is_empty() && class.strings().next().is_none();
            let has_empty_class = self.record(id).attr(CLASS).is_some_and(is_empty);
            if has_empty_class
                || device != self.device(id)
                || !self.colocation_targets(id).eq(groups.iter().copied())
            {
                let device = device.to_owned();
                self.put_device(id, &device);
                self.put_groups(id, &groups);
                if has_empty_class {
                    self.drop_attr(id, CLASS);
                }
                changed += 1;
            }
        }
        changed
    }

    /// Drops the entries that name no node, and returns how many there were.
    pub fn drop_dangling_colocation(&mut self) -> usize {
        let missing = self.entries().filter(|&id| self.role(id) == Role::Missing);
        let edges: Vec<_> =
            missing.flat_map(|id| self.uses_where(id, |link| !link.is_dependency())).collect();
        edges.iter().for_each(|&edge| self.unlink(edge));
        edges.len()
    }

    /// Replaces the node's explicit groups.
    pub(crate) fn put_groups(&mut self, id: NodeId, groups: &[NodeId]) {
        if !self.colocation_targets(id).eq(groups.iter().copied()) {
            self.unlink_where(id, |link| !link.is_dependency());
            groups.iter().for_each(|&group| _ = self.push_link(id, Link::Colocation(group)));
        }
    }
}
