//! A hash of what a node is, apart from its name and its edges.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::FixedState;

use crate::{
    Result,
    graph::{Attr, AttrValue, Body, CallKind, NodeId},
};

pub fn hash_of(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// The op, with all calls by name alike, as their functions may have been renamed.
pub fn op_class(body: &Body, id: NodeId) -> &str {
    if body.call_kind(id) == CallKind::ByName { "()" } else { body.op(id) }
}

/// Equal for equal nodes, however they are encoded. It only proposes pairs, which are then compared
/// in full, so it can leave out internal attributes, callees and most of a tensor.
pub fn content(body: &Body, id: NodeId) -> u64 {
    let signature = body.signature(id);
    let mut sum = hash_of(op_class(body, id));
    for (key, attr) in body.attrs(id) {
        if key.starts_with('_') || matches!(key, "var_name" | "shared_name") || attr.holds_functions() {
            continue;
        }
        let default = signature.as_ref().and_then(|signature| signature.attr(key)?.default.as_deref());
        if default.is_some_and(|default| attr.same_encoding(Attr::local(default))) {
            continue;
        }
        // A damaged value is reported when it is compared.
        sum = sum.wrapping_add(hash_of((key, value_hash(attr).ok())));
    }
    sum
}

fn value_hash(attr: Attr<'_>) -> Result<u64> {
    if let Some(dtype) = attr.dtype() {
        return Ok(hash_of(dtype));
    }
    let mut state = FixedState::default().build_hasher();
    match attr.value()? {
        AttrValue::Tensor(tensor) => tensor.hash_sample(&mut state)?,
        value => value.encode()?.hash(&mut state),
    }
    Ok(state.finish())
}
