//! Which checkpoint entries and which objects the top-level nodes stand for.

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashSet;

use super::{Slot, Stored, restore_ops::RESTORE_OPS};
use crate::{
    Result,
    graph::{Attr, Graph, NodeId, Output},
};

pub(super) const VARIABLE_OPS: [&str; 3] = ["Variable", "VariableV2", "VarHandleOp"];

#[derive(Clone, Debug, Default)]
pub(super) struct Links {
    /// Where each node's value may be; the first that the checkpoint has counts.
    pub places: BTreeMap<NodeId, Vec<Stored<Slot>>>,
    /// The nodes that are restored in a way that only TensorFlow can follow, each with the op.
    pub opaque: BTreeMap<NodeId, String>,
    /// The tensors that stand for objects of the object graph; the best for an object comes first.
    pub objects: Vec<(u32, Output)>,
}

impl Graph {
    pub(super) fn links(&self) -> Result<&Links> {
        let find = || match self.model.origin {
            Some(_) => self.as_read()?.find_links().map(Arc::new),
            None => Ok(Arc::default()),
        };
        self.model.links.get_or_init(find).as_deref().map_err(Clone::clone)
    }

    pub(super) fn links_mut(&mut self) -> Result<&mut Links> {
        self.links()?;
        let links = Arc::make_mut(&mut self.model).links.get_mut().and_then(|links| links.as_mut().ok());
        Ok(Arc::make_mut(links.expect("the links were just found")))
    }

    fn find_links(&self) -> Result<Links> {
        let mut links = Links::default();
        if self.saver().is_none() && !self.has_object_graph() {
            self.link_by_names(&mut links)?;
        }
        for (node, stored) in self.saver_restorations()? {
            match stored {
                Ok(stored) => links.places.entry(node).or_default().push(stored),
                Err(op) => drop(links.opaque.insert(node, op)),
            }
        }
        self.link_objects(&mut links)?;
        Ok(links)
    }

    /// For a graph that names no saver: any restore ops that it has, and then names, which are
    /// what TensorFlow's default saver goes by.
    pub(super) fn link_by_names(&self, links: &mut Links) -> Result<()> {
        let (main, linked): (_, HashSet<_>) = (&self.main, links.places.keys().copied().collect());
        let restorers = main.descendants(&main.with_ops(&RESTORE_OPS), |link| link.data().is_some());
        let restored = self.restorations(&restorers)?.into_iter().filter_map(|(id, s)| Some((id, s.ok()?)));
        let named = main.with_ops(&VARIABLE_OPS).into_iter().flat_map(|id| {
            let shared = main.attr(id, "shared_name").and_then(Attr::str);
            let shared = shared.filter(|name| !name.is_empty() && *name != main.name(id));
            let names = std::iter::once(main.name(id)).chain(shared);
            names.map(move |name| (id, Stored::Variable(Slot::whole(name))))
        });
        for (id, stored) in restored.chain(named).filter(|(id, _)| !linked.contains(id)) {
            links.places.entry(id).or_default().push(stored);
        }
        Ok(())
    }
}
