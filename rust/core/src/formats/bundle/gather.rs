//! Streams a box of elements out of the pieces that hold it.
//!
//! Row-major order through the box visits each piece in row-major order too, so one forward pass
//! over every piece is enough, however the tensor was cut.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use bytes::Bytes;

use super::{
    bounds::Bounds,
    shard::{Cursor, Stored},
};
use crate::{
    Result, bail,
    io::{External, Reader},
};

/// What one piece gives to the box.
#[derive(Debug)]
pub struct Part<T> {
    pub bounds: Bounds,
    /// The box that `source` holds, which contains `bounds`.
    pub extent: Bounds,
    pub source: T,
}

/// Parts that have as many elements between them as `bounds` has.
#[derive(Debug)]
pub struct Plan<T> {
    pub key: String,
    pub bounds: Bounds,
    pub parts: Vec<Part<T>>,
}

/// Elements that lie side by side in both a part's source and the box.
#[derive(Default)]
struct Run {
    part: usize,
    start: usize,
    length: usize,
    ends_part: bool,
}

struct Runs<'a, T> {
    plan: &'a Plan<T>,
    /// For each part, the elements in one run and in all.
    lengths: Vec<(u64, u64)>,
    /// Each part's next run: its position in the box, the part, and its position in the part.
    waiting: BinaryHeap<Reverse<(u64, usize, u64)>>,
    position: u64,
}

impl<'a, T> Runs<'a, T> {
    fn new(plan: &'a Plan<T>) -> Self {
        let lengths = |Part { bounds, extent, .. }: &Part<T>| {
            (bounds.run_length(extent).min(bounds.run_length(&plan.bounds)), bounds.element_count())
        };
        let lengths = plan.parts.iter().map(lengths).collect();
        let mut runs = Self { plan, lengths, waiting: BinaryHeap::new(), position: 0 };
        (0..plan.parts.len()).for_each(|part| runs.schedule(part, 0));
        runs
    }

    fn schedule(&mut self, part: usize, done: u64) {
        let position = self.plan.parts[part].bounds.position_in(&self.plan.bounds, done);
        self.waiting.push(Reverse((position, part, done)));
    }

    fn next_run(&mut self) -> Result<Run> {
        let Some(Reverse((_, part, done))) = self.waiting.pop().filter(|next| next.0.0 == self.position)
        else {
            bail!(Format, "the checkpoint is damaged: the slices of '{}' overlap", self.plan.key);
        };
        let (length, total) = self.lengths[part];
        let ends_part = done + length == total;
        if !ends_part {
            self.schedule(part, done + length);
        }
        self.position += length;
        let Part { bounds, extent, .. } = &self.plan.parts[part];
        Ok(Run { part, start: bounds.position_in(extent, done) as usize, length: length as usize, ends_part })
    }
}

impl Plan<Vec<Bytes>> {
    pub fn strings(&self) -> Result<Vec<Bytes>> {
        let (mut runs, mut items) = (Runs::new(self), Vec::new());
        while !runs.waiting.is_empty() {
            let run = runs.next_run()?;
            items.extend_from_slice(&self.parts[run.part].source[run.start..][..run.length]);
        }
        Ok(items)
    }
}

#[derive(Debug)]
pub enum Source {
    Stored(Arc<Stored>),
    Memory(Bytes),
}

/// The elements of a plan over numbers.
#[derive(Debug)]
pub struct Gathered {
    pub plan: Plan<Source>,
    pub item_size: usize,
}

impl External for Gathered {
    fn size(&self) -> usize {
        self.plan.bounds.element_count() as usize * self.item_size
    }

    fn reader(&self) -> Reader<'_> {
        let mut runs = Runs::new(&self.plan);
        let mut cursors: Vec<Option<Box<Cursor>>> = self.plan.parts.iter().map(|_| None).collect();
        // What is left of the current run, in bytes.
        let mut run = Run::default();
        Box::new(move |mut buffer| {
            while !buffer.is_empty() {
                if run.length == 0 {
                    run = runs.next_run()?;
                    run.start *= self.item_size;
                    run.length *= self.item_size;
                }
                let (now, later) = buffer.split_at_mut(run.length.min(buffer.len()));
                let cursor = &mut cursors[run.part];
                match &self.plan.parts[run.part].source {
                    Source::Memory(bytes) => now.copy_from_slice(&bytes[run.start..][..now.len()]),
                    Source::Stored(stored) => {
                        cursor.get_or_insert_with(|| Box::new(Cursor::new(stored))).read_at(now, run.start)?
                    }
                }
                run.start += now.len();
                run.length -= now.len();
                if let Some(cursor) = cursor.take_if(|_| run.ends_part && run.length == 0) {
                    cursor.finish()?;
                }
                buffer = later;
            }
            Ok(())
        })
    }
}
