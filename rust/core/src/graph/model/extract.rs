//! What a part of a graph keeps of the model.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{
    Folder, SignatureDef,
    links::Links,
    meta_graph::{NODE_LIST, TABLE_INITIALIZERS},
    schema::field,
};
use crate::{
    Result,
    graph::{Cut, Graph, Link, NodeId, NodeSet, Output},
    io::wire,
    tensor::DType,
};

impl Graph {
    /// The steps of the init op that set up a resource which `outputs` need.
    pub(in crate::graph) fn initializers_for(&self, outputs: &[Link], cuts: &[Cut]) -> Result<Vec<NodeId>> {
        let (main, mut stack) = (&self.main, self.init_ops());
        let (mut steps, mut seen) = (Vec::new(), NodeSet::default());
        while let Some(id) = stack.pop() {
            match main.op(id) {
                _ if !seen.insert(id) => {}
                "NoOp" => stack.extend(main.control_inputs(id)),
                _ => steps.push(id),
            }
        }
        if !steps.is_empty() {
            let is_resource =
                |id: &NodeId| main.dtype(id.output(0)).is_some_and(|t| t == DType::RESOURCE || t.is_ref());
            let resources: Vec<_> =
                main.subgraph(outputs, cuts)?.nodes.into_iter().filter(is_resource).collect();
            let users: NodeSet =
                main.descendants(&resources, |link| link.data().is_some()).into_iter().collect();
            steps.retain(|&step| users.contains(step));
        }
        Ok(main.in_order(steps))
    }

    /// Takes over the signatures that are whole here, and the values, initializers and assets of
    /// the nodes that were copied. `copies` and `stand_ins` pair what is in `old` with what is here.
    pub(in crate::graph) fn inherit_model(
        &mut self,
        old: &Graph,
        copies: impl Iterator<Item = (NodeId, NodeId)>,
        stand_ins: impl Iterator<Item = (Output, Output)>,
        initializers: &[NodeId],
    ) -> Result<()> {
        if !old.is_model() {
            return Ok(());
        }
        let (copies, stand_ins): (HashMap<_, _>, HashMap<_, _>) = (copies.collect(), stand_ins.collect());
        let find = |tensor: Output| {
            stand_ins.get(&tensor).copied().or_else(|| Some(copies.get(&tensor.node)?.output(tensor.port)))
        };
        for name in old.signature_names() {
            let mut def = old.signature_def(name)?;
            def.tensors_mut().for_each(|tensor| tensor.tensor = tensor.tensor.and_then(find));
            if self.can_run(&def, stand_ins.values())? {
                for tensor in def.tensors_mut() {
                    // A stand-in may have been given another dtype or shape.
                    let own = tensor.tensor.map(|output| self.main.signature_tensor(output));
                    let differs = |own: &super::SignatureTensor| !own.shape.is_compatible_with(&tensor.shape);
                    *tensor = own.filter(differs).unwrap_or_else(|| tensor.clone());
                }
                self.set_signature(name, def)?;
            }
        }
        let has_asset = |def: &Vec<u8>| old.asset_tensor(def).is_some_and(|t| copies.contains_key(&t.node));
        let assets: Vec<_> = old.asset_defs().into_iter().filter(has_asset).collect();
        let asset_path =
            |def: &Vec<u8>| format!("assets/{}", String::from_utf8_lossy(wire::singular(def, 2))).into();
        if let Some(folder) = old.folder() {
            let mut extras: Vec<_> = assets.iter().map(asset_path).collect();
            extras.sort_unstable();
            extras.dedup();
            self.set_folder(Folder { extras, around: None, ..folder.clone() });
        }
        assets.into_iter().for_each(|def| self.push_record(field::ASSET, def.into()));
        if !initializers.is_empty() {
            let names: Vec<_> = initializers.iter().map(|&id| old.main.name(id)).collect();
            self.extend_collection(TABLE_INITIALIZERS, NODE_LIST, &names);
        }

        let Links { places, opaque, .. } = old.links()?;
        let links = Links {
            places: places.iter().filter_map(|(id, to)| Some((*copies.get(id)?, to.clone()))).collect(),
            opaque: opaque.iter().filter_map(|(id, op)| Some((*copies.get(id)?, op.clone()))).collect(),
            objects: Vec::new(),
        };
        let model = self.model_mut();
        model.tags.clone_from(&old.model.tags);
        if !links.places.is_empty() {
            (model.checkpoint, model.patches) = (old.model.checkpoint.clone(), old.model.patches.clone());
        }
        model.links = Ok(Arc::new(links)).into();
        Ok(())
    }

    /// Whether all the signature's tensors exist, and it feeds each of `stand_ins` that it needs.
    fn can_run<'a>(
        &self,
        def: &SignatureDef,
        mut stand_ins: impl Iterator<Item = &'a Output>,
    ) -> Result<bool> {
        let inputs: Option<Vec<_>> = def.input_tensors().map(|input| input.tensor.map(Cut::from)).collect();
        let outputs: Option<Vec<_>> =
            def.output_tensors().map(|output| output.tensor.map(Link::Data)).collect();
        let (Some(inputs), Some(outputs)) = (inputs, outputs) else { return Ok(false) };
        let needed: NodeSet = self.main.subgraph(&outputs, &inputs)?.nodes.into_iter().collect();
        Ok(!outputs.is_empty() && !stand_ins.any(|stand_in| needed.contains(stand_in.node)))
    }
}
