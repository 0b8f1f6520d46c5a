//! Putting the nodes that were built for a match in its place.

use crate::{
    Result, bail,
    graph::{Attrs, Body, Control, Link, NodeId, NodeSet, Output, Role},
    passes::sweep::retire,
};

pub struct Substitution {
    pub root: NodeId,
    /// The nodes that the pattern's ops stood for.
    pub matched: Vec<NodeId>,
    /// What each output of the root becomes; `None` leaves one as it is.
    pub results: Vec<Option<Output>>,
    /// The [`Body::id_limit`] from before the replacement was built.
    pub first_new: usize,
    /// The nodes that will be fetched by name.
    pub kept: NodeSet,
}

/// Gives the root's consumers the results, and removes the matched nodes that nothing needs then.
///
/// The new nodes wait for what the matched ones did, and are placed as the root was. One that was
/// given no name takes the root's. Where that cannot be and the name is needed, an Identity has it.
pub fn substitute(body: &mut Body, substitution: &Substitution) -> Result<()> {
    body.atomically(|body| {
        let Substitution { root, ref results, first_new, ref kept, .. } = *substitution;
        let is_sink = body.interface().is_none() && !body.is_used(root);
        let is_named = is_sink || kept.contains(root) || body.interface().is_none() && body.is_exposed(root);
        let new_nodes: Vec<_> = body.ids_from(first_new).filter(|&id| body.role(id) == Role::Op).collect();
        let controls = substitution.lost_controls(body);
        for &id in &new_nodes {
            inherit(body, root, id, &controls)?;
        }

        let is_old = |id: NodeId| id.index() < first_new;
        let first = results.first().copied().flatten();
        let is_needed_for = |link: Link| {
            link.data().is_some_and(|t| results.get(t.port as usize).is_none_or(Option::is_none))
        };
        let stays = body.uses(root).any(|edge| !is_old(body.user(edge)) || is_needed_for(body.link(edge)))
            || results.iter().flatten().any(|result| result.node == root);
        for (port, result) in (0..).zip(results).skip(usize::from(!stays)) {
            result.map_or(Ok(0), |result| body.replace_uses(root.output(port), result, is_old))?;
        }
        match first {
            Some(result) if !stays => substitution.succeed(body, result, &controls, is_named)?,
            None if is_named => return Ok(()),
            _ => {}
        }
        substitution.remove_unused(body, is_named);
        Ok(())
    })
}

fn inherit(body: &mut Body, root: NodeId, id: NodeId, controls: &[NodeId]) -> Result<()> {
    if body.device(id).is_empty() && body.colocation_targets(id).next().is_none() {
        let device = body.device(root).to_owned();
        body.put_device(id, &device);
        body.put_groups(id, &Vec::from_iter(body.colocation_targets(root).filter(|&group| group != root)));
    }
    controls.iter().try_for_each(|&control| body.add_control_input(id, Control::Node(control)))
}

/// Whether the name is one that [`Body::add`] makes up: the op's, perhaps with a number.
fn is_unnamed(body: &Body, id: NodeId) -> bool {
    let name = body.name(id);
    let numbered = name.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('_');
    let is_op = |stem: &str| {
        stem.trim_end_matches('/').rsplit('/').next() == Some(body.op(id).trim_start_matches('_'))
    };
    is_op(name) || numbered.is_some_and(is_op)
}

impl Substitution {
    /// What the matched nodes wait for, but for those that the results still depend on.
    fn lost_controls(&self, body: &Body) -> Vec<NodeId> {
        let matched: NodeSet = self.matched.iter().copied().collect();
        let mut stack: Vec<_> = self.results.iter().flatten().map(|result| result.node).collect();
        let mut feeding = NodeSet::default();
        while let Some(id) = stack.pop() {
            if (id.index() >= self.first_new || matched.contains(id)) && feeding.insert(id) {
                stack.extend(body.dependencies(id).map(Link::node));
            }
        }
        let lost = self.matched.iter().filter(|&&id| !feeding.contains(id));
        body.in_order(lost.flat_map(|&id| body.control_inputs(id)).collect())
    }

    /// Has `result` stand for the root, all of whose other outputs are unused by now.
    fn succeed(&self, body: &mut Body, result: Output, controls: &[NodeId], is_named: bool) -> Result<()> {
        let (root, old) = (self.root, self.root.output(0));
        let is_new = result.node.index() >= self.first_new;
        let takes_name =
            is_new && result.port == 0 && is_unnamed(body, result.node) && body.flow(result.node).is_none();
        if takes_name {
            body.replace_node_uses(root, result.node, |_| true)?;
            for edge in body.uses_where(root, |_| true) {
                body.relink(edge, body.link(edge).with_node(result.node));
            }
            let name = body.name(root).to_owned();
            body.discard(&[root]);
            body.put_name(result.node, &name);
            return Ok(());
        }
        let is_awaited = body.uses(root).any(|edge| matches!(body.link(edge), Link::Control(_)));
        if !is_named && !is_awaited && (is_new || controls.is_empty()) {
            return body.replace_uses(old, result, |_| true).map(drop);
        }
        let Some(dtype) = body.dtype(old).or(body.dtype(result)) else {
            bail!(
                Invalid,
                "the dtype of {} is unknown, so no Identity can take its place",
                body.describe(root)
            );
        };
        // Pointing a copy of the first output's edge at the result checks dtypes, frames and cycles.
        let name = body.unique_name("Identity");
        let attrs = Attrs::default().with("T", dtype.base())?;
        let stand_in = body.push_node(&name, "Identity", "", attrs);
        body.push_link(stand_in, Link::Data(old));
        body.set_input(stand_in, 0, result)?;
        inherit(body, root, stand_in, if is_new { &[] } else { controls })?;
        self.succeed(body, stand_in.output(0), &[], is_named)?;
        if !is_named {
            // It stays where its control edges cannot be passed on.
            _ = body.bypass(stand_in, 0);
        }
        Ok(())
    }

    fn remove_unused(&self, body: &mut Body, is_root_named: bool) {
        let is_kept = |id: NodeId| self.kept.contains(id) || id == self.root && is_root_named;
        let is_dead = |body: &Body, id| {
            body.exists(id) && !(body.is_used(id) || body.is_placeholder(id) || is_kept(id))
        };
        while let Some(&id) = self.matched.iter().find(|&&id| is_dead(body, id)) {
            retire(body, &[id]);
        }
    }
}
