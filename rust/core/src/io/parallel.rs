//! Work spread over threads that end with the call, so that a forked child inherits none.

use std::{num::NonZero, sync::LazyLock, thread};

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
    thread::scope(|scope| {
        let others: Vec<_> = shares.map(|share| scope.spawn(|| work(share))).collect();
        let others =
            others.into_iter().map(|h| h.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        first.map(&work).into_iter().chain(others).collect()
    })
}
