//! The number, dtypes and recorded shapes of a node's tensors.

use std::{borrow::Cow, ops::Range};

use smallvec::SmallVec;

use super::{Attr, Body, NodeId, Output, Role, record::View};
use crate::{
    io::wire,
    ops::{Arg, Signature},
    tensor::{DType, Shape},
};

pub const OUTPUT_SHAPES: &str = "_output_shapes";
/// A count attribute above this is taken as unknown, so a few bytes cannot claim a billion tensors.
const MOST_TENSORS_PER_ARG: usize = 1 << 24;

/// Field numbers of `ArgDef`.
pub(super) mod arg_def {
    pub const TYPE: u32 = 3;
    pub const TYPE_ATTR: u32 = 4;
    pub const NUMBER_ATTR: u32 = 5;
    pub const TYPE_LIST_ATTR: u32 = 6;
    pub const HANDLE_DATA: u32 = 7;
    pub const FULL_TYPE: u32 = 17;
}

/// The tensors of one argument.
pub(super) struct Run<'a> {
    pub len: usize,
    dtype: Option<DType>,
    listed: Cow<'a, [u8]>,
    is_ref: bool,
}

impl<'a> Run<'a> {
    /// `None` when the length is not known.
    pub fn of(arg: &Arg, signature: &'a Signature, attrs: View<'a>) -> Option<Self> {
        let attr =
            |key: &str| attrs.attr(key).or_else(|| signature.attr(key)?.default.as_deref().map(Attr::local));
        if let Some(key) = &arg.type_list_attr {
            let listed = attr(key)?.dtype_numbers()?;
            return Some(Self { len: listed.len(), dtype: None, listed, is_ref: arg.is_ref });
        }
        let len = match &arg.number_attr {
            Some(key) => {
                usize::try_from(attr(key)?.int()?).ok().filter(|&len| len <= MOST_TENSORS_PER_ARG)?
            }
            None => 1,
        };
        let dtype = arg.dtype.or_else(|| attr(arg.type_attr.as_deref()?)?.dtype());
        Some(Self { len, dtype, listed: Cow::default(), is_ref: arg.is_ref })
    }

    pub fn dtype(&self, index: usize) -> Option<DType> {
        let dtype = self.dtype.or_else(|| Some(DType((*self.listed.get(index)?).into())))?;
        (dtype != DType::INVALID).then(|| if self.is_ref { dtype.to_ref() } else { dtype })
    }
}

/// The tensors of all input or all output arguments.
pub(super) struct Layout<'a>(pub SmallVec<[Run<'a>; 4]>);

impl<'a> Layout<'a> {
    pub fn of(args: &[Arg], signature: &'a Signature, attrs: View<'a>) -> Option<Self> {
        args.iter().map(|arg| Run::of(arg, signature, attrs)).collect::<Option<_>>().map(Self)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|run| run.len).sum()
    }

    /// The positions of each argument's tensors.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().scan(0, |end, run| Some(std::mem::replace(end, *end + run.len)..*end))
    }

    pub fn dtype(&self, position: usize) -> Option<DType> {
        let (run, range) = self.0.iter().zip(self.ranges()).find(|(_, range)| range.contains(&position))?;
        run.dtype(position - range.start)
    }
}

/// Whether an input of the `expected` dtype takes a tensor of the `actual` one. A ref reads as its value.
pub fn accepts(expected: DType, actual: DType) -> bool {
    expected == actual || expected == actual.base()
}

impl Body {
    /// `None` for an unknown op, or when a count attribute is missing.
    pub fn output_count(&self, id: NodeId) -> Option<usize> {
        if self.role(id) == Role::Argument {
            return (!self.is_list_argument(id)).then_some(1);
        }
        let signature = self.signature(id)?;
        let lengths = signature.outputs.iter().map(|arg| self.arg_len(id, arg, &signature));
        lengths.sum()
    }

    fn arg_len(&self, id: NodeId, arg: &Arg, signature: &Signature) -> Option<usize> {
        if arg.length_attr().is_none() {
            Some(1)
        } else {
            Some(Run::of(arg, signature, self.record(id))?.len)
        }
    }

    /// Whether a function's argument or return stands for a list of tensors.
    pub fn is_list_argument(&self, id: NodeId) -> bool {
        [arg_def::NUMBER_ATTR, arg_def::TYPE_LIST_ATTR]
            .iter()
            .any(|&n| !wire::singular(self.arg_def(id), n).is_empty())
    }

    /// All outputs; for an unknown op, those that are in use.
    pub fn outputs(&self, id: NodeId) -> Vec<Output> {
        if let Some(count) = self.output_count(id) {
            return (0..count as u32).map(|port| id.output(port)).collect();
        }
        let mut used: Vec<_> = self.uses(id).filter_map(|edge| self.link(edge).data()).collect();
        used.sort_by_key(|&tensor| (self.spelled_port(tensor), tensor.port));
        used.dedup();
        if self.interface.is_none() {
            let count = used.last().map_or(1, |last| last.port + 1).min(MOST_TENSORS_PER_ARG as u32);
            return (0..count).map(|port| id.output(port)).collect();
        }
        used
    }

    /// The ports of the output argument with this name, and whether it is a list.
    pub fn output_arg_ports(&self, id: NodeId, name: &str) -> Option<(Range<u32>, bool)> {
        let (signature, mut start) = (self.signature(id)?, 0);
        for arg in &signature.outputs {
            let end = start + self.arg_len(id, arg, &signature)? as u32;
            if arg.name == name {
                return Some((start..end, arg.length_attr().is_some()));
            }
            start = end;
        }
        None
    }

    /// The output argument that a port belongs to, and its index in that.
    pub fn output_arg<'s>(&self, tensor: Output, signature: &'s Signature) -> Option<(&'s Arg, usize)> {
        let mut index = tensor.index()?;
        for arg in &signature.outputs {
            match self.arg_len(tensor.node, arg, signature)? {
                len if index < len => return Some((arg, index)),
                len => index -= len,
            }
        }
        None
    }

    pub fn dtype(&self, tensor: Output) -> Option<DType> {
        if self.role(tensor.node) == Role::Argument {
            return self.declared_dtype(tensor.node);
        }
        let signature = self.signature(tensor.node)?;
        let (arg, index) = self.output_arg(tensor, &signature)?;
        Run::of(arg, &signature, self.record(tensor.node))?.dtype(index)
    }

    /// The dtype of a function's argument or return, unless it is polymorphic.
    pub fn declared_dtype(&self, id: NodeId) -> Option<DType> {
        wire::integer(self.arg_def(id), arg_def::TYPE).filter(|&number| number != 0).map(|n| DType(n as i32))
    }

    /// The slots of each of the op's input arguments.
    pub fn input_arg_slots(&self, id: NodeId) -> Option<Vec<Range<usize>>> {
        let signature = self.signature(id)?;
        Some(Layout::of(&signature.inputs, &signature, self.record(id))?.ranges().collect())
    }

    /// The dtype that the node asks of this input.
    pub fn input_dtype(&self, id: NodeId, slot: usize) -> Option<DType> {
        if self.role(id) == Role::Return {
            return self.declared_dtype(id);
        }
        let signature = self.signature(id)?;
        Layout::of(&signature.inputs, &signature, self.record(id))?.dtype(slot)
    }

    /// The shape that the graph records for the tensor. Only [`Graph::settle`](super::Graph::settle)
    /// drops those that edits have made stale.
    pub fn shape(&self, tensor: Output) -> Option<Shape> {
        let (id, index) = (tensor.node, tensor.index()?);
        let declared = match self.op(id) {
            _ if index > 0 => None,
            "Const" | "HostConst" => self.constant(id).ok().flatten().map(|value| value.shape()),
            "Placeholder" | "Variable" => {
                let is_meant = |shape: &Shape| !(self.has_legacy_shapes && shape.dims() == Some(&[]));
                self.attr(id, "shape").and_then(Attr::shape).filter(is_meant)
            }
            "PlaceholderV2" | "PlaceholderWithDefault" | "VariableV2" => {
                self.attr(id, "shape").and_then(Attr::shape)
            }
            _ => None,
        };
        let recorded = || self.attr(id, OUTPUT_SHAPES).and_then(|attr| attr.shape_at(index).or(attr.shape()));
        let is_known = |shape: &Shape| shape.dims().is_some();
        declared.filter(is_known).or_else(recorded).filter(is_known)
    }
}
