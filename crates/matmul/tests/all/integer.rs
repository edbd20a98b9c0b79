//! Products of bytes against a plain loop.

use bandwise_matmul::{Byte, PackedBytes};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A matrix in either order in memory.
fn matrix<T>(data: &[T], [rows, columns]: [usize; 2], turned: bool) -> View<'_, T> {
    match turned {
        true => View::from_slice(data, &[columns, rows]).unwrap().permute(&[1, 0]).unwrap(),
        false => View::from_slice(data, &[rows, columns]).unwrap(),
    }
}

fn check<A: Byte, B: Byte>(
    sizes: [usize; 3],
    turned: [bool; 3],
    zeros: usize,
    left: fn(u8) -> A,
    right: fn(u8) -> B,
) {
    let [rows, depth, columns] = sizes;
    let noise = |len: usize| {
        (0..len).map(move |at| (((at + len) as u32).wrapping_mul(0x9e37_79b9) >> 13) as u8)
    };
    let (a, b) = (
        Vec::from_iter(noise(rows * depth).map(left)),
        Vec::from_iter(noise(depth * columns).map(right)),
    );
    let (a, b) = (matrix(&a, [rows, depth], turned[0]), matrix(&b, [depth, columns], turned[1]));
    let zeros = if zeros == 0 {
        vec![right(0)]
    } else {
        noise([1, columns][zeros - 1]).map(right).collect()
    };
    let zero = left(depth as u8);
    for isa in Isa::variants() {
        let (packed, mut sums) =
            (PackedBytes::new(isa, b.clone(), &zeros).unwrap(), vec![77; rows * columns]);
        let out = match turned[2] {
            true => {
                ViewMut::from_slice(&mut sums, &[columns, rows]).unwrap().permute(&[1, 0]).unwrap()
            }
            false => ViewMut::from_slice(&mut sums, &[rows, columns]).unwrap(),
        };
        packed.multiply(a.clone(), zero, out, &mut vec![0xa5; packed.scratch_len(rows)]).unwrap();
        let sums = matrix(&sums, [rows, columns], turned[2]);
        for (row, column) in (0..rows * columns).map(|at| (at / columns, at % columns)) {
            let own: i32 = zeros[column % zeros.len()].into();
            let term =
                |k: usize| (a[[row, k]].into() - zero.into()) * (b[[k, column]].into() - own);
            assert_eq!(
                sums[[row, column]],
                (0..depth).map(term).sum::<i32>(),
                "{isa} at {row}, {column}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_equals_the_plain_loop(
        rows in prop_oneof![0usize..14, 180usize..210],
        depth in 0usize..50,
        columns in 0usize..150,
        turned in any::<[bool; 3]>(),
        zeros in 0usize..3,
    ) {
        check([rows, depth, columns], turned, zeros, |byte| byte, |byte| byte as i8);
        check([rows, depth, columns], turned, zeros, |byte| byte as i8, |byte| byte);
    }
}

#[test]
fn deep_and_tall_products_take_several_tiles_and_blocks() {
    for sizes in [[33, 64, 48], [49, 147, 70], [17, 1030, 33], [1100, 70, 17]] {
        for zeros in 0..3 {
            check(sizes, [false; 3], zeros, |byte| byte, |byte| byte as i8);
        }
    }
}

#[test]
fn the_largest_sums_neither_saturate_nor_overflow() {
    for (isa, depth) in Isa::variants().flat_map(|isa| [(isa, 33_025), (isa, 33_026)]) {
        let weights = View::scalar(&-128i8).stretch(&[depth, 1]).unwrap();
        let packed = PackedBytes::new(isa, weights, &[127]);
        assert_eq!(
            packed.as_ref().is_err_and(|error| error.to_string().contains("overflow")),
            depth == 33_026
        );
        let (Ok(packed), mut sum) = (packed, [0]) else { continue };
        let (left, out) = (
            View::scalar(&255u8).stretch(&[1, depth]).unwrap(),
            ViewMut::from_slice(&mut sum, &[1, 1]).unwrap(),
        );
        packed.multiply(left, 0, out, &mut vec![0; packed.scratch_len(1)]).unwrap();
        assert_eq!(sum, [-255 * 255 * 33_025]);
    }
}

#[test]
fn what_does_not_fit_is_refused() {
    let weights = || View::from_slice(&[1i8; 6], &[2, 3]).unwrap();
    assert!(PackedBytes::new(Isa::best(), weights(), &[0, 0]).is_err());
    let packed = PackedBytes::new(Isa::best(), weights(), &[0]).unwrap();
    for (depth, columns, scratch) in
        [(3, 3, packed.scratch_len(1)), (2, 2, packed.scratch_len(1)), (2, 3, 10)]
    {
        let (left, mut sums) = (View::from_slice(&[1u8; 3][..depth], &[1, depth]).unwrap(), [0; 3]);
        let out = ViewMut::from_slice(&mut sums[..columns], &[1, columns]).unwrap();
        assert!(packed.multiply(left, 0, out, &mut vec![0; scratch]).is_err());
    }
}
