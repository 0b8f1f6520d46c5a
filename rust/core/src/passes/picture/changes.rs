//! What changed from one graph to another, with its surroundings.

use hashbrown::HashMap;

use super::{
    Frame, Item, Mark, Picture,
    around::{grow, hidden_neighbours, neighbours},
    counted, is_drawn,
};
use crate::{
    graph::{Link, NodeId},
    passes::diff::{Change, Changes, Comparison, Kind, Pairing},
};

const MOST_DETAILS: usize = 4;

/// An entry of the second body, side 1, or one of the first that the second lacks.
type Entry = (usize, NodeId);

/// Both graphs laid over each other: what changed and all within `depth` edges, up to `most` boxes.
pub fn changes(comparison: &Comparison<'_>, depth: usize, most: usize) -> Picture {
    let mut picture = Picture::default();
    let changed: Vec<_> =
        comparison.bodies.iter().map(|(pairing, changes)| changed_entries(pairing, changes)).collect();
    let total: usize = changed.iter().map(Vec::len).sum();
    // Where the changes do not all fit, part of the room goes to the surroundings of those that do.
    let mut room = if total <= most || depth == 0 { total.min(most) } else { most.div_ceil(2) };
    let mut shown_changes = 0;
    for ((pairing, _), changed) in comparison.bodies.iter().zip(changed) {
        let count = changed.len().min(room);
        room -= count;
        if count == 0 {
            continue;
        }
        let seeds = changed.iter().take(count).map(|&(entry, _)| entry).collect();
        let shown =
            grow(seeds, depth, most - picture.items.len() - room, |entry| both_neighbours(pairing, entry));
        let changed: HashMap<_, _> = changed.into_iter().collect();
        shown_changes += shown.iter().filter(|&entry| changed.contains_key(entry)).count();
        draw(&mut picture, pairing, &shown, &changed);
    }
    if shown_changes < total {
        picture.notes.push(format!("{} not shown", counted(total - shown_changes, "changed node")));
    }
    picture.finish(most)
}

fn entry(pairing: &Pairing<'_>, side: usize, id: NodeId) -> Entry {
    pairing.partner(side, id).filter(|_| side == 0).map_or((side, id), |partner| (1, partner))
}

/// The entry in each body that has it.
fn versions(pairing: &Pairing<'_>, (side, id): Entry) -> impl Iterator<Item = Entry> {
    std::iter::once((side, id)).chain(pairing.partner(side, id).map(|partner| (1 - side, partner)))
}

/// Each changed entry with its changes. Those that changed more than their names come first.
fn changed_entries<'c>(pairing: &Pairing<'_>, changes: &'c Changes) -> Vec<(Entry, Vec<&'c Change>)> {
    let (mut entries, mut positions) = (Vec::<(Entry, Vec<_>)>::new(), HashMap::new());
    for change in changes.iter().filter(|change| change.kind != Kind::Shapes) {
        if let Some(entry) = change.entry.filter(|&(side, id)| is_drawn(pairing.bodies[side], id)) {
            let position = *positions.entry(entry).or_insert_with(|| {
                entries.push((entry, Vec::new()));
                entries.len() - 1
            });
            entries[position].1.push(&**change);
        }
    }
    entries.sort_by_key(|(_, changes)| changes.iter().all(|change| change.kind == Kind::Renamed));
    entries
}

fn both_neighbours(pairing: &Pairing<'_>, of: Entry) -> [Vec<Entry>; 2] {
    let mut both = [Vec::new(), Vec::new()];
    for (side, id) in versions(pairing, of) {
        for (all, found) in both.iter_mut().zip(neighbours(pairing.bodies[side], id)) {
            all.extend(found.into_iter().map(|id| entry(pairing, side, id)));
            all.sort_unstable();
            all.dedup();
        }
    }
    both
}

fn draw(
    picture: &mut Picture,
    pairing: &Pairing<'_>,
    shown: &[Entry],
    changed: &HashMap<Entry, Vec<&Change>>,
) {
    let frame = pairing.bodies[1].function_name().map(|name| {
        picture.frames.push(Frame { title: format!("function {name}"), parent: None });
        picture.frames.len() - 1
    });
    let places: HashMap<_, _> = shown.iter().copied().zip(picture.items.len()..).collect();
    for &(side, id) in shown {
        let changes = changed.get(&(side, id)).map_or(&[][..], Vec::as_slice);
        let mark = match pairing.partner(side, id) {
            None => [Mark::Removed, Mark::Added][side],
            Some(_) if changes.is_empty() => Mark::Plain,
            Some(_) => Mark::Changed,
        };
        let mut item = Item { frame, ..Item::of_node(pairing.bodies[side], id, mark) };
        item.details.extend(changes.iter().filter_map(|change| detail(change)).take(MOST_DETAILS));
        item.details
            .extend(hidden_neighbours(both_neighbours(pairing, (side, id)), |e| places.contains_key(e)));
        picture.items.push(item);

        // For each source, whether the edge from it is in the first body and in the second.
        let (mut edges, mut positions) = (Vec::<(usize, Link, [bool; 2])>::new(), HashMap::new());
        for (side, id) in versions(pairing, (side, id)) {
            let body = pairing.bodies[side];
            for (slot, link) in body.links(id).enumerate() {
                let Some(&from) = places.get(&entry(pairing, side, link.node())) else { continue };
                let key = (from, link.is_dependency(), link.data().map(|tensor| (slot, tensor.index())));
                let position = *positions.entry(key).or_insert_with(|| {
                    edges.push((from, link, [false; 2]));
                    edges.len() - 1
                });
                edges[position].2[side] = true;
            }
        }
        for (from, link, sides) in edges {
            let mark = match sides {
                [true, true] => Mark::Plain,
                [true, false] => Mark::Removed,
                _ => Mark::Added,
            };
            picture.connect(from, link, places[&(side, id)], mark);
        }
    }
}

/// What colours and arrows do not tell of the change.
fn detail(change: &Change) -> Option<String> {
    let [before, after] = [&change.before, &change.after].map(|text| text.as_deref().unwrap_or("none"));
    match (change.kind, change.distance.and_then(|distance| distance.largest)) {
        (Kind::Weights, Some(largest)) => {
            let rounded = format!("{largest:.2e}").parse().unwrap_or(largest);
            Some(format!("differs by up to {rounded:?}"))
        }
        (Kind::Renamed | Kind::Op | Kind::Weights, _) => Some(format!("was {before}")),
        (Kind::Attribute | Kind::Device, _) => {
            Some(format!("{}: {before} → {after}", change.key.as_deref().unwrap_or("device")))
        }
        _ => None,
    }
}
