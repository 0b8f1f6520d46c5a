//! The checked edits. Each leaves a graph that TensorFlow accepts, or fails and changes nothing.

mod add;
mod attrs;
mod colocation;
mod control;
mod extract;
mod frames;
mod inputs;
mod naming;
mod remove;
mod rename;
mod rewire;

pub use add::{NewNode, Operand, Wanted};
pub use colocation::Matching;
pub use control::Control;
pub use extract::Cut;
pub(super) use frames::{Copies, Regions};
pub(super) use rename::ResourceNames;
