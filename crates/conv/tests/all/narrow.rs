//! Convolutions of bytes and of `bf16` against a plain loop, a region at a time.

use bandwise_conv::Geometry;
use bandwise_conv::narrow::{NarrowConvolution, NarrowFilter, Piece, Request};
use bandwise_matmul::raw::narrow::{Finish, Output};
use bandwise_simd::Isa;
use bandwise_storage::{Element, bf16};
use bandwise_view::{Layout, View, ViewMut};
use proptest::prelude::*;

use crate::case::{Case, Way};
use crate::{cases, config, ways};

fn noise(len: usize) -> impl Iterator<Item = u32> {
    (0..len).map(move |at| {
        ((at + len) as u32).wrapping_mul(0x9e37_79b9).rotate_left(11).wrapping_mul(0x85eb_ca6b) >> 8
    })
}

fn layout(shape: [usize; 3], channels_last: bool) -> Layout {
    let shape = [1, shape[0], shape[1], shape[2]];
    if channels_last { Layout::channels_last(&shape) } else { Layout::row_major(&shape) }.unwrap()
}

fn weights_shape(Case { channels: [inputs, outputs], kernel, geometry, .. }: &Case) -> [usize; 4] {
    let [whole, grouped] = if geometry.transposed { [inputs, outputs] } else { [outputs, inputs] };
    [*whole, grouped / geometry.groups, kernel[0], kernel[1]]
}

/// For an output, the index of each input and weight that it multiplies, in the order of the sum.
fn terms(case: &Case, [output, row, column]: [usize; 3]) -> Vec<([usize; 4], [usize; 4])> {
    let Geometry { stride, dilation, groups, transposed, .. } = case.geometry;
    let [inputs, outputs] = case.channels.map(|all| all / groups);
    let taps = |axis: usize, at: usize| {
        let source = |tap: usize| match transposed {
            true => (at + case.padding[axis][0])
                .checked_sub(tap * dilation[axis])
                .filter(|it| it % stride[axis] == 0)
                .map(|it| it / stride[axis]),
            false => (at * stride[axis] + tap * dilation[axis]).checked_sub(case.padding[axis][0]),
        };
        let mut taps = Vec::from_iter(
            (0..case.kernel[axis])
                .filter_map(|tap| Some((source(tap).filter(|&it| it < case.size[axis])?, tap))),
        );
        taps.sort_unstable();
        taps
    };
    let mut terms = Vec::new();
    for (y, i) in taps(0, row) {
        for (x, j) in taps(1, column) {
            for (own, channel) in (output / outputs * inputs..).take(inputs).enumerate() {
                let weight = if transposed {
                    [channel, output % outputs, i, j]
                } else {
                    [output, own, i, j]
                };
                terms.push(([0, channel, y, x], weight));
            }
        }
    }
    terms
}

/// Computes the output in up to eight regions from two pieces, and checks each element.
fn check<A: Element, W: Element, O: Element>(
    (case, way): (&Case, Way),
    (input, zero): (&[A], i32),
    (weights, zeros): (&[W], &[i32]),
    output: Output,
    expected: impl Fn(usize, Vec<(A, W)>) -> O,
) {
    let input = View::from_layout(
        input,
        layout([case.channels[0], case.size[0], case.size[1]], way.channels_last[0]),
    )
    .unwrap();
    let (weights, cut) = (
        View::from_slice(weights, &weights_shape(case)).unwrap(),
        way.input_cut % case.channels[0],
    );
    let pieces = [0..cut, cut..case.channels[0]]
        .map(|channels| -> Piece { (input.clone().narrow(1, channels).unwrap().into(), [0; 2]) });
    let mut wanted = Vec::new();
    for isa in Isa::variants() {
        let filter = NarrowFilter::new(isa, weights.clone().into(), case.geometry, zeros).unwrap();
        let step = filter.channel_step();
        let Ok(layer) = NarrowConvolution::new(filter.into(), case.size, case.padding, [0; 2])
        else {
            return;
        };
        let side = |axis: usize| {
            let (stride, extent) = (
                case.geometry.stride[axis],
                (case.kernel[axis] - 1) * case.geometry.dilation[axis] + 1,
            );
            let (size, padding) = (case.size[axis], case.padding[axis][0] + case.padding[axis][1]);
            if case.geometry.transposed {
                (size - 1) * stride + extent - padding
            } else {
                (size + padding - extent) / stride + 1
            }
        };
        let shape = [case.channels[1], side(0), side(1)];
        let mut result = vec![O::default(); shape.iter().product()];
        let mut whole =
            ViewMut::from_layout(&mut result, layout(shape, way.channels_last[1])).unwrap();
        for corner in 0..8 {
            let (mut out, mut origin) = (whole.reborrow(), [0; 3]);
            for axis in 0..3 {
                let unit = if axis == 0 { step } else { 1 };
                let cut = way.cuts[axis] % shape[axis] / unit * unit;
                let range = if corner >> axis & 1 == 0 { 0..cut } else { cut..shape[axis] };
                (origin[axis], out) = (range.start, out.narrow(axis + 1, range).unwrap());
            }
            let (finish, residuals) = (Finish { scale: None, bias: None, output }, [None, None]);
            let mut scratch = vec![0xff; layer.scratch_len([out.shape()[2], out.shape()[3]])];
            layer
                .compute(
                    &Request { input: &pieces, zero, origin, finish, residuals },
                    out.into(),
                    &mut scratch,
                )
                .unwrap();
        }
        if wanted.is_empty() {
            wanted.extend((0..whole.len()).map(|at| {
                let index = [at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]];
                expected(
                    index[0],
                    terms(case, index).into_iter().map(|(x, w)| (input[x], weights[w])).collect(),
                )
            }));
        }
        assert!(whole.view().to_vec() == wanted, "{isa}");
    }
}

fn lens(case: &Case) -> [usize; 2] {
    [case.channels[0] * case.size[0] * case.size[1], weights_shape(case).iter().product()]
}

fn check_bytes(case: &Case, way: Way) {
    let [input, weights] = lens(case).map(|len| Vec::from_iter(noise(len).map(|bits| bits as u8)));
    let signed = |bytes: &[u8]| Vec::from_iter(bytes.iter().map(|&byte| byte as i8));
    let zeros = Vec::from_iter(noise(case.channels[1]).map(|bits| i32::from(bits as u8)));
    if case.epilogue < 2 {
        let sum = |_, terms: Vec<(u8, i8)>| {
            terms.iter().map(|&(x, w)| (i32::from(x) - 9) * i32::from(w)).sum::<i32>()
        };
        check(
            (case, way),
            (&input, 9),
            (&signed(&weights), &vec![0; zeros.len()]),
            Output::Sums,
            sum,
        );
    } else {
        let sum = |at: usize, terms: Vec<(i8, u8)>| {
            terms
                .iter()
                .map(|&(x, w)| (i32::from(x) + 70) * (i32::from(w) - zeros[at]))
                .sum::<i32>()
        };
        check((case, way), (&signed(&input), -70), (&weights, &zeros), Output::Sums, sum);
    }
}

proptest! {
    #![proptest_config(config(250))]

    #[test]
    fn bytes_give_the_exact_sums(case in cases(), way in ways()) {
        check_bytes(&case, way);
    }

    #[test]
    fn bf16_adds_the_odd_channel_of_each_pair_first(case in cases(), way in ways()) {
        let case = Case { channels: [2 * case.channels[0], case.channels[1]], ..case };
        let [input, weights] = lens(&case).map(|len| Vec::from_iter(noise(len).map(|bits| bits as f32 / 8e6 - 1.0)));
        let rounded = |x: f32| bf16::from_f32(x).to_f32();
        check((&case, way), (&input, 0), (&weights, &[]), Output::Floats(None), |_, terms| {
            terms.chunks(2).flat_map(|pair| [pair[1], pair[0]]).fold(0.0, |sum, (x, w)| rounded(x).mul_add(rounded(w), sum))
        });
    }
}

#[test]
fn large_layers_are_taken_in_several_rectangles() {
    for (channels, size, kernel, geometry) in [
        ([512, 17], [9, 21], [3, 3], Geometry::new()),
        ([3, 20], [31, 230], [5, 5], Geometry::new().stride([2, 2])),
        ([150, 150], [19, 40], [3, 5], Geometry::new().groups(150)),
        ([100, 100], [21, 37], [3, 3], Geometry::new().groups(100)),
        ([70, 70], [40, 36], [3, 3], Geometry::new().groups(70).stride([2, 2])),
        ([20, 20], [9, 8], [3, 3], Geometry::new().groups(20).stride([3, 2]).dilation([2, 1])),
        ([33, 40], [40, 6], [3, 3], Geometry::new()),
        ([70, 20], [14, 28], [3, 3], Geometry::new().stride([2, 2])),
        ([24, 70], [30, 33], [3, 3], Geometry::new().dilation([12, 12])),
        ([6, 5], [21, 60], [4, 4], Geometry::new().stride([2, 2]).transposed(true)),
    ] {
        for epilogue in [0, 2] {
            check_bytes(
                &Case {
                    missing: None,
                    channels,
                    size,
                    kernel,
                    geometry,
                    padding: [[2, 1]; 2],
                    winograd: false,
                    epilogue,
                },
                Way::WHOLE,
            );
        }
    }
}
