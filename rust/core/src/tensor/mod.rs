//! Element types, shapes and tensor values.

mod distance;
mod dtype;
mod element;
mod lists;
mod message;
mod shape;
#[cfg(test)]
mod tests;
mod value;

pub use distance::Distance;
pub use dtype::DType;
pub use element::Element;
pub use message::RAW_FIELDS;
pub use shape::Shape;
pub use value::{MAX_EXPANDED_SIZE, Tensor};
