//! Computing what depends on constants alone.

mod batch_norms;
mod constants;
mod elementwise;
mod evaluate;
mod numbers;
mod shapes;
mod view;

pub use batch_norms::fold_batch_norms;
pub use constants::fold_constants;
pub use evaluate::evaluate;
pub(super) use evaluate::is_spelled_out;
