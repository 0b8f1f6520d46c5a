//! What a graph holds, at a glance.

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::{Attr, Body, Flow, Graph, NodeId, Output, Role};
use crate::{
    Result,
    tensor::{DType, Shape},
};

#[derive(Clone, Debug)]
pub struct TensorInfo {
    pub name: String,
    pub op: String,
    pub dtype: Option<DType>,
    pub shape: Option<Shape>,
}

#[derive(Clone, Debug)]
pub struct ConstantInfo {
    pub tensor: TensorInfo,
    pub function: Option<String>,
    pub elements: u64,
    /// As stored, which for a constant that repeats one value is far less than in memory.
    pub bytes: usize,
}

#[derive(Clone, Debug)]
pub struct FunctionInfo {
    pub name: String,
    pub arguments: usize,
    pub outputs: usize,
    pub nodes: usize,
}

/// Counts cover the top-level graph and all functions; inputs and outputs are top-level.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub nodes: usize,
    /// Largest first.
    pub functions: Vec<FunctionInfo>,
    pub producer: u64,
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    /// Most frequent first.
    pub ops: Vec<(String, usize)>,
    pub devices: Vec<(String, usize)>,
    pub constant_parameters: u64,
    pub variable_parameters: u64,
    /// Largest first.
    pub constants: Vec<ConstantInfo>,
}

impl Body {
    pub fn is_placeholder(&self, id: NodeId) -> bool {
        matches!(self.op(id), "Placeholder" | "PlaceholderV2" | "PlaceholderWithDefault")
    }

    pub fn is_variable(&self, id: NodeId) -> bool {
        matches!(self.op(id), "Variable" | "VariableV2" | "VarHandleOp")
    }

    /// Nodes that nothing uses, apart from the loose ends that training and saving leave.
    pub fn likely_outputs(&self) -> Vec<NodeId> {
        let is_read = |id| {
            self.input(id, 0).is_some_and(|input| {
                self.is_variable(input.node) || self.flow(input.node) == Some(Flow::Switch)
            })
        };
        let is_save = |id| matches!(self.op(id), "Save" | "SaveSlices" | "SaveV2" | "MergeV2Checkpoints");
        let is_loose_end = |id| {
            let op = self.op(id);
            self.is_constant(id)
                || self.is_placeholder(id)
                || self.is_variable(id)
                || op.starts_with("Assign")
                || op == "Identity" && self.control_inputs(id).any(is_save)
                || self.output_count(id) == Some(0)
                || matches!(
                    op,
                    "Identity" | "ReadVariableOp" | "VarIsInitializedOp" | "IsVariableInitialized"
                ) && is_read(id)
        };
        // A model's signatures and collections name outputs without consuming them.
        let consumes = |edge| {
            self.link(edge).is_dependency()
                && (self.interface.is_some() || self.role(self.user(edge)) == Role::Op)
        };
        self.nodes().filter(|&id| !self.uses(id).any(consumes) && !is_loose_end(id)).collect()
    }

    pub fn tensor_info(&self, tensor: Output) -> TensorInfo {
        let (name, op) = (self.tensor_name(tensor), self.op(tensor.node).to_owned());
        TensorInfo { name, op, dtype: self.dtype(tensor), shape: self.shape(tensor) }
    }
}

impl Graph {
    /// The `count` largest constants of all bodies, and the number of elements in all constants.
    pub fn largest_constants(&self, count: usize) -> Result<(Vec<ConstantInfo>, u64)> {
        let (mut sizes, mut total) = (Vec::new(), 0u64);
        for scope in self.scopes() {
            let body = self.body(scope)?;
            for id in body.with_ops(&["Const", "HostConst"]) {
                let Some(value) = body.constant(id)? else { continue };
                total = total.saturating_add(value.element_count());
                sizes.push((Reverse(value.stored_size()), scope, id, value.element_count()));
            }
        }
        if sizes.len() > count {
            sizes.select_nth_unstable(count);
            sizes.truncate(count);
        }
        sizes.sort_unstable();
        let describe = |(Reverse(bytes), scope, id, elements): (_, super::Scope, NodeId, _)| {
            let body = self.body(scope)?;
            let function = body.function_name().map(str::to_owned);
            Ok(ConstantInfo { tensor: body.tensor_info(id.output(0)), function, elements, bytes })
        };
        Ok((sizes.into_iter().map(describe).collect::<Result<_>>()?, total))
    }

    pub fn summary(&self, constant_count: usize) -> Result<Summary> {
        let (mut ops, mut devices) = (HashMap::<_, usize>::new(), HashMap::<_, usize>::new());
        let (mut functions, mut variable_parameters) = (Vec::new(), 0u64);
        for scope in self.scopes() {
            let body = self.body(scope)?;
            functions.extend(body.interface().map(|interface| FunctionInfo {
                name: body.name(interface.header).to_owned(),
                arguments: interface.arguments.len(),
                outputs: interface.returns.len(),
                nodes: body.len(),
            }));
            for id in body.nodes() {
                *ops.entry(body.op(id)).or_default() += 1;
                *devices.entry(body.device(id)).or_default() += 1;
                let shape =
                    body.is_variable(id).then(|| body.attr(id, "shape").and_then(Attr::shape)).flatten();
                variable_parameters =
                    variable_parameters.saturating_add(shape.and_then(|s| s.element_count()).unwrap_or(0));
            }
        }
        devices.remove("");
        functions.sort_by_key(|function| Reverse(function.nodes));
        let ranked = |counts: HashMap<&str, usize>| {
            let mut counts: Vec<_> =
                counts.into_iter().map(|(name, count)| (name.to_owned(), count)).collect();
            counts.sort_unstable_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
            counts
        };
        let (main, (constants, constant_parameters)) = (&self.main, self.largest_constants(constant_count)?);
        let inputs = main.nodes().filter(|&id| main.is_placeholder(id)).map(|id| id.output(0));
        let outputs = main.likely_outputs().into_iter().flat_map(|id| main.outputs(id));
        Ok(Summary {
            nodes: main.len(),
            functions,
            producer: self.producer(),
            inputs: inputs.map(|tensor| main.tensor_info(tensor)).collect(),
            outputs: outputs.map(|tensor| main.tensor_info(tensor)).collect(),
            ops: ranked(ops),
            devices: ranked(devices),
            constant_parameters,
            variable_parameters,
            constants,
        })
    }
}
