//! What this machine can do at best.

use std::hint::black_box;

use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector};

use crate::Harness;

/// Multiply-adds of vectors on each thread: enough to make starting the threads negligible.
const STEPS: usize = 12 << 20;
/// Far more than any cache holds.
const COPIED_ELEMENTS: usize = 64 << 20;

/// Independent chains of multiply-adds that touch no memory.
struct Chains;

impl Kernel for Chains {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // As many chains as hide the latency, and still fit the registers.
        if S::REGISTERS >= 16 { chains::<S, 12>(simd) } else { chains::<S, 6>(simd) }
    }
}

#[inline(always)]
fn chains<S: Simd, const COUNT: usize>(simd: S) {
    let (factor, addend) = (simd.splat(black_box(0.5)), simd.splat(black_box(1.0)));
    let mut sums = [addend; COUNT];
    for sum in &mut sums {
        *sum = simd.splat(black_box(0.0));
    }
    for _ in 0..STEPS / COUNT {
        for sum in &mut sums {
            *sum = factor.mul_add(addend, *sum);
        }
    }
    for sum in sums {
        black_box(sum);
    }
}

pub(crate) fn run(harness: &mut Harness, when: &str) {
    let multiply_adds = STEPS * LANES * rayon::current_num_threads();
    let (arithmetic, traffic) = (format!("registers, {when}"), format!("memory, {when}"));
    harness
        .arithmetic("peak", &arithmetic, multiply_adds)
        .time("multiply-add", || rayon::broadcast(|_| Isa::best().run(Chains)));
    harness.traffic("peak", &traffic, COPIED_ELEMENTS).time_copy("copy", COPIED_ELEMENTS);
}
