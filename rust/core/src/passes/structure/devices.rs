//! Placing every node.

use crate::{
    Result,
    graph::{Device, Graph},
    passes::boundary::{each_body, survey},
};

/// An empty `device` clears them. With `if_default`, a node that is placed already, by its own device
/// or that of its colocation group, is left alone.
pub fn set_device(graph: &mut Graph, device: &str, if_default: bool) -> Result<usize> {
    Device::parse(device)?;
    each_body(graph, |body| {
        let is_placed = |id| body.colocation_targets(id).chain([id]).any(|id| !body.device(id).is_empty());
        let ids =
            survey(body, |id| (body.device(id) != device && !(if_default && is_placed(id))).then_some(id));
        ids.iter().for_each(|&id| body.put_device(id, device));
        Ok(ids.len())
    })
}
