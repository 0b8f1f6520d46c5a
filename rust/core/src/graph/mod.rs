//! The indexed graph, its edits and its checker.
//!
//! A [`Graph`] is a top-level [`Body`] and a library of functions, each a `Body` too. Public edits
//! (`edit/`) are checked and atomic; they and the passes are built on those in `primitives.rs`.

mod attr;
mod body;
mod bulk;
mod calls;
mod check;
mod codec;
mod compare;
mod device;
mod edit;
mod functions;
mod ids;
mod journal;
mod library;
mod model;
mod names;
mod order;
mod ports;
mod primitives;
mod query;
mod record;
mod stale;
mod summary;
mod types;

pub use attr::{Attr, AttrValue, FuncRef};
pub use body::{Body, CLASS, Interface};
pub use calls::CallKind;
pub use check::Problem;
pub use device::Device;
pub use edit::{Control, Cut, Matching, NewNode, Operand, Wanted};
pub use functions::{Feed, FunctionSpec, TensorNames};
pub(crate) use functions::{READ_ONLY_INPUTS, free_name};
pub use ids::{EdgeId, Flow, Link, NodeId, Output, Role};
pub use library::{Function, FunctionId, Graph, Scope};
pub use model::{
    Asset, Capture, CaptureKind, Checkpoint, ExportOptions, Folder, Patch, SignatureDef, SignatureFunction,
    SignatureTensor, SignatureValue, Slot, Stored, ValueKind, tags_of,
};
pub use names::is_legal_name;
pub use ports::split_port;
pub use query::{NodeSet, Query, strip_scope};
pub use record::Attrs;
pub use stale::INPUT_SHAPES;
pub use summary::{ConstantInfo, FunctionInfo, Summary, TensorInfo};
pub use types::{OUTPUT_SHAPES, accepts};
