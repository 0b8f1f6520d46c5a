//! Computing what depends on constants alone.

mod elementwise;
mod evaluate;
mod numbers;
mod shapes;
mod view;

pub use evaluate::evaluate;
