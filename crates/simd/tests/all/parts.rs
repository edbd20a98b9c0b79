//! The parts of a vector, which have fewer lanes where registers are scarce.

use bandwise_simd::{Isa, Kernel, LANES, Real, Simd, Vector};

struct StoreAPart;

impl Kernel for StoreAPart {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        let ones = 1f32.splat_part(simd);
        let mut exact = vec![0.0; S::PART_LANES];
        ones.store(&mut exact);
        assert!(exact.iter().all(|&lane| lane == 1.0));

        for len in 0..=2 * LANES {
            let mut values = vec![0.0; len];
            ones.store_partial(&mut values);
            let written = values.iter().take_while(|&&lane| lane == 1.0).count();
            assert_eq!(written, len.min(S::PART_LANES), "{len} elements");
        }
    }
}

#[test]
fn a_part_stores_just_its_own_lanes() {
    for isa in Isa::available() {
        isa.run(StoreAPart);
    }
}
