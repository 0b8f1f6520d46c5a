//! The private module `tfedit._core`: conversions and errors, and no graph logic.

mod args;
mod attrs;
mod body;
mod errors;
mod files;
mod freeze;
mod functions;
mod graph;
mod handle;
mod inline;
mod inspect;
mod model;
mod node;
mod patterns;
mod storage;
mod tensors;
mod transforms;

use pyo3::prelude::*;

// It reuses freed memory rather than unmap it, and first touches dominate a large edit.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<handle::Store>()?;
    module.add_class::<body::Body>()?;
    module.add_class::<node::Node>()?;
    module.add_class::<node::Output>()?;
    module.add_class::<attrs::Attrs>()?;

    files::register(module)?;
    model::register(module)?;

    patterns::register(module)?;
    transforms::register(module)?;

    inspect::register(module)?;
    storage::register(module)?;
    functions::register(module)?;
    inline::register(module)?;
    freeze::register(module)?;

    graph::register(module)?;

    // The module is private; the package chooses what it exports.
    module.delattr("__all__")
}
