//! What a bundle holds under one key: a tensor, in one piece or several.

use std::sync::Arc;

use super::{
    bounds::Bounds,
    gather::{Gathered, Part, Plan, Source},
    shard::Stored,
    slices::{self, Region},
};
use crate::{
    Result, bail,
    io::Payload,
    tensor::{DType, Shape, Tensor},
};

#[derive(Clone, Debug)]
pub struct Variable {
    pub key: String,
    pub dtype: DType,
    pub dims: Vec<i64>,
    /// How it is cut on disk. Edits keep the cuts and their spelling, because TensorFlow restores
    /// some dtypes only in the very slices that they were saved in.
    pub layout: Vec<Region>,
    /// Where the values are.
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Debug)]
pub struct Piece {
    /// The part of `extent` that has not been replaced.
    pub bounds: Bounds,
    /// The box that `data` holds.
    pub extent: Bounds,
    pub data: Data,
}

#[derive(Clone, Debug)]
pub enum Data {
    Stored(Arc<Stored>),
    New(Tensor),
}

impl Piece {
    fn new(bounds: Bounds, data: Data) -> Self {
        Self { extent: bounds.clone(), bounds, data }
    }
}

impl Variable {
    /// One that has no values yet.
    pub fn new(key: &str, dtype: DType, dims: Vec<i64>) -> Self {
        Self { key: key.to_owned(), dtype, dims, layout: Vec::new(), pieces: Vec::new() }
    }

    /// Adds a slice that was found on disk.
    pub fn push(&mut self, region: Region, stored: Stored) {
        self.pieces.push(Piece::new(region.bounds.clone(), Data::Stored(Arc::new(stored))));
        self.layout.push(region);
    }

    /// What a `shape_and_slices` string names; everything for an empty one.
    pub fn region(&self, spec: &str) -> Result<Region> {
        if spec.is_empty() {
            return Ok(Bounds::whole(&self.dims).into());
        }
        let (dims, region) = slices::parse_spec(spec)?;
        if dims != self.dims {
            let (key, shape) = (&self.key, Shape::from(self.dims.clone()));
            bail!(
                Invalid,
                "'{key}' has the shape {shape} in the checkpoint, which the slice '{spec}' does not"
            );
        }
        Ok(region)
    }

    /// Reads strings at once and leaves numbers on disk.
    pub fn read(&self, bounds: &Bounds) -> Result<Tensor> {
        self.require_values()?;
        let Some(item_size) = self.dtype.item_size() else {
            let plan = self.plan(bounds, |piece| match &piece.data {
                Data::Stored(stored) => stored.strings(piece.extent.element_count()),
                Data::New(tensor) => tensor.strings(),
            })?;
            return Tensor::from_strings(bounds.dims(), plan.strings()?);
        };
        let plan = self.plan(bounds, |piece| match &piece.data {
            Data::Stored(stored) => stored.file().map(|_| Source::Stored(stored.clone())),
            Data::New(tensor) => tensor.raw()?.load().map(Source::Memory),
        })?;
        let data = match &plan.parts[..] {
            [Part { source: Source::Stored(stored), extent, .. }] if extent == bounds => {
                Payload::External(stored.clone())
            }
            _ => Payload::External(Arc::new(Gathered { plan, item_size })),
        };
        Tensor::from_raw(self.dtype, bounds.dims(), data)
    }

    /// Cuts `region` out of the pieces and puts `value` there. Reads nothing.
    pub fn replace(&mut self, region: Region, value: Tensor) -> Result<()> {
        self.require_values()?;
        let bounds = region.bounds.clone();
        if value.dtype().base() != self.dtype || value.dims() != bounds.dims() {
            let wanted = format!("{} {}", self.dtype, Shape::from(bounds.dims()));
            bail!(
                Invalid,
                "the slice of '{}' is {wanted}, not {} {}",
                self.key,
                value.dtype(),
                value.shape()
            );
        }
        let mut uncovered = vec![bounds.clone()];
        for Region { bounds: cut, .. } in &self.layout {
            uncovered =
                uncovered.iter().filter(|&part| part != cut).flat_map(|part| part.without(cut)).collect();
        }
        self.layout.extend(
            uncovered.into_iter().map(|part| if part == bounds { region.clone() } else { part.into() }),
        );
        let remains = |piece: Piece| {
            piece.bounds.without(&bounds).into_iter().map(move |bounds| Piece { bounds, ..piece.clone() })
        };
        self.pieces = std::mem::take(&mut self.pieces).into_iter().flat_map(remains).collect();
        self.pieces.push(Piece::new(bounds, Data::New(value)));
        Ok(())
    }

    fn require_values(&self) -> Result<()> {
        if self.dtype.item_size().is_none() && self.dtype != DType::STRING {
            bail!(Invalid, "'{}' is a {} tensor, whose value only TensorFlow can read", self.key, self.dtype);
        }
        Ok(())
    }

    fn plan<T>(&self, wanted: &Bounds, open: impl Fn(&Piece) -> Result<T>) -> Result<Plan<T>> {
        let mut parts = Vec::new();
        for piece in &self.pieces {
            if let Some(bounds) = piece.bounds.intersect(wanted) {
                parts.push(Part { bounds, extent: piece.extent.clone(), source: open(piece)? });
            }
        }
        let found: u128 = parts.iter().map(|part| u128::from(part.bounds.element_count())).sum();
        let (key, count) = (self.key.clone(), wanted.element_count());
        if found != count.into() {
            bail!(
                Format,
                "the checkpoint's slices of '{key}' hold {found} elements where {count} are needed"
            );
        }
        Ok(Plan { key, bounds: wanted.clone(), parts })
    }
}
