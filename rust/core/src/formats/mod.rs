//! Bytes to graphs and back.

pub mod bundle;
mod detect;
mod graph_def;
mod layout;
mod load;
mod parcel;
mod read;
mod save;
pub mod text;

pub use detect::Message;
pub use graph_def::{Encoding, encode, save, write};
pub use load::{LoadOptions, attach_checkpoint, load, load_bytes};
pub use parcel::{Parcel, pack, unpack};
pub use save::{save_checkpoint, save_meta_graph, save_model};
