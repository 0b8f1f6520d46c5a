//! Rewrites that look at a graph's structure and never at its numbers. Each returns how many nodes
//! it changed or removed.

mod attributes;
mod control;
mod devices;
mod duplicates;
mod names;
mod splice;
mod strip;

pub use attributes::{
    add_default_attributes, remove_attribute, rename_attribute, rename_op, strip_default_attributes,
};
pub use control::remove_control_dependencies;
pub use devices::set_device;
pub use duplicates::merge_duplicate_nodes;
pub use names::{obfuscate_names, sort_by_execution_order};
pub use splice::{remove_nodes, remove_training_nodes};
pub use strip::strip_unused_nodes;
