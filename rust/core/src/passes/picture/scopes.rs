//! A whole body, with as many of its scopes opened as there is room for.

use std::{cmp::Reverse, collections::BinaryHeap};

use hashbrown::HashMap;

use super::{Figure, Frame, Item, Mark, Picture, counted, is_drawn};
use crate::{
    Error, Result,
    graph::{Body, NodeId, Role, strip_scope},
    tensor::DType,
};

/// Nodes that would share a box.
struct Group<'b> {
    /// Within the enclosing scope.
    name: &'b str,
    /// For a run of scopes, the last of them.
    last_name: Option<&'b str>,
    nodes: Vec<NodeId>,
    /// Where, in the nodes' names, the part after `name` starts.
    inner_start: usize,
    frame: Option<usize>,
}

/// All of the body, or all under `scope`, in at most `most` boxes.
pub fn overview(body: &Body, scope: &str, most: usize) -> Result<Picture> {
    let scope = scope.trim_end_matches('/');
    let mut nodes = flow_order(body);
    nodes.retain(|&id| {
        is_drawn(body, id) && (scope.is_empty() || strip_scope(home(body, id), scope).is_some())
    });
    if nodes.is_empty() && !scope.is_empty() {
        let scopes = body.nodes().filter_map(|id| Some(body.name(id).rsplit_once('/')?.0));
        return Err(body.locate(Error::not_found("scope", scope, scopes)));
    }
    let inner_start = if scope.is_empty() { 0 } else { scope.len() + 1 };
    let root = Group { name: scope, last_name: None, nodes, inner_start, frame: None };
    let mut picture = Picture::default();
    let groups = open(body, root, most, &mut picture.frames);

    let mut places = vec![None; body.id_limit()];
    for (position, group) in groups.iter().enumerate() {
        group.nodes.iter().for_each(|id| places[id.index()] = Some(position));
        picture.items.push(group.item(body));
    }
    body.entries().for_each(|id| picture.connect_inputs(body, id, |id| places[id.index()]));
    Ok(picture.finish(most))
}

/// The entries by their distance from the inputs, with weights beside the first node that reads them.
fn flow_order(body: &Body) -> Vec<NodeId> {
    let mut order = body.dependency_order();
    let (mut is_weight, mut times) = (vec![false; body.id_limit()], vec![0; body.id_limit()]);
    for &id in &order {
        let is_source = body.is_placeholder(id) || body.role(id) != Role::Op && !is_handle_argument(body, id);
        is_weight[id.index()] = !is_source && body.inputs(id).all(|input| is_weight[input.node.index()]);
        times[id.index()] =
            body.dependencies(id).map(|link| times[link.node().index()] + 1).max().unwrap_or(0u32);
    }
    for &id in order.iter().rev().filter(|id| is_weight[id.index()]) {
        let readers = body.uses(id).filter(|&edge| body.link(edge).data().is_some());
        let first_use = readers.map(|edge| times[body.user(edge).index()]).min();
        times[id.index()] = first_use.unwrap_or(times[id.index()]);
    }
    order.sort_by_key(|id| times[id.index()]);
    order
}

/// A variable that a function captures. There may be hundreds, with names outside any scope.
fn is_handle_argument(body: &Body, id: NodeId) -> bool {
    body.role(id) == Role::Argument && body.declared_dtype(id) == Some(DType::RESOURCE)
}

/// The name that decides the entry's box: its own, or for a captured variable its reader's.
fn home(body: &Body, id: NodeId) -> &str {
    let users = is_handle_argument(body, id).then(|| body.uses(id).map(|edge| body.user(edge)));
    let readers = users.into_iter().flatten().filter(|&user| body.name(user).contains('/'));
    body.name(readers.min().unwrap_or(id))
}

/// Opens scopes, the largest first, while their contents fit.
fn open<'b>(body: &'b Body, root: Group<'b>, most: usize, frames: &mut Vec<Frame>) -> Vec<Group<'b>> {
    let total = root.nodes.len();
    let mut groups = vec![Some(root)];
    let (mut queue, mut count) = (BinaryHeap::from([(total, Reverse(0))]), 1);
    let mut largest_closed = 0;
    while let Some((size, Reverse(position))) = queue.pop() {
        // Detail in a small scope would only distract from a far larger one that is a single box.
        if size * MOST_CONTRAST < largest_closed {
            break;
        }
        let can_open = |group: &mut Group| {
            let depth = std::iter::successors(group.frame, |&frame| frames[frame].parent).count();
            group.last_name.is_none() && (position == 0 || group.nodes.len() > 1) && depth < DEEPEST_OUTLINE
        };
        let Some(group) = groups[position].take_if(can_open) else {
            largest_closed = largest_closed.max(size);
            continue;
        };
        // Many boxes on one level tend to stand in a row, which is only worth it to show everything.
        let widest = if total <= most { most } else { (most / 3).max(FEWEST_RUNS * 2) };
        let (mut parts, room) = (group.parts(body), widest.min(most + 1 - count));
        // A scope that only holds one other takes its name along, rather than an outline of its own.
        if let [only] = &mut parts[..]
            && only.nodes.len() > 1
            && let Some(name) = home(body, only.nodes[0]).get(group.start()..only.inner_start - 1)
        {
            queue.push((size, Reverse(position)));
            groups[position] = Some(Group { name, inner_start: only.inner_start, ..group });
            continue;
        }
        // A scope that holds most of the graph is better shown in runs than as one box.
        let is_main = position == 0 || 2 * size > total && room >= FEWEST_RUNS;
        if parts.len() > room && !is_main {
            (groups[position], largest_closed) = (Some(group), largest_closed.max(size));
            continue;
        }
        if parts.len() > room {
            parts = runs(parts, room.min((widest * 2).div_ceil(3)));
        }
        let mut frame = group.frame;
        if !group.name.is_empty() {
            frames.push(Frame { title: group.name.to_owned(), parent: frame });
            frame = Some(frames.len() - 1);
        }
        count = count + parts.len() - 1;
        for part in parts {
            queue.push((part.nodes.len(), Reverse(groups.len())));
            groups.push(Some(Group { frame, ..part }));
        }
    }
    groups.into_iter().flatten().collect()
}

const MOST_CONTRAST: usize = 4;
const FEWEST_RUNS: usize = 4;
const DEEPEST_OUTLINE: usize = 6;

/// Joins neighbouring parts until there are at most `most`. A large one may stay on its own.
fn runs(parts: Vec<Group<'_>>, most: usize) -> Vec<Group<'_>> {
    let total: usize = parts.iter().map(|part| part.nodes.len()).sum();
    let (mut runs, mut done, mut last_slot) = (Vec::<Group>::new(), 0, None);
    for part in parts {
        let slot = (done + part.nodes.len() / 2) * most / total;
        done += part.nodes.len();
        match runs.last_mut().filter(|_| last_slot == Some(slot)) {
            Some(run) => {
                run.nodes.extend(part.nodes);
                run.last_name = Some(part.name);
            }
            None => runs.push(part),
        }
        last_slot = Some(slot);
    }
    runs
}

impl<'b> Group<'b> {
    /// Where `name` starts in the nodes' names.
    fn start(&self) -> usize {
        self.inner_start.saturating_sub(self.name.len() + 1)
    }

    /// The scopes and nodes directly inside, in the order of their middle nodes.
    fn parts(&self, body: &'b Body) -> Vec<Group<'b>> {
        let (mut parts, mut positions) = (Vec::new(), HashMap::new());
        let mut places = Vec::with_capacity(self.nodes.len());
        for &id in &self.nodes {
            let inner = home(body, id).get(self.inner_start..).filter(|_| body.role(id) != Role::Return);
            let name = inner.and_then(|inner| inner.split('/').next());
            let mut start = |name: &'b str| {
                let inner_start = self.inner_start + name.len() + 1;
                parts.push(Group { name, last_name: None, nodes: Vec::new(), inner_start, frame: None });
                parts.len() - 1
            };
            let position = match name {
                Some(name) => *positions.entry(name).or_insert_with(|| start(name)),
                None if body.role(id) == Role::Return => start(body.name(id)),
                None if body.role(id) == Role::Argument => start(body.name(id)),
                // The node that has the name of the scope itself.
                None => start(self.name),
            };
            parts[position].nodes.push(id);
            places.push(position);
        }
        let mut parts: Vec<_> = parts.into_iter().map(Some).collect();
        let middles = self.nodes.iter().zip(places).filter_map(|(&id, position)| {
            parts[position].take_if(|part| part.nodes[part.nodes.len() / 2] == id)
        });
        middles.collect()
    }

    fn item(&self, body: &Body) -> Item {
        if let [id] = self.nodes[..] {
            let item = Item { frame: self.frame, ..Item::of_node(body, id, Mark::Plain) };
            // The outlines around it give the rest of its name.
            let inner = item.title.get(self.start()..);
            let title = inner.filter(|inner| inner.starts_with(self.name)).unwrap_or(self.name).to_owned();
            return Item { title, ..item };
        }
        let mut counts = HashMap::<&str, usize>::new();
        self.nodes.iter().for_each(|&id| *counts.entry(body.op(id)).or_default() += 1);
        let is_plumbing = |op| matches!(op, "" | "_Arg" | "Const" | "Identity" | "NoOp" | "ReadVariableOp");
        let mut ops: Vec<_> = counts.into_iter().collect();
        ops.sort_unstable_by_key(|&(op, count)| (is_plumbing(op), Reverse(count), op));
        let ops: Vec<_> = ops.iter().map(|&(op, _)| op).filter(|op| !op.is_empty()).take(3).collect();
        let title = match self.last_name {
            Some(last) => format!("{} … {last}", self.name),
            None => format!("{}/", self.name),
        };
        let details = vec![counted(self.nodes.len(), "node"), ops.join(", ")];
        Item { title, details, figure: Figure::Group, mark: Mark::Plain, frame: self.frame }
    }
}
