//! Edits of the function library and of functions' interfaces, and functions as graphs.

mod convert;
mod fit;
mod gradients;
mod instantiate;
mod interface;
mod manage;

pub use convert::FunctionSpec;
pub use interface::Feed;
pub(crate) use interface::READ_ONLY_INPUTS;
pub(crate) use manage::free_name;
