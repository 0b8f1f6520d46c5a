//! The neighbourhood of some nodes.

use hashbrown::{HashMap, HashSet};

use super::{Item, Mark, Picture, counted, is_drawn};
use crate::graph::{Body, Link, NodeId};

/// The nodes within `depth` edges of `focus`, nearest first, up to `most` in all.
pub fn around(body: &Body, focus: &[NodeId], depth: usize, most: usize) -> Picture {
    let mut picture = Picture::default();
    let focus = body.in_order(focus.to_vec());
    if focus.len() > most {
        picture.notes.push(format!("{} not shown", counted(focus.len() - most, "chosen node")));
    }
    let shown = grow(focus.iter().copied().take(most).collect(), depth, most, |id| neighbours(body, id));
    let places: HashMap<_, _> = shown.iter().copied().zip(0..).collect();
    for (position, &id) in shown.iter().enumerate() {
        let mut item =
            Item::of_node(body, id, if position < focus.len() { Mark::Focus } else { Mark::Plain });
        item.details.extend(hidden_neighbours(neighbours(body, id), |id| places.contains_key(id)));
        picture.items.push(item);
        picture.connect_inputs(body, id, |id| places.get(&id).copied());
    }
    picture.finish(most)
}

/// The distinct entries that feed `id`, and those that use it.
pub(super) fn neighbours(body: &Body, id: NodeId) -> [Vec<NodeId>; 2] {
    let users = body.uses(id).map(|edge| body.user(edge)).filter(|&user| is_drawn(body, user));
    [body.in_order(body.links(id).map(Link::node).collect()), body.in_order(users.collect())]
}

/// Adds rings of neighbours. The nodes of a ring take turns, and none adds more than a few on either
/// side, so that one with a million consumers does not crowd out the rest.
pub(super) fn grow<T: Copy + Eq + std::hash::Hash>(
    mut shown: Vec<T>,
    depth: usize,
    most: usize,
    neighbours: impl Fn(T) -> [Vec<T>; 2],
) -> Vec<T> {
    let (mut seen, mut ring_start) = (shown.iter().copied().collect::<HashSet<_>>(), 0);
    for ring in 0..depth {
        let turns = (most / if ring == 0 { 4 } else { 12 }).max(4);
        let mut lists: Vec<_> =
            shown[ring_start..].iter().flat_map(|&id| neighbours(id)).map(Vec::into_iter).collect();
        ring_start = shown.len();
        for _ in 0..turns {
            lists.retain_mut(|list| {
                let next = (shown.len() < most).then(|| list.find(|&id| seen.insert(id))).flatten();
                shown.extend(next);
                next.is_some()
            });
            if lists.is_empty() {
                break;
            }
        }
        if ring_start == shown.len() {
            break;
        }
    }
    shown
}

/// Says where the graph goes on beyond the picture.
pub(super) fn hidden_neighbours<T>(neighbours: [Vec<T>; 2], is_shown: impl Fn(&T) -> bool) -> Option<String> {
    let hidden = neighbours.map(|side| side.iter().filter(|id| !is_shown(id)).count());
    let parts = hidden.into_iter().zip(["input", "consumer"]).filter(|&(count, _)| count > 0);
    let parts: Vec<_> = parts.map(|(count, noun)| format!("+{}", counted(count, noun))).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
