//! Where edits have taken the top-level graph away from the object graph.

use std::collections::BTreeSet;

use super::SignatureDef;
use crate::{
    Result,
    graph::{Body, Graph, Link, NodeId, NodeSet, Role},
    tensor::DType,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Drift {
    /// The signatures that are new, or compute something else.
    pub signatures: BTreeSet<String>,
    /// An edit that the object graph cannot be made to follow.
    pub obstacle: Option<String>,
}

impl Graph {
    pub(super) fn drift(&self) -> Result<Drift> {
        let mut drift = self.model.drift.clone();
        if self.is_as_read() || !self.has_object_graph() {
            return Ok(drift);
        }
        let old = self.as_read()?;
        for name in self.signature_names() {
            let def = self.signature_def(name)?;
            let is_same = old.signature_def(name).is_ok_and(|old_def| has_same_tensors(&def, &old_def));
            let outputs: Vec<_> =
                def.output_tensors().filter_map(|output| Some(output.tensor?.node)).collect();
            if !is_same
                || self
                    .main
                    .with_ancestors(&outputs)
                    .into_iter()
                    .any(|id| !self.main.runs_as_in(&old.main, id))
            {
                drift.signatures.insert(name.to_owned());
            }
        }
        drift.obstacle = drift.obstacle.or(self.obstacle(&old)?);
        Ok(drift)
    }

    /// The object graph makes and fills its resources with functions of its own. The nodes that
    /// do it here and remain are compared first, as they have names that the user knows.
    fn obstacle(&self, old: &Graph) -> Result<Option<String>> {
        let (main, objects) = (&self.main, &self.links()?.objects);
        let remains = |id: NodeId| {
            id.index() < old.main.id_limit() && main.exists(id) && main.op(id) == old.main.op(id)
        };
        let captured: NodeSet = objects.iter().map(|(_, tensor)| tensor.node).collect();
        let is_resource = |&id: &NodeId| old.main.dtype(id.output(0)) == Some(DType::RESOURCE);
        let resources =
            objects.iter().map(|(_, tensor)| tensor.node).filter(|&id| remains(id)).filter(is_resource);
        let is_changed = |&id: &NodeId| {
            let is_followed = main.is_constant(id) && captured.contains(id);
            let mut inputs = main.inputs(id).zip(old.main.inputs(id));
            !is_followed && !main.has_attrs_of(id, (&old.main, id), |key| !matches!(key, "shared_name" | "f"))
                || inputs.any(|(new, old)| new != old && remains(old.node))
        };
        let mut nodes = resources.chain(self.init_nodes()).filter(|&id| remains(id));
        let describe =
            |id| format!("{} was edited, and it makes or fills a variable or table", main.describe(id));
        nodes
            .find(is_changed)
            .map_or_else(|| self.init_difference(old, &captured), |id| Ok(Some(describe(id))))
    }
}

fn has_same_tensors(a: &SignatureDef, b: &SignatureDef) -> bool {
    let nameless = |def: &SignatureDef| {
        let mut def = def.clone();
        def.tensors_mut().for_each(|tensor| tensor.name.clear());
        (def.inputs, def.outputs)
    };
    nameless(a) == nameless(b)
}

impl Body {
    /// The nodes and all that they depend on.
    pub(super) fn with_ancestors(&self, ids: &[NodeId]) -> Vec<NodeId> {
        [&self.ancestors(ids, Link::is_dependency), ids].concat()
    }

    /// Whether the node is what it was in `old`, whatever anything is called now.
    fn runs_as_in(&self, old: &Body, id: NodeId) -> bool {
        id.index() < old.id_limit()
            && old.role(id) == Role::Op
            && (self.op(id), self.device(id)) == (old.op(id), old.device(id))
            && self.dependencies(id).eq(old.dependencies(id))
            && self.has_attrs_of(id, (old, id), |key| key != "shared_name" || !self.is_variable(id))
    }

    /// Compares the attributes that `counts` accepts, other than recorded shapes.
    pub(super) fn has_attrs_of(
        &self,
        id: NodeId,
        (old, twin): (&Body, NodeId),
        counts: impl Fn(&str) -> bool,
    ) -> bool {
        let is_same = |key| match (self.attr_or_default(id, key), old.attr_or_default(twin, key)) {
            (Some(ours), Some(theirs)) => ours.same_value(theirs).unwrap_or(false),
            _ => false,
        };
        let mut keys = self.attrs(id).chain(old.attrs(twin)).map(|(key, _)| key);
        self.head(id).record.is(&old.head(twin).record)
            || keys
                .all(|key| crate::graph::stale::SHAPE_RECORDS.contains(&key) || !counts(key) || is_same(key))
    }
}
