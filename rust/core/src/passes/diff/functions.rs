//! Which function of one graph is which of another.

use hashbrown::{HashMap, HashSet};

use super::{
    Change, Changes, Kind, Pairing,
    content::{content, hash_of},
    pairing::group,
    text,
};
use crate::{
    Result,
    graph::{Body, Function, FunctionId, Graph},
};

pub struct Library<'g> {
    /// The top-level bodies, then the paired functions that may differ.
    pub bodies: Vec<Pairing<'g>>,
    pub new_names: HashMap<&'g str, &'g str>,
    pub changes: Changes,
    graphs: [&'g Graph; 2],
    /// The functions that have no partner yet, each with a hash of its nodes.
    free: [HashMap<FunctionId, u64>; 2],
}

impl<'g> Library<'g> {
    pub fn pair(a: &'g Graph, b: &'g Graph) -> Result<Self> {
        let mut library = Self {
            bodies: vec![Pairing::new(a.main(), b.main())],
            new_names: HashMap::new(),
            changes: Vec::new(),
            graphs: [a, b],
            free: Default::default(),
        };
        for (side, (graph, other)) in [(a, b), (b, a)].into_iter().enumerate() {
            for (id, function) in graph.functions() {
                if other.find_function(function.name()).is_none() {
                    library.free[side].insert(id, nodes_hash(graph.body(id)?));
                }
            }
        }
        let mut seen = HashSet::new();
        for (x, function) in a.functions() {
            if let Some(y) = b.find_function(function.name()).filter(|&y| seen.insert(y))
                && (library.may_have_renames() || !same_bytes(function, b.function(y)?)?)
            {
                library.bodies.push(Pairing::new(a.body(x)?, b.body(y)?));
            }
        }
        library.pair_callees(0)?;
        library.pair_uncalled()?;
        for (side, kind) in [(0, Kind::FunctionRemoved), (1, Kind::FunctionAdded)] {
            for id in library.free_in_order(side) {
                let body = library.graphs[side].body(id)?;
                let mut texts = [None, None];
                texts[side] = Some(text::interface(body, |id| body.name(id)));
                let [before, after] = texts;
                let function = body.function_name().map(str::to_owned);
                library.changes.push(Box::new(Change { function, ..Change::new(kind, before, after) }));
            }
        }
        Ok(library)
    }

    fn may_have_renames(&self) -> bool {
        self.free.iter().all(|free| !free.is_empty())
    }

    fn free_in_order(&self, side: usize) -> Vec<FunctionId> {
        self.graphs[side]
            .functions()
            .map(|(id, _)| id)
            .filter(|id| self.free[side].contains_key(id))
            .collect()
    }

    /// Pairs the functions that paired nodes call, in the bodies from `next` on.
    fn pair_callees(&mut self, mut next: usize) -> Result<()> {
        while let Some(pairing) = self.bodies.get(next).filter(|_| self.may_have_renames()) {
            let [a, b] = pairing.bodies;
            let mut calls = Vec::new();
            for (x, y) in a.nodes().filter_map(|x| Some((x, pairing.partner(0, x)?))) {
                let ours = self.graphs[0].callees(a, x);
                if !ours.is_empty() {
                    calls.extend(ours.into_iter().zip(self.graphs[1].callees(b, y)));
                }
            }
            for (x, y) in calls {
                let (Some(ours), Some(theirs)) = (self.free[0].get(&x), self.free[1].get(&y)) else {
                    continue;
                };
                let names = [self.graphs[0].function(x)?.name(), self.graphs[1].function(y)?.name()];
                if ours == theirs || stem(names[0]) == stem(names[1]) {
                    self.pair_renamed(x, y)?;
                }
            }
            next += 1;
        }
        Ok(())
    }

    /// Pairs the functions that no paired node calls by their nodes, and then by their names.
    /// TensorFlow numbers callers after their callees, so callers come first.
    fn pair_uncalled(&mut self) -> Result<()> {
        for (by_nodes, by_stem) in [(true, true), (true, false), (false, true)] {
            let name = |side: usize, id| self.graphs[side].function(id).map_or("", Function::name);
            let free = [0, 1].map(|side| {
                let mut free = self.free_in_order(side);
                let number = |name: &str| name[stem(name).len()..].parse::<u64>().ok();
                free.sort_by_key(|&id| std::cmp::Reverse(number(name(side, id))));
                free
            });
            let key = |side: usize, id| {
                (by_nodes.then(|| self.free[side][&id]), by_stem.then(|| stem(name(side, id))))
            };
            for [ours, theirs] in group(&free, key) {
                let mut theirs = theirs.into_iter();
                for x in ours {
                    if self.free[0].contains_key(&x)
                        && let Some(y) = theirs.find(|y| self.free[1].contains_key(y))
                    {
                        self.pair_renamed(x, y)?;
                        self.pair_callees(self.bodies.len() - 1)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn pair_renamed(&mut self, x: FunctionId, y: FunctionId) -> Result<()> {
        let [a, b] = self.graphs;
        let (old, new) = (a.function(x)?.name(), b.function(y)?.name());
        self.free[0].remove(&x);
        self.free[1].remove(&y);
        self.new_names.insert(old, new);
        self.bodies.push(Pairing::new(a.body(x)?, b.body(y)?));
        let renamed = Change::new(Kind::FunctionRenamed, Some(old.into()), Some(new.into()));
        self.changes.push(Box::new(Change { function: Some(new.into()), ..renamed }));
        Ok(())
    }
}

/// The name without the number that TensorFlow appends, which differs from one export to the next.
fn stem(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit())
}

fn nodes_hash(body: &Body) -> u64 {
    let counts = body.interface().map(|interface| (interface.arguments.len(), interface.returns.len()));
    body.nodes().fold(hash_of(counts), |sum, id| sum.wrapping_add(content(body, id)))
}

/// Spares small functions that nothing has touched from being indexed.
fn same_bytes(a: &Function, b: &Function) -> Result<bool> {
    const LARGEST: usize = 1 << 20;
    let (Ok(a), Ok(b)) = (a.encode(), b.encode()) else { return Ok(false) };
    Ok(a.size() == b.size() && a.size() <= LARGEST && a.to_vec()? == b.to_vec()?)
}
