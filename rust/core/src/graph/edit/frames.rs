//! Where a tensor lives among v1 loops and branches, and bringing constants there.
//!
//! A node runs in the frame of its inputs, and only while they are live. A constant has no inputs,
//! so it needs a control edge from a node of the loop or branch that is to use it.

use hashbrown::HashMap;

use crate::{
    Result, bail,
    graph::{Attr, Body, Flow, Link, NodeId, NodeSet, Output, Role},
};

/// How many nodes a computation on constants may have and still be moved into a loop.
const MOST_FLOATING_NODES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Gate {
    Frame(Box<[u8]>),
    /// A predicate, and the port of the Switches on it.
    Branch(Option<Output>, u32),
}

/// A loop frame or a branch; the default is the outside of them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::graph) struct Region {
    id: u32,
    /// The id of the innermost frame around it, or its own.
    frame: u32,
    depth: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::graph) struct Place {
    region: Region,
    /// A tensor that is live whenever the region is, and the Switch or Enter that leads into it.
    entry: Option<(Output, NodeId)>,
}

/// The places worked out so far.
#[derive(Clone, Debug, Default)]
pub(in crate::graph) struct Regions {
    by_gate: HashMap<(Region, Gate), Region>,
    places: HashMap<NodeId, Place>,
    rewired: Vec<NodeId>,
}

impl Regions {
    #[inline]
    pub fn note_rewired(&mut self, id: NodeId) {
        if !self.places.is_empty() && self.places.contains_key(&id) {
            self.rewired.push(id);
        }
    }

    pub fn forget(&mut self) {
        self.places = HashMap::new();
        self.rewired.clear();
    }

    fn enter(&mut self, outer: Region, gate: Gate) -> Region {
        let id = self.by_gate.len() as u32 + 1;
        let frame = if matches!(gate, Gate::Frame(_)) { id } else { outer.frame };
        *self.by_gate.entry((outer, gate)).or_insert(Region { id, frame, depth: outer.depth + 1 })
    }
}

/// The copies of constants that one edit has made, so that each region gets one.
pub(in crate::graph) type Copies = HashMap<(NodeId, Region), NodeId>;

impl Place {
    pub fn deeper(self, other: Self) -> Self {
        if other.region.depth > self.region.depth { other } else { self }
    }
}

impl Body {
    /// Where the node runs. The first call walks its ancestors; later ones reuse that work.
    pub(in crate::graph) fn place_of_node(&mut self, id: NodeId) -> Place {
        if !self.has_control_flow() {
            return Place::default();
        }
        while let Some(rewired) = self.regions.rewired.pop() {
            let old = self.regions.places.remove(&rewired).unwrap_or_default();
            if self.is_used(rewired) && self.work_out_place(rewired).region != old.region {
                self.regions.forget();
            }
        }
        let place = self.work_out_place(id);
        if place.entry.is_some_and(|(pivot, gate)| !self.exists(pivot.node) || !self.exists(gate)) {
            self.regions.forget();
            return self.work_out_place(id);
        }
        place
    }

    /// Where the tensor or control edge arrives.
    pub(super) fn place_of(&mut self, link: Link) -> Place {
        if !self.has_control_flow() {
            return Place::default();
        }
        self.place_of_node(link.node());
        self.known_place_of(link)
    }

    fn work_out_place(&mut self, id: NodeId) -> Place {
        let (mut stack, mut opened) = (vec![id], NodeSet::default());
        while let Some(&id) = stack.last() {
            let is_known = |id: NodeId| self.regions.places.contains_key(&id);
            if is_known(id) {
                stack.pop();
            } else if opened.insert(id) {
                // On an illegal cycle an input is already open, and counts as outside.
                stack.extend(
                    self.dependencies(id).map(Link::node).filter(|&n| !is_known(n) && !opened.contains(n)),
                );
            } else {
                let place = self.place_from_inputs(id);
                self.regions.places.insert(id, place);
            }
        }
        self.known_place(id)
    }

    fn place_from_inputs(&mut self, id: NodeId) -> Place {
        let is_merge = self.flow(id) == Some(Flow::Merge);
        let links: Vec<_> = self.dependencies(id).filter(|link| !is_merge || link.data().is_some()).collect();
        let places: Vec<_> = links.into_iter().map(|link| self.known_place_of(link)).collect();
        if !is_merge {
            return places.into_iter().fold(Place::default(), Place::deeper);
        }
        let common = |mut a: Place, mut b: Place| {
            while a.region != b.region && a.region.depth + b.region.depth > 0 {
                if a.region.depth >= b.region.depth { a = self.outside(a) } else { b = self.outside(b) }
            }
            a
        };
        let place = places.into_iter().reduce(common).unwrap_or_default();
        // A loop's Merge fires in every iteration, while the Enter before it fires in the first alone.
        let entry = place.entry.map(|(pivot, gate)| {
            (if self.flow(pivot.node) == Some(Flow::Enter) { id.output(0) } else { pivot }, gate)
        });
        Place { entry, ..place }
    }

    fn known_place(&self, id: NodeId) -> Place {
        self.regions.places.get(&id).copied().unwrap_or_default()
    }

    fn outside(&self, place: Place) -> Place {
        let outer = place.entry.map(|(_, gate)| self.known_place(gate));
        outer.filter(|outer| outer.region.depth < place.region.depth).unwrap_or_default()
    }

    fn known_place_of(&mut self, link: Link) -> Place {
        let (id, place) = (link.node(), self.known_place(link.node()));
        let gate = match (self.flow(id), link) {
            (Some(Flow::Switch), Link::Data(tensor)) => Gate::Branch(self.input(id, 1), tensor.port),
            (Some(Flow::Enter), _) => {
                Gate::Frame(self.attr(id, "frame_name").and_then(Attr::bytes).unwrap_or_default().into())
            }
            (Some(Flow::Exit), _) if place.region.frame != 0 => {
                let mut outer = std::iter::successors(Some(place), |&place| Some(self.outside(place)));
                return outer.find(|outer| outer.region.frame != place.region.frame).unwrap_or_default();
            }
            _ => return place,
        };
        Place {
            region: self.regions.enter(place.region, gate),
            entry: Some((link.data().unwrap_or(id.output(0)), id)),
        }
    }

    /// Whether the tensor is inside a v1 loop, where it cannot be fed or fetched.
    pub fn is_in_loop(&mut self, link: Link) -> bool {
        self.place_of(link).region.frame != 0
    }

    /// Whether the tensor or control edge arrives inside a v1 loop or branch.
    pub fn is_inside(&mut self, link: Link) -> bool {
        self.place_of(link).region.depth > 0
    }

    /// Whether the node is inside a v1 loop or branch.
    pub fn is_in_control_flow(&mut self, id: NodeId) -> bool {
        self.place_of_node(id).region.depth > 0
    }

    /// Whether waiting for `source` may be what keeps `user` in a v1 loop or branch.
    pub(crate) fn gates(&mut self, source: NodeId, user: NodeId) -> bool {
        let region = self.place_of(Link::Control(source)).region;
        let inputs: Vec<_> = self.dependencies(user).filter(|link| link.data().is_some()).collect();
        let is_inside = inputs.into_iter().any(|input| self.place_of(input).region == region);
        region.depth > 0 && (!is_inside || self.flow(source).is_some() || self.flow(user).is_some())
    }

    /// `link`, or a copy of the constant behind it, made fit to be an input of `user` at `target`.
    pub(in crate::graph) fn bring(
        &mut self,
        link: Link,
        user: NodeId,
        target: Place,
        copies: &mut Copies,
    ) -> Result<Link> {
        let (id, place) = (link.node(), self.place_of(link));
        let is_constant = self.is_constant(id) && link.data().is_some();
        // Two conds on one predicate share their regions, but one's anchor may follow the other's nodes.
        let is_anchored_later = |body: &mut Self| is_constant && body.closes_cycle(user, id) == Some(true);
        if place.region == target.region && (place.region.depth == 0 || !is_anchored_later(self)) {
            return Ok(link);
        }
        if let Some(mut nodes) = self.floating_nodes(id) {
            // Nothing else follows from their places, so all others stay known.
            nodes.iter().for_each(|id| _ = self.regions.places.remove(id));
            nodes.retain(|&id| self.is_constant(id));
            nodes.into_iter().try_for_each(|constant| self.anchor_at(constant, target, user))?;
            return Ok(link);
        }
        if is_constant {
            if !copies.contains_key(&(id, target.region)) {
                let original = self.name(id).to_owned();
                let name = self.unique_name(&original);
                let copy = self.push_twin(id, &name);
                self.anchor_at(copy, target, user)?;
                copies.insert((id, target.region), copy);
            }
            return Ok(link.with_node(copies[&(id, target.region)]));
        }
        // A node with no edges to other nodes simply moves to the frame of its input.
        let has_inputs = self.dependencies(user).any(|link| self.exists(link.node()));
        if has_inputs || self.is_used(user) || self.role(user) != Role::Op {
            self.check_same_frame(link, user, target)?;
        }
        Ok(link)
    }

    /// Makes the inputs of a new node meet in one place.
    pub(super) fn gather(&mut self, user: NodeId, links: &mut [Link]) -> Result<()> {
        if !self.has_control_flow() {
            return Ok(());
        }
        let is_constant = |body: &Self, link: Link| link.data().is_some() && body.is_constant(link.node());
        let has_others = links.iter().any(|&link| !is_constant(self, link));
        let mut target = Place::default();
        for &link in &*links {
            if !(has_others && is_constant(self, link)) {
                target = target.deeper(self.place_of(link));
            }
        }
        // If the node is then inserted after a Switch, the Switch's readers come to follow it, so its
        // constants cannot wait for one that passes data on.
        if let Some((pivot, gate)) = target.entry.filter(|(pivot, _)| links.contains(&Link::Data(*pivot)))
            && self.flow(pivot.node) == Some(Flow::Switch)
            && self.flow(user) != Some(Flow::Merge)
            && links
                .iter()
                .any(|&link| is_constant(self, link) && self.place_of(link).region != target.region)
        {
            target.entry = Some((self.push_anchor(pivot)?.output(0), gate));
        }
        let (is_merge, mut copies) = (self.flow(user) == Some(Flow::Merge), Copies::new());
        for link in links {
            // A Merge takes its inputs from different branches, but of one frame.
            if !is_merge || self.place_of(*link).region.frame != target.region.frame {
                *link = self.bring(*link, user, target, &mut copies)?;
            }
            self.check_same_frame(*link, user, target)?;
        }
        Ok(())
    }

    pub(super) fn check_same_frame(&mut self, link: Link, user: NodeId, target: Place) -> Result<()> {
        if self.place_of(link).region.frame != target.region.frame {
            let (input, user) = (self.name(link.node()), self.describe(user));
            bail!(
                Invalid,
                "'{input}' is not in the loop frame of {user}; pass it through an Enter or Exit node"
            );
        }
        Ok(())
    }

    /// Refuses to take the edges that are `leaving` from a node that only they hold in its loop.
    pub(super) fn check_stays_in_frame(&mut self, id: NodeId, leaving: impl Fn(Link) -> bool) -> Result<()> {
        let loses_all = self.dependencies(id).all(&leaving);
        if loses_all && self.is_used(id) && self.is_in_loop(Link::Control(id)) {
            bail!(
                Invalid,
                "{} would fall out of its loop frame, which it is in through its control inputs; \
                 first have it wait for another node of the loop",
                self.describe(id)
            );
        }
        Ok(())
    }

    fn anchor_at(&mut self, constant: NodeId, target: Place, user: NodeId) -> Result<()> {
        if let Some((pivot, _)) = target.entry {
            let anchor = self.control_anchor(pivot, user)?;
            self.push_link(constant, Link::Control(anchor));
        }
        Ok(())
    }

    /// `id` and all behind it, if that is computed from constants alone and nothing else uses any of
    /// it. Anchoring the constants moves it all.
    fn floating_nodes(&self, id: NodeId) -> Option<Vec<NodeId>> {
        let (mut nodes, mut members, mut next) = (vec![id], NodeSet::from_iter([id]), 0);
        while let Some(&id) = nodes.get(next) {
            let is_pure =
                self.flow(id).is_none() && self.signature(id).is_some_and(|signature| !signature.is_stateful);
            let is_source = self.dependencies(id).next().is_none();
            if !is_pure
                || is_source != self.is_constant(id)
                || nodes.len() > MOST_FLOATING_NODES
                || next == 0 && self.is_used(id)
            {
                return None;
            }
            nodes.extend(self.dependencies(id).map(Link::node).filter(|&input| members.insert(input)));
            next += 1;
        }
        let is_inner = |edge| !self.link(edge).is_dependency() || members.contains(self.user(edge));
        let is_private = nodes.iter().all(|&id| self.uses(id).all(is_inner));
        is_private.then_some(nodes)
    }
}
