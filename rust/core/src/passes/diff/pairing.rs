//! Which entry of one body is which of another.

use std::hash::Hash;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::content::{content, hash_of, op_class};
use crate::{
    graph::{Body, EdgeId, Link, NodeId, Role},
    io::parallel,
};

pub(super) const FEWEST_NODES_PER_THREAD: usize = 20_000;

/// Side 0 is the first body, and side 1 the second.
pub struct Pairing<'g> {
    pub bodies: [&'g Body; 2],
    partners: [Vec<Option<NodeId>>; 2],
}

impl<'g> Pairing<'g> {
    pub(super) fn new(a: &'g Body, b: &'g Body) -> Self {
        let mut pairing = Self { bodies: [a, b], partners: [a, b].map(|body| vec![None; body.id_limit()]) };
        // A name that went to a node of another op may have left its node under a new one.
        pairing.pair_namesakes(|x, y| a.op(x) == b.op(y));
        pairing.pair_references();
        Renames::find(&mut pairing);
        pairing.pair_namesakes(|_, _| true);
        pairing.pair_members();
        pairing
    }

    /// The entry of the other side that corresponds to this one.
    #[inline]
    pub fn partner(&self, side: usize, id: NodeId) -> Option<NodeId> {
        self.partners[side][id.index()]
    }

    /// Whether a link of the first body and one of the second lead to the same place.
    #[inline]
    pub fn same_link(&self, ours: Link, theirs: Link) -> bool {
        let [a, b] = self.bodies;
        match (self.partner(0, ours.node()), ours.data(), theirs.data()) {
            (None, ..) => false,
            (Some(node), Some(x), Some(y)) if x.index().is_none() || y.index().is_none() => {
                node == y.node && a.spelled_port(x) == b.spelled_port(y)
            }
            (Some(node), ..) => ours.with_node(node) == theirs,
        }
    }

    /// Tells whether both were free.
    fn pair(&mut self, x: NodeId, y: NodeId) -> bool {
        let are_free = self.partner(0, x).is_none() && self.partner(1, y).is_none();
        if are_free {
            (self.partners[0][x.index()], self.partners[1][y.index()]) = (Some(y), Some(x));
        }
        are_free
    }

    fn is_free_node(&self, side: usize, id: NodeId) -> bool {
        self.partner(side, id).is_none() && self.bodies[side].role(id) == Role::Op
    }

    fn free(&self, side: usize, wanted: impl Fn(Role) -> bool) -> Vec<NodeId> {
        let body = self.bodies[side];
        body.entries().filter(|&id| self.partner(side, id).is_none() && wanted(body.role(id))).collect()
    }

    fn pair_namesakes(&mut self, fits: impl Fn(NodeId, NodeId) -> bool + Sync) {
        let [a, b] = self.bodies;
        let is_named = |role| matches!(role, Role::Op | Role::Argument | Role::Missing);
        let [ours, theirs] = [0, 1].map(|side| self.free(side, is_named));
        let namesake = |&(index, x): &(usize, NodeId)| {
            // Most edits keep the order, which spares the look-up and tells equal names apart.
            let alongside = theirs.get(index).copied().filter(|&y| b.name(y) == a.name(x));
            let y = alongside.or_else(|| b.find_entry(a.name(x)))?;
            (a.role(x) == b.role(y) && fits(x, y)).then_some((x, y))
        };
        let ours: Vec<_> = ours.into_iter().enumerate().collect();
        let shares = ours.chunks(parallel::share_size(ours.len(), FEWEST_NODES_PER_THREAD));
        let pairs = parallel::map(shares, |share| share.iter().filter_map(namesake).collect::<Vec<_>>());
        pairs.into_iter().flatten().for_each(|(x, y)| _ = self.pair(x, y));
    }

    /// Pairs references that share their name, as a collection's do, by what they refer to.
    fn pair_members(&mut self) {
        let references = [0, 1].map(|side| self.free(side, is_reference));
        let groups = group(&references, |side, id| {
            let link = self.bodies[side].links(id).next();
            let translated = |link: Link| match side {
                0 => self.partner(0, link.node()).map(|node| link.with_node(node)),
                _ => Some(link),
            };
            (self.bodies[side].name(id), link.map(translated).ok_or(side))
        });
        for [ours, theirs] in groups {
            ours.into_iter().zip(theirs).for_each(|(x, y)| _ = self.pair(x, y));
        }
    }

    /// Pairs outputs and other references to nodes by name, and what is left of a function's
    /// arguments and outputs by position.
    fn pair_references(&mut self) {
        let bodies = self.bodies;
        let references = [0, 1].map(|side| self.free(side, is_reference));
        let groups = group(&references, |side, id| (bodies[side].role(id) as u8, bodies[side].name(id)));
        for [ours, theirs] in groups {
            if let (&[x], &[y]) = (&ours[..], &theirs[..]) {
                self.pair(x, y);
            }
        }
        if let [Some(a), Some(b)] = bodies.map(Body::interface) {
            self.pair(a.header, b.header);
            let lists = [
                (&a.arguments, &b.arguments),
                (&a.returns, &b.returns),
                (&a.control_returns, &b.control_returns),
            ];
            for (ours, theirs) in lists {
                ours.iter().zip(theirs).for_each(|(&x, &y)| _ = self.pair(x, y));
            }
        }
    }
}

fn is_reference(role: Role) -> bool {
    matches!(role, Role::Return | Role::ControlReturn | Role::Pin)
}

/// The items of both sides, in groups of equal keys, in the order in which the first side meets them.
pub(super) fn group<T: Copy, K: Hash + Eq>(
    sides: &[Vec<T>; 2],
    key: impl Fn(usize, T) -> K,
) -> Vec<[SmallVec<[T; 2]>; 2]> {
    let (mut groups, mut positions) = (Vec::<[SmallVec<_>; 2]>::new(), HashMap::new());
    for &item in &sides[0] {
        let position = *positions.entry(key(0, item)).or_insert_with(|| {
            groups.push(Default::default());
            groups.len() - 1
        });
        groups[position][0].push(item);
    }
    for &item in &sides[1] {
        if let Some(&position) = positions.get(&key(1, item)) {
            groups[position][1].push(item);
        }
    }
    groups
}

/// The search for nodes that have only changed their names.
struct Renames<'p, 'g> {
    pairing: &'p mut Pairing<'g>,
    /// The nodes that were free at the start, each after its inputs.
    candidates: [Vec<NodeId>; 2],
    contents: [Vec<u64>; 2],
}

impl<'p, 'g> Renames<'p, 'g> {
    fn find(pairing: &'p mut Pairing<'g>) {
        let bodies = pairing.bodies;
        let counts =
            [0, 1].map(|side| bodies[side].nodes().filter(|&id| pairing.is_free_node(side, id)).count());
        if counts.contains(&0) {
            return;
        }
        let survey = |side: usize| {
            let (mut free, mut contents) =
                (bodies[side].dependency_order(), vec![0; bodies[side].id_limit()]);
            free.retain(|&id| pairing.is_free_node(side, id));
            free.iter().for_each(|&id| contents[id.index()] = content(bodies[side], id));
            (free, contents)
        };
        let shares = [0, 1].chunks(if counts[0] < FEWEST_NODES_PER_THREAD { 2 } else { 1 });
        let surveys =
            parallel::map(shares, |sides| sides.iter().map(|&side| survey(side)).collect::<Vec<_>>());
        let mut search = Self { pairing, candidates: Default::default(), contents: Default::default() };
        for (side, survey) in surveys.into_iter().flatten().enumerate() {
            (search.candidates[side], search.contents[side]) = survey;
        }

        // The surest evidence comes first, and each new pair vouches for its neighbours.
        let paired: Vec<_> =
            bodies[0].entries().filter(|&x| search.pairing.partner(0, x).is_some()).collect();
        paired.into_iter().for_each(|x| search.spread_from(x));
        search.pair_by(&search.lineages(), false);
        search.pair_by(&search.contents.clone(), false);
        search.pair_by(&search.lineages(), true);
    }

    /// For each free node, a hash of its content and of all that feeds it, as far as paired nodes.
    fn lineages(&self) -> [Vec<u64>; 2] {
        [0, 1].map(|side| {
            let (body, mut hashes) = (self.pairing.bodies[side], self.contents[side].clone());
            for &id in self.candidates[side].iter().filter(|&&id| self.pairing.is_free_node(side, id)) {
                hashes[id.index()] = body.inputs(id).fold(hashes[id.index()], |hash, input| {
                    let source = match self.pairing.partner(side, input.node) {
                        Some(partner) => [input.node, partner][side].index() as u64,
                        None if body.is_back_edge(id, Link::Data(input)) => 0,
                        None => hashes[input.node.index()],
                    };
                    hash_of((hash, source, input.index()))
                });
            }
            hashes
        })
    }

    /// Pairs free nodes with equal keys, consumers first. Where several share a key, they are paired
    /// in order if `guess` is set.
    fn pair_by(&mut self, keys: &[Vec<u64>; 2], guess: bool) {
        let free = [0, 1].map(|side| {
            let candidates = self.candidates[side].iter().rev().copied();
            candidates.filter(|&id| self.pairing.is_free_node(side, id)).collect()
        });
        for [ours, theirs] in group(&free, |side, id: NodeId| keys[side][id.index()]) {
            if !guess && (ours.len(), theirs.len()) != (1, 1) {
                continue;
            }
            let mut theirs = theirs.into_iter();
            for x in ours {
                if self.pairing.is_free_node(0, x)
                    && let Some(y) = theirs.find(|&y| self.pairing.is_free_node(1, y))
                {
                    self.pairing.pair(x, y);
                    self.spread_from(x);
                }
            }
        }
    }

    /// Pairs the free neighbours of a pair that stand in the same place, and then theirs.
    fn spread_from(&mut self, start: NodeId) {
        let (mut next, mut waiting) = (Some(start), Vec::new());
        while let Some((x, Some(y))) = next.map(|x| (x, self.pairing.partner(0, x))) {
            self.pair_inputs(x, y, &mut waiting);
            self.pair_consumers(x, y, &mut waiting);
            next = waiting.pop();
        }
    }

    fn pair_inputs(&mut self, x: NodeId, y: NodeId, paired: &mut Vec<NodeId>) {
        let [a, b] = self.pairing.bodies;
        for (ours, theirs) in a.inputs(x).zip(b.inputs(y)) {
            let (u, v) = (ours.node, theirs.node);
            if !(self.pairing.is_free_node(0, u) && self.pairing.is_free_node(1, v)) {
                continue;
            }
            // With other attributes it is a replacement, unless it moved along with its scope or consumer.
            let has_moved =
                || a.name(x) != b.name(y) || a.name(u).rsplit('/').next() == b.name(v).rsplit('/').next();
            if self.contents[0][u.index()] == self.contents[1][v.index()]
                || op_class(a, u) == op_class(b, v) && has_moved()
            {
                self.pairing.pair(u, v);
                paired.push(u);
            }
        }
    }

    fn pair_consumers(&mut self, x: NodeId, y: NodeId, paired: &mut Vec<NodeId>) {
        let bodies = self.pairing.bodies;
        let uses = [(0, x), (1, y)].map(|(side, id)| {
            let is_open = |&edge: &EdgeId| self.pairing.is_free_node(side, bodies[side].user(edge));
            bodies[side].uses(id).filter(is_open).collect::<SmallVec<[_; 4]>>()
        });
        if uses.iter().any(SmallVec::is_empty) {
            return;
        }
        let place = |side: usize, edge: EdgeId| {
            let (body, user) = (bodies[side], bodies[side].user(edge));
            let port = body.link(edge).data().map(|tensor| (tensor.index(), body.edges(user)[0] == edge));
            (self.contents[side][user.index()], port)
        };
        let [ours, theirs] = [0, 1].map(|side| {
            let users = uses[side].iter().map(|&edge| (place(side, edge), bodies[side].user(edge)));
            let mut users: SmallVec<[_; 4]> = users.collect();
            users.sort_unstable();
            users
        });
        for run in ours.chunk_by(|a, b| a.0 == b.0) {
            let mut alike = theirs[theirs.partition_point(|other| other.0 < run[0].0)..].iter();
            let mut next = || alike.next().filter(|other| other.0 == run[0].0);
            if let (&[(_, u)], Some(&(_, v)), None) = (run, next(), next())
                && self.agree_on_inputs(u, v)
                && self.pairing.pair(u, v)
            {
                paired.push(u);
            }
        }
    }

    /// Whether no input that is already paired speaks against the pair. Only the first few are
    /// asked, as each of very many inputs may propose the same pair.
    fn agree_on_inputs(&self, x: NodeId, y: NodeId) -> bool {
        const MOST_ASKED: usize = 8;
        let [a, b] = self.pairing.bodies;
        let mut inputs = a.inputs(x).zip(b.inputs(y)).take(MOST_ASKED);
        inputs.all(|(u, v)| self.pairing.partner(0, u.node).is_none_or(|partner| partner == v.node))
    }
}
