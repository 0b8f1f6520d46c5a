//! The private module `tfedit._core`.
