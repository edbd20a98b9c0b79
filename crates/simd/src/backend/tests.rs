//! Every vector operation of every instruction set, against its scalar definition.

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

fn assert_lanes(name: &str, got: impl F32x16, want: impl Fn(usize) -> f32) {
    for (lane, got) in got.to_array().into_iter().enumerate() {
        let want = want(lane);
        assert!(
            got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(),
            "{name}: {got} is not {want}"
        );
    }
}

struct Lanewise;

impl Kernel for Lanewise {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        // Kernels clamp data, never constants. For aarch64, LLVM turns a comparison and a choice
        // with a constant zero into `fminnm`, which picks the other zero.
        let (a, mut b) = std::hint::black_box((VALUES, VALUES));
        let x = simd.load(&a);
        let int = |value: f32| value.to_bits() as i32;
        let float = |bits: i32| f32::from_bits(bits as u32);
        assert_lanes("sqrt", x.sqrt(), |i| a[i].sqrt());
        assert_lanes("floor", x.floor(), |i| a[i].floor());
        assert_lanes("ceil", x.ceil(), |i| a[i].ceil());
        assert_lanes("round", x.round_ties_even(), |i| a[i].round_ties_even());
        assert_lanes("neg abs", -x.abs(), |i| -a[i].abs());
        assert_lanes("shl", x.bits_shl(3), |i| float(int(a[i]) << 3));
        assert_lanes("sar", x.bits_sar(23).bits_to_float(), |i| (int(a[i]) >> 23) as f32);
        for _ in 0..LANES {
            b.rotate_left(1);
            let y = simd.load(&b);
            assert_lanes("arithmetic", (x + y) * x - x / y, |i| (a[i] + b[i]) * a[i] - a[i] / b[i]);
            assert_lanes("mul_add", x.mul_add(y, x), |i| a[i].mul_add(b[i], a[i]));
            assert_lanes("at_least", x.at_least(y), |i| if b[i] > a[i] { b[i] } else { a[i] });
            assert_lanes("at_most", x.at_most(y), |i| if b[i] < a[i] { b[i] } else { a[i] });
            assert_lanes("bits_add", x.bits_add(y), |i| float(int(a[i]).wrapping_add(int(b[i]))));
            assert_lanes("bits_sub", x.bits_sub(y), |i| float(int(a[i]).wrapping_sub(int(b[i]))));
            let ordered = |i: usize, pick: usize| {
                let mut pair = [a[i], b[i]];
                pair.sort_by(f32::total_cmp);
                if a[i].is_nan() || b[i].is_nan() { f32::NAN } else { pair[pick] }
            };
            assert_lanes("minimum", x.minimum(y), |i| ordered(i, 0));
            assert_lanes("maximum", x.maximum(y), |i| ordered(i, 1));
            assert_lanes("select", S::F32::select(x.less(y), x, y), |i| {
                if a[i] < b[i] { a[i] } else { b[i] }
            });
            let want: u16 = (0..LANES).map(|i| u16::from(a[i] < b[i]) << i).sum();
            assert_eq!((x.less_or_equal(y) & !x.equal(y)).bits(), want);
        }
    }
}

struct Movement<T>(T);

impl<T: Real> Kernel for Movement<T> {
    type Output = ();

    fn run<S: Simd>(self, simd: S) {
        let ramp: Vec<T> = (1..=T::LANES * T::LANES).map(|i| T::from(i as f32)).collect();
        for count in 0..=T::LANES {
            let exact = ramp[..count].to_vec();
            let mut lanes = vec![self.0; T::LANES];
            T::load(simd, &ramp).store_partial(&mut lanes[..count]);
            assert!(lanes[..count] == exact && lanes[count..].iter().all(|&lane| lane == self.0));
            T::load_partial(simd, &exact).store(&mut lanes);
            assert!(
                lanes[..count] == exact && lanes[count..].iter().all(|&lane| lane == T::default())
            );
        }
        let mut square: Vec<_> = ramp.chunks(T::LANES).map(|row| T::load(simd, row)).collect();
        Vector::transpose(&mut square);
        for (column, vector) in square.into_iter().enumerate() {
            let mut lanes = vec![self.0; T::LANES];
            vector.store(&mut lanes);
            assert!(lanes.iter().eq(ramp.iter().skip(column).step_by(T::LANES)));
        }
    }
}

#[test]
fn lanewise_operations_match_scalars() {
    Isa::available().for_each(|isa| isa.run(Lanewise));
}

#[test]
fn partial_moves_and_transposes_are_exact() {
    for isa in Isa::available() {
        isa.run(Movement(-1.0f32));
        isa.run(Movement(-1.0f64));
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
