//! Faulting memory in ahead of use, which is most of the time that a large load takes.

pub const HUGE_PAGE: usize = 2 << 20;

/// Maps the pages behind `region`; with `prefers_huge`, as huge ones for as long as those come fast.
///
/// A huge page usually costs a tenth of its small ones. But where the kernel must compact memory for
/// it, or a hypervisor has taken the free ones back, it costs ten times as much.
#[cfg(target_os = "linux")]
pub fn fault_in<T>(region: &mut [T], prefers_huge: bool) {
    use std::time::{Duration, Instant};

    const SLOW: Duration = Duration::from_micros(700);
    const MOST_SLOW: usize = 2;
    let (base, size) = (region.as_mut_ptr().cast::<u8>(), size_of_val(region));
    let first = base.align_offset(HUGE_PAGE).min(size);
    let end = first + (size - first) / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: the range lies in `region`, and none of the advice that is given changes its contents.
    let advise =
        |start: usize, len: usize, advice| unsafe { libc::madvise(base.add(start).cast(), len, advice) };
    let mut slow_left = if prefers_huge && end > first { MOST_SLOW } else { 0 };
    if slow_left > 0 {
        advise(first, end - first, libc::MADV_HUGEPAGE);
    }
    for page in (first..end).step_by(HUGE_PAGE) {
        let start = Instant::now();
        advise(page, HUGE_PAGE, libc::MADV_POPULATE_WRITE);
        if slow_left > 0 && start.elapsed() > SLOW {
            slow_left -= 1;
            if slow_left == 0 {
                advise(page, end - page, libc::MADV_NOHUGEPAGE);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn fault_in<T>(_region: &mut [T], _prefers_huge: bool) {}
