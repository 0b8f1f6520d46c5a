//! The changes from one body to another whose entries have been paired.

use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{Change, Changes, Kind, Pairing, model::tensor_change, pairing::FEWEST_NODES_PER_THREAD, text};
use crate::{
    Result,
    graph::{Attr, AttrValue, Body, CLASS, Device, INPUT_SHAPES, Link, NodeId, OUTPUT_SHAPES, Role},
    io::parallel,
};

pub struct Rules<'a> {
    pub ignored: &'a [String],
    /// The new names of renamed functions.
    pub functions: &'a HashMap<&'a str, &'a str>,
}

pub fn changes(pairing: &Pairing<'_>, rules: &Rules<'_>) -> Result<Changes> {
    let [a, b] = pairing.bodies;
    let mut report = Report { pairing, rules, a, b, changes: Vec::new() };
    a.entries().filter(|&x| pairing.partner(0, x).is_none()).for_each(|x| report.unpaired(0, x));
    let entries: Vec<_> = b.entries().collect();
    let shares = entries.chunks(parallel::share_size(entries.len(), FEWEST_NODES_PER_THREAD));
    let parts = parallel::map(shares, |share| {
        let mut part = Report { changes: Vec::new(), ..report };
        for &y in share {
            match pairing.partner(1, y) {
                Some(x) => part.paired(x, y).map_err(|error| error.within(b.describe(y)))?,
                None => part.unpaired(1, y),
            }
        }
        Ok(part.changes)
    });
    parts.into_iter().try_for_each(|part: Result<_>| part.map(|part| report.changes.extend(part)))?;
    Ok(report.changes)
}

struct Report<'a> {
    pairing: &'a Pairing<'a>,
    rules: &'a Rules<'a>,
    a: &'a Body,
    b: &'a Body,
    changes: Changes,
}

impl Report<'_> {
    fn note(&mut self, side: usize, id: NodeId, mut change: Change) {
        let body = self.pairing.bodies[side];
        let (name, function) = (body.name(id).to_owned(), self.b.function_name().map(str::to_owned));
        match body.role(id) {
            Role::Op | Role::Argument => change.node = Some(name),
            Role::Header => {}
            role => {
                let is_shape = change.kind == Kind::Shapes;
                change.kind = Kind::Signature;
                change.key = Some(match (role, &function) {
                    (_, None) if is_shape => format!("shape of the {name}"),
                    (_, None) => name,
                    (Role::Return, _) => format!("output '{name}'"),
                    _ => format!("control output '{name}'"),
                });
            }
        }
        self.changes.push(Box::new(Change { function, entry: Some((side, id)), ..change }));
    }

    fn unpaired(&mut self, side: usize, id: NodeId) {
        let body = self.pairing.bodies[side];
        let what = match body.role(id) {
            Role::Op => body.op(id).to_owned(),
            Role::Return | Role::ControlReturn | Role::Pin => match body.links(id).next() {
                Some(link) => text::link(body, link),
                None => return,
            },
            // Arguments show in the function's signature, and missing nodes in the inputs that name them.
            _ => return,
        };
        let change = match side {
            0 => Change::new(Kind::Removed, Some(what), None),
            _ => Change::new(Kind::Added, None, Some(what)),
        };
        self.note(side, id, change);
    }

    fn paired(&mut self, x: NodeId, y: NodeId) -> Result<()> {
        let (a, b) = (self.a, self.b);
        let from_to = |kind, before: &str, after: &str| {
            let stated = |text: &str| (!text.is_empty()).then(|| text.to_owned());
            Change::new(kind, stated(before), stated(after))
        };
        if b.role(y) == Role::Header {
            // A renamed argument is reported as that alone.
            let new_name = |id| self.pairing.partner(0, id).map_or(a.name(id), |id| b.name(id));
            let after = text::interface(b, |id| b.name(id));
            if text::interface(a, new_name) != after {
                self.note(1, y, from_to(Kind::Signature, &text::interface(a, |id| a.name(id)), &after));
            }
        } else if a.name(x) != b.name(y) {
            self.note(1, y, from_to(Kind::Renamed, a.name(x), b.name(y)));
        }
        if a.op(x) != b.op(y) && self.rules.functions.get(a.op(x)) != Some(&b.op(y)) {
            self.note(1, y, from_to(Kind::Op, a.op(x), b.op(y)));
        }
        if !same_device(a.device(x), b.device(y)) {
            self.note(1, y, from_to(Kind::Device, a.device(x), b.device(y)));
        }
        self.inputs(x, y);
        if a.same_record(x, b, y) { Ok(()) } else { self.attributes(x, y) }
    }

    fn inputs(&mut self, x: NodeId, y: NodeId) {
        let (a, b, pairing) = (self.a, self.b, self.pairing);
        let all_agree = a.links(x).zip(b.links(y)).all(|(ours, theirs)| pairing.same_link(ours, theirs));
        if all_agree && a.edges(x).len() == b.edges(y).len() {
            return;
        }
        let mut rewire = |key: String, before: Option<Link>, after: Option<Link>| {
            let (before, after) =
                (before.map(|link| text::link(a, link)), after.map(|link| text::link(b, link)));
            self.note(1, y, Change::new(Kind::Rewired, before, after).keyed(key));
        };
        for slot in 0..a.data_edges(x).len().max(b.data_edges(y).len()) {
            let (ours, theirs) = (a.input(x, slot).map(Link::Data), b.input(y, slot).map(Link::Data));
            if !ours.zip(theirs).is_some_and(|(ours, theirs)| pairing.same_link(ours, theirs)) {
                rewire(format!("input {slot}"), ours, theirs);
            }
        }
        // Control and colocation edges are sets.
        let links = [(a, x), (b, y)]
            .map(|(body, id)| body.other_edges(id).iter().map(|&edge| body.link(edge)).collect::<Vec<_>>());
        for side in [0, 1] {
            let (others, mut seen) = (links[1 - side].iter().collect::<HashSet<_>>(), HashSet::new());
            for &link in links[side].iter().filter(|&link| seen.insert(link)) {
                let partner = pairing.partner(side, link.node());
                if !partner.is_some_and(|node| others.contains(&link.with_node(node))) {
                    let key = if link.is_dependency() { "control input" } else { "colocation" };
                    rewire(key.into(), (side == 0).then_some(link), (side == 1).then_some(link));
                }
            }
        }
    }

    fn attributes(&mut self, x: NodeId, y: NodeId) -> Result<()> {
        let (a, b) = (self.a, self.b);
        let mut pairs = SmallVec::<[(&str, [Option<Attr<'_>>; 2]); 8]>::new();
        for (side, body, id) in [(0, a, x), (1, b, y)] {
            for (key, attr) in body.attrs(id) {
                let position = pairs.iter().position(|pair| pair.0 == key).unwrap_or_else(|| {
                    pairs.push((key, [None, None]));
                    pairs.len() - 1
                });
                pairs[position].1[side] = Some(attr);
            }
        }
        let is_ignored = |key: &str| self.rules.ignored.iter().any(|ignored| ignored == key);
        pairs.retain(|(key, [ours, theirs])| {
            !ours.zip(*theirs).is_some_and(|(ours, theirs)| ours.same_encoding(theirs)) && !is_ignored(key)
        });
        pairs.sort_unstable_by_key(|pair| pair.0);
        if !is_ignored(CLASS) && a.class_labels(x).ne(b.class_labels(y)) {
            let labels = |body: &Body, id| AttrValue::list(body.class_labels(id).map(<[u8]>::to_vec));
            self.attribute(y, CLASS, Some(labels(a, x)), Some(labels(b, y)))?;
        }
        for (key, [ours, theirs]) in pairs {
            let (before, after) = (value_or_default(a, x, key, ours)?, value_or_default(b, y, key, theirs)?);
            self.attribute(y, key, before, after)?;
        }
        Ok(())
    }

    fn attribute(
        &mut self,
        y: NodeId,
        key: &str,
        before: Option<AttrValue>,
        after: Option<AttrValue>,
    ) -> Result<()> {
        let change = match (&before, &after) {
            (Some(AttrValue::Tensor(ours)), Some(AttrValue::Tensor(theirs))) => {
                tensor_change(Some(ours), Some(theirs), text::tensor)?
            }
            (Some(ours), Some(theirs)) if self.with_new_names(ours.clone()).same_value(theirs)? => None,
            _ => {
                let is_record =
                    matches!(key, OUTPUT_SHAPES | INPUT_SHAPES | "_handle_shapes" | "_handle_dtypes");
                let kind = if is_record { Kind::Shapes } else { Kind::Attribute };
                Some(Change::new(kind, before.as_ref().map(text::value), after.as_ref().map(text::value)))
            }
        };
        if let Some(change) = change {
            self.note(1, y, change.keyed(key));
        }
        Ok(())
    }

    fn with_new_names(&self, mut value: AttrValue) -> AttrValue {
        value.visit_mut(&mut |value| {
            if let AttrValue::Func(function) = value
                && let Some(&name) = self.rules.functions.get(function.name.as_str())
            {
                function.name = name.into();
            }
        });
        value
    }
}

fn value_or_default(
    body: &Body,
    id: NodeId,
    key: &str,
    stored: Option<Attr<'_>>,
) -> Result<Option<AttrValue>> {
    let signature = body.signature(id);
    let default = || signature.as_ref()?.attr(key)?.default.as_deref().map(Attr::local);
    stored.or_else(default).map(Attr::value).transpose()
}

/// `/cpu:0` is `/device:CPU:0`.
fn same_device(a: &str, b: &str) -> bool {
    a == b || Device::parse(a).is_ok_and(|a| Device::parse(b).is_ok_and(|b| a == b))
}
