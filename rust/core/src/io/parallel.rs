//! Work spread over threads that end with the call, so that a forked child inherits none.

use std::{mem::MaybeUninit, num::NonZero, sync::LazyLock, thread};

use super::pages::fault_in;
use crate::Result;

const MOST_THREADS: usize = 8;

/// How many of `total` items each thread should take, given the fewest that are worth a thread.
pub fn share_size(total: usize, fewest: usize) -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    if total <= fewest { total.max(1) } else { total.div_ceil((*CORES).min(MOST_THREADS)).max(fewest) }
}

/// Runs `work` on each share at once, the first on this thread, and keeps the order.
pub fn map<T: Send, R: Send>(shares: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let mut shares = shares.into_iter();
    let first = shares.next();
    let Some(second) = shares.next() else { return first.map(work).into_iter().collect() };
    thread::scope(|scope| {
        let others: Vec<_> =
            std::iter::once(second).chain(shares).map(|share| scope.spawn(|| work(share))).collect();
        let others =
            others.into_iter().map(|h| h.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        first.map(&work).into_iter().chain(others).collect()
    })
}

/// One thread's part of the new items of a vector.
pub struct Slots<'a, T> {
    slots: std::slice::IterMut<'a, MaybeUninit<T>>,
    end: usize,
}

impl<T> Slots<'_, T> {
    /// The index in the vector that the next item gets.
    #[inline]
    pub fn position(&self) -> usize {
        self.end - self.slots.len()
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        self.slots.next().expect("a share has no more items than it announced").write(item);
    }
}

/// Appends to `items` from several threads, so that each is the first to touch its part of the
/// memory. `work` must push exactly as many items as its share announces. On failure none is added.
pub fn extend<T: Send, S: Send, R: Send>(
    items: &mut Vec<T>,
    shares: impl Iterator<Item = (usize, S)> + Clone,
    work: impl Fn(S, &mut Slots<T>) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut end = items.len();
    items.reserve(shares.clone().map(|(count, _)| count).sum());
    let mut spare = items.spare_capacity_mut();
    let shares = shares.map(|(count, share)| {
        end += count;
        (share, end, spare.split_off_mut(..count).expect("room was reserved"))
    });
    let results = map(shares, |(share, end, slots)| {
        fault_in(slots, true);
        let mut slots = Slots { slots: slots.iter_mut(), end };
        work(share, &mut slots)
            .inspect(|_| assert_eq!(slots.slots.len(), 0, "a share has all the items that it announced"))
    });
    let results = results.into_iter().collect::<Result<_>>()?;
    // SAFETY: the shares tile the spare capacity up to `end`, and each has written all its slots.
    unsafe { items.set_len(end) };
    Ok(results)
}
