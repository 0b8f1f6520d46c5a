//! Computing each common subexpression once.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::{
    Result,
    graph::{Attr, Body, Graph, Link, NodeId, NodeSet},
    passes::{
        boundary::{Boundary, Spared, each_body, survey},
        fold::is_spelled_out,
        sweep::{drop_repeated_controls, hand_over, is_pure, retire, takes_state},
    },
};

/// Merges the pure nodes that have the same op, device, attributes and inputs, constants among them.
pub fn merge_duplicate_nodes(graph: &mut Graph, boundary: &Boundary) -> Result<usize> {
    each_body(graph, |body| {
        let state = RandomState::default();
        let spared = Spared::new(body, boundary);
        let writers = body.with_ops(&["InplaceAdd", "InplaceSub", "InplaceUpdate"]);
        let overwritten: NodeSet = writers.iter().filter_map(|&id| Some(body.input(id, 0)?.node)).collect();
        let may_merge = |id| {
            is_pure(body, id) && body.flow(id).is_none() && !spared.fixes(id) && !overwritten.contains(id)
        };
        let mut contents = vec![None; body.id_limit()];
        for (id, hash) in survey(body, |id| may_merge(id).then(|| (id, hash_contents(body, id, &state)))) {
            contents[id.index()] = Some(hash);
        }

        let mut firsts: HashTable<(NodeId, u64)> = HashTable::new();
        let (mut merged, mut waiting) = (Vec::new(), Vec::new());
        for id in body.topological_order()? {
            let Some(contents) = contents[id.index()] else { continue };
            let own_links = links(body, id);
            let hash = state.hash_one((contents, &own_links));
            let is_twin = |&(other, other_hash): &(NodeId, u64)| {
                other_hash == hash && links(body, other) == own_links && same_contents(body, id, other)
            };
            match firsts.find(hash, is_twin) {
                // Two reads of one variable may see two values.
                Some(_) if spared.keeps(id) || takes_state(body, id) => {}
                Some(&(first, _)) => {
                    hand_over(body, id, first, &mut waiting);
                    merged.push(id);
                }
                None => drop(firsts.insert_unique(hash, (id, hash), |&(_, hash)| hash)),
            }
        }
        retire(body, &merged);
        drop_repeated_controls(body, waiting);
        Ok(merged.len())
    })
}

/// The data inputs in order, then the set of the other links.
fn links(body: &Body, id: NodeId) -> SmallVec<[Link; 4]> {
    let mut others: SmallVec<[Link; 4]> = body.other_edges(id).iter().map(|&edge| body.link(edge)).collect();
    others.sort_unstable();
    others.dedup();
    body.inputs(id).map(Link::Data).chain(others).collect()
}

/// Of all but the edges. The order of the attributes does not count.
fn hash_contents(body: &Body, id: NodeId, state: &RandomState) -> u64 {
    let hash_attr = |(key, attr): (&str, Attr)| {
        let mut hasher = state.build_hasher();
        key.hash(&mut hasher);
        match attr.tensor() {
            Ok(Some(tensor)) if is_spelled_out(&tensor) => {
                let bytes = tensor.raw().and_then(|data| data.load()).ok();
                let strings = bytes.is_none().then(|| tensor.strings().ok());
                (tensor.dims(), bytes, strings).hash(&mut hasher);
            }
            Ok(Some(tensor)) => tensor.dims().hash(&mut hasher),
            _ => attr.plain_bytes().hash(&mut hasher),
        }
        hasher.finish()
    };
    body.attrs(id).map(hash_attr).fold(state.hash_one((body.op(id), body.device(id))), u64::wrapping_add)
}

fn same_contents(body: &Body, a: NodeId, b: NodeId) -> bool {
    let has_same = |(key, attr): (&str, Attr)| {
        body.attr(b, key).is_some_and(|other| attr.same_value(other).is_ok_and(|same| same))
    };
    (body.op(a), body.device(a)) == (body.op(b), body.device(b))
        && body.attrs(a).count() == body.attrs(b).count()
        && body.attrs(a).all(has_same)
}
