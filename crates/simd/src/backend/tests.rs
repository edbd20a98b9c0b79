//! Every vector operation of every instruction set, against its scalar definition.

use std::hint::black_box;

use crate::{F32x16, Isa, Kernel, LANES, Mask, Real, Simd, Vector};

const VALUES: [f32; LANES] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    1.5,
    1e-40,
    3e38,
    -7.25,
    1e10,
    0.1,
    -0.3,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

/// Asserts that each lane has the bits of `want(lane)`, with every NaN alike.
fn assert_lanes(name: &str, got: impl F32x16, want: impl Fn(usize) -> f32) {
    for (lane, got) in got.to_array().into_iter().enumerate() {
        let want = want(lane);
        let both_nan = got.is_nan() && want.is_nan();
        assert!(got.to_bits() == want.to_bits() || both_nan, "{name}: {got} is not {want}");
    }
}

fn to_int(value: f32) -> i32 {
    value.to_bits() as i32
}

fn from_int(bits: i32) -> f32 {
    f32::from_bits(bits as u32)
}

/// The two values from smaller to larger, with `-0.0` below `+0.0`. Both are NaN if either was.
fn sorted(a: f32, b: f32) -> [f32; 2] {
    if a.is_nan() || b.is_nan() {
        return [f32::NAN; 2];
    }
    let mut pair = [a, b];
    pair.sort_by(f32::total_cmp);
    pair
}

fn check_unary_operations<S: Simd>(simd: S, a: [f32; LANES]) {
    let x = simd.load(&a);
    assert_lanes("sqrt", x.sqrt(), |i| a[i].sqrt());
    assert_lanes("floor", x.floor(), |i| a[i].floor());
    assert_lanes("ceil", x.ceil(), |i| a[i].ceil());
    assert_lanes("round", x.round_ties_even(), |i| a[i].round_ties_even());
    assert_lanes("neg abs", -x.abs(), |i| -a[i].abs());
    assert_lanes("shl", x.bits_shl(3), |i| from_int(to_int(a[i]) << 3));
    assert_lanes("sar", x.bits_sar(23).bits_to_float(), |i| (to_int(a[i]) >> 23) as f32);
}

fn check_binary_operations<S: Simd>(simd: S, a: [f32; LANES], b: [f32; LANES]) {
    let x = simd.load(&a);
    let y = simd.load(&b);
    assert_lanes("arithmetic", (x + y) * x - x / y, |i| (a[i] + b[i]) * a[i] - a[i] / b[i]);
    assert_lanes("mul_add", x.mul_add(y, x), |i| a[i].mul_add(b[i], a[i]));
    assert_lanes("at_least", x.at_least(y), |i| if b[i] > a[i] { b[i] } else { a[i] });
    assert_lanes("at_most", x.at_most(y), |i| if b[i] < a[i] { b[i] } else { a[i] });
    assert_lanes("bits_add", x.bits_add(y), |i| from_int(to_int(a[i]).wrapping_add(to_int(b[i]))));
    assert_lanes("bits_sub", x.bits_sub(y), |i| from_int(to_int(a[i]).wrapping_sub(to_int(b[i]))));
    assert_lanes("minimum", x.minimum(y), |i| sorted(a[i], b[i])[0]);
    assert_lanes("maximum", x.maximum(y), |i| sorted(a[i], b[i])[1]);

    let selected = S::F32::select(x.less(y), x, y);
    assert_lanes("select", selected, |i| if a[i] < b[i] { a[i] } else { b[i] });

    let less_bits: u16 = (0..LANES).filter(|&i| a[i] < b[i]).map(|i| 1 << i).sum();
    assert_eq!((x.less_or_equal(y) & !x.equal(y)).bits(), less_bits);
}

/// Checks the lanewise operations on every value, and on every pair of values.
struct Lanewise;

impl Kernel for Lanewise {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        // Kernels clamp data, never constants. For aarch64, LLVM turns a comparison and a choice
        // with a constant zero into `fminnm`, which picks the other zero.
        let values = black_box(VALUES);
        check_unary_operations(simd, values);

        let mut rotated = black_box(VALUES);
        for _ in 0..LANES {
            rotated.rotate_left(1);
            check_binary_operations(simd, values, rotated);
        }
    }
}

/// Checks partial loads, partial stores and the transpose.
struct Movement<T> {
    /// The value of memory that a store should leave alone.
    untouched: T,
}

impl<T: Real> Kernel for Movement<T> {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        let ramp: Vec<T> = (1..=T::LANES * T::LANES).map(|i| T::from(i as f32)).collect();

        for count in 0..=T::LANES {
            // An allocation of its own lets a memory checker see a read past the end.
            let prefix = ramp[..count].to_vec();
            let mut lanes = vec![self.untouched; T::LANES];

            T::load(simd, &ramp).store_partial(&mut lanes[..count]);
            assert_eq!(lanes[..count], prefix);
            assert!(lanes[count..].iter().all(|&lane| lane == self.untouched));

            T::load_partial(simd, &prefix).store(&mut lanes);
            assert_eq!(lanes[..count], prefix);
            assert!(lanes[count..].iter().all(|&lane| lane == T::default()));
        }

        let mut square: Vec<_> = ramp.chunks(T::LANES).map(|row| T::load(simd, row)).collect();
        Vector::transpose(&mut square);
        for (column, vector) in square.into_iter().enumerate() {
            let mut lanes = vec![self.untouched; T::LANES];
            vector.store(&mut lanes);
            assert!(lanes.iter().eq(ramp.iter().skip(column).step_by(T::LANES)));
        }
    }
}

#[test]
fn lanewise_operations_match_scalars() {
    for isa in Isa::available() {
        isa.run(Lanewise);
    }
}

#[test]
fn partial_moves_and_transposes_are_exact() {
    for isa in Isa::available() {
        isa.run(Movement { untouched: -1.0f32 });
        isa.run(Movement { untouched: -1.0f64 });
    }
}

#[test]
fn names_parse_back() {
    for isa in Isa::available() {
        assert_eq!(isa.name().parse(), Ok(isa));
    }
    let absent = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
    assert!(absent.parse::<Isa>().unwrap_err().to_string().contains("cannot run"));
    assert!("sse".parse::<Isa>().unwrap_err().to_string().contains("portable"));
}
