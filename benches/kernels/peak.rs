//! This machine's peak rates of arithmetic and of copying.

use std::hint::black_box;

use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector};

use crate::harness::Harness;

/// The number of vector multiply-adds on each thread: enough to make starting the threads negligible.
const STEPS: usize = 12 << 20;
/// The number of elements that the copy reads and writes, which is far more than any cache holds.
const COPIED_ELEMENTS: usize = 64 << 20;

/// A kernel of independent chains of multiply-adds that touch no memory.
struct Chains;

impl Kernel for Chains {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // It runs as many chains as hide the latency, and still fit the registers.
        if S::REGISTERS >= 16 { chains::<S, 12>(simd) } else { chains::<S, 6>(simd) }
    }
}

#[inline(always)]
fn chains<S: Simd, const COUNT: usize>(simd: S) {
    let left = simd.splat(black_box(0.5));
    let right = simd.splat(black_box(1.0));

    // Each sum has its own hidden start, or the compiler would merge the chains.
    let mut sums = [right; COUNT];
    for sum in &mut sums {
        *sum = simd.splat(black_box(0.0));
    }

    for _ in 0..STEPS / COUNT {
        for sum in &mut sums {
            *sum = left.mul_add(right, *sum);
        }
    }

    for sum in sums {
        black_box(sum);
    }
}

/// Times both peaks. `when` tells this measurement from the other in the same process.
pub(crate) fn run(harness: &mut Harness, when: &str) {
    let name = format!("registers, {when}");
    let multiply_adds = STEPS * LANES * rayon::current_num_threads();
    let mut case = harness.arithmetic("peak", &name, multiply_adds);
    case.time("multiply-add", || rayon::broadcast(|_| Isa::best().run(Chains)));

    let name = format!("memory, {when}");
    let mut case = harness.traffic("peak", &name, COPIED_ELEMENTS);
    case.time_copy("copy", COPIED_ELEMENTS);
}
