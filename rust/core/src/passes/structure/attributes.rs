//! Changing attributes and ops everywhere.

use crate::{
    Result, bail,
    graph::{Attr, Attrs, Body, CLASS, Graph, NodeId},
    ops::{AttrDef, Signature},
    passes::boundary::{each_body, survey},
};

/// The nodes that have the attribute, of one op or of all.
fn holders(body: &Body, key: &str, op: Option<&str>) -> Vec<NodeId> {
    survey(body, |id| (op.is_none_or(|op| body.op(id) == op) && body.has_attr(id, key)).then_some(id))
}

/// Refuses to take an attribute from an op that needs it.
pub fn remove_attribute(graph: &mut Graph, key: &str, op: Option<&str>) -> Result<usize> {
    each_body(graph, |body| {
        let ids = holders(body, key, op);
        for &id in &ids {
            if key == CLASS {
                body.put_groups(id, &[]);
            }
            if !key.starts_with('_') {
                body.remove_attr(id, key)?;
            } else if key != CLASS || body.has_attr(id, key) {
                body.drop_attr(id, key);
            }
        }
        Ok(ids.len())
    })
}

pub fn rename_attribute(graph: &mut Graph, old: &str, new: &str, op: Option<&str>) -> Result<usize> {
    each_body(graph, |body| {
        let ids = if old == new { Vec::new() } else { holders(body, old, op) };
        for &id in &ids {
            if body.has_attr(id, new) {
                bail!(Invalid, "{} already has the attribute '{new}'; remove that first", body.describe(id));
            }
            body.attr_value(id, old)?.map_or(Ok(()), |value| body.set_attr(id, new, value))?;
            body.remove_attr(id, old)?;
        }
        Ok(ids.len())
    })
}

pub fn rename_op(graph: &mut Graph, old: &str, new: &str) -> Result<usize> {
    each_body(graph, |body| {
        let ids = if old == new { Vec::new() } else { body.with_ops(&[old]) };
        ids.iter().try_for_each(|&id| body.set_op(id, new)).map(|()| ids.len())
    })
}

pub fn add_default_attributes(graph: &mut Graph) -> Result<usize> {
    edit_defaults(graph, |stored, _| stored.is_none(), Attrs::set_encoded)
}

/// Drops the attributes that have their default value, which an older runtime may not know.
pub fn strip_default_attributes(graph: &mut Graph) -> Result<usize> {
    let is_default = |stored: Option<Attr>, default: &[u8]| {
        stored.is_some_and(|stored| stored.same_value(Attr::local(default)).is_ok_and(|same| same))
    };
    edit_defaults(graph, is_default, |attrs, key, _| attrs.remove(key))
}

/// Calls `edit` with each attribute and default that `wanted` accepts.
fn edit_defaults(
    graph: &mut Graph,
    wanted: impl Fn(Option<Attr>, &[u8]) -> bool + Sync,
    edit: impl Fn(&mut Attrs, &str, &[u8]) + Sync,
) -> Result<usize> {
    each_body(graph, |body| {
        let edited = |id: NodeId, signature: &Signature| {
            let mut attrs = None;
            for AttrDef { name, default, .. } in &signature.attrs {
                if let Some(default) = default.as_deref().filter(|value| wanted(body.attr(id, name), value)) {
                    edit(attrs.get_or_insert_with(|| body.copy_attrs(id)), name, default);
                }
            }
            Some((id, attrs?))
        };
        let edits = survey(body, |id| match body.builtin(id) {
            Some(signature) => edited(id, signature),
            None => edited(id, &*body.signature(id)?),
        });
        let count = edits.len();
        edits.into_iter().for_each(|(id, attrs)| body.put_attrs(id, attrs));
        Ok(count)
    })
}
