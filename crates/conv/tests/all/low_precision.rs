//! Convolutions of int8 against a plain loop, a region at a time.

use bandwise_conv::Geometry;
use bandwise_conv::low_precision::{LowPrecisionConvolution, LowPrecisionFilter, Piece, Request};
use bandwise_matmul::low_precision::{Finish, Output};
use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{Layout, View, ViewMut};
use proptest::prelude::*;

use crate::case::{Case, Epilogue, indices};
use crate::regions::{Arrangement, Order};
use crate::strategies::{arrangements, cases, config};

/// Seeded numbers of 24 bits.
fn noise(len: usize) -> impl Iterator<Item = u32> {
    (0..len).map(move |index| {
        let mixed = ((index + len) as u32).wrapping_mul(0x9e37_79b9).rotate_left(11);
        mixed.wrapping_mul(0x85eb_ca6b) >> 8
    })
}

/// The layout of a batch of one image.
fn layout([channels, rows, columns]: [usize; 3], order: Order) -> Layout {
    let shape = [1, channels, rows, columns];
    match order {
        Order::ChannelsFirst => Layout::row_major(&shape).unwrap(),
        Order::ChannelsLast => Layout::channels_last(&shape).unwrap(),
    }
}

fn input_len(case: &Case) -> usize {
    case.inputs * case.size[0] * case.size[1]
}

fn weights_len(case: &Case) -> usize {
    case.weights_shape().iter().product()
}

/// Along an axis, each input that an output reads and the tap that reads it, by rising input.
fn inputs_and_taps(case: &Case, axis: usize, output: usize) -> Vec<(usize, usize)> {
    let mut pairs = Vec::new();
    for tap in 0..case.kernel[axis] {
        if let Some(input) = case.source(axis, output, tap) {
            pairs.push((input, tap));
        }
    }
    pairs.sort_unstable();
    pairs
}

/// The input and the weight of each product in an output's sum, in the order of the sum.
fn terms<Input: Element, Weight: Element>(
    case: &Case,
    input: &View<'_, Input>,
    weights: &View<'_, Weight>,
    [output, row, column]: [usize; 3],
) -> Vec<(Input, Weight)> {
    let group_inputs = case.inputs / case.geometry.groups;
    let group_outputs = case.outputs / case.geometry.groups;
    let first_channel = output / group_outputs * group_inputs;

    let mut terms = Vec::new();
    for (y, tap_row) in inputs_and_taps(case, 0, row) {
        for (x, tap_column) in inputs_and_taps(case, 1, column) {
            for group_input in 0..group_inputs {
                let channel = first_channel + group_input;
                let weight = if case.geometry.transposed {
                    weights[[channel, output % group_outputs, tap_row, tap_column]]
                } else {
                    weights[[output, group_input, tap_row, tap_column]]
                };
                terms.push((input[[0, channel, y, x]], weight));
            }
        }
    }
    terms
}

/// The values of a case's operands, and what becomes of its sums.
struct Operands<'a, Input, Weight> {
    input: &'a [Input],
    input_zero_point: i32,
    weights: &'a [Weight],
    weight_zero_points: &'a [i32],
    output: Output<'a>,
}

/// Computes the output from two pieces of the input, with every instruction set. Each element must
/// be what `expected` makes of its channel and its [`terms`].
fn check<Input: Element, Weight: Element, Out: Element>(
    case: &Case,
    arrangement: Arrangement,
    operands: Operands<'_, Input, Weight>,
    expected: impl Fn(usize, Vec<(Input, Weight)>) -> Out,
) {
    let (Some(height), Some(width)) = (case.output_len(0, 0), case.output_len(1, 0)) else {
        return;
    };
    let input_layout = layout([case.inputs, case.size[0], case.size[1]], arrangement.orders.input);
    let input = View::from_layout(operands.input, input_layout).unwrap();
    let weights = View::from_slice(operands.weights, &case.weights_shape()).unwrap();
    let want: Vec<Out> = indices(&[0..case.outputs, 0..height, 0..width])
        .map(|index| expected(index[0], terms(case, &input, &weights, index)))
        .collect();

    let cut = arrangement.input_cut % case.inputs;
    let pieces = [0..cut, cut..case.inputs].map(|channels| Piece {
        view: input.clone().narrow(1, channels).unwrap().into(),
        origin: [0; 2],
    });
    let request_at = |origin: [usize; 3]| Request {
        input: &pieces,
        zero_point: operands.input_zero_point,
        origin,
        finish: Finish { scale: None, bias: None, output: operands.output },
        residual: None,
        residual_after: None,
    };

    for isa in Isa::variants() {
        let zero_points = operands.weight_zero_points;
        let filter =
            LowPrecisionFilter::new(isa, weights.clone().into(), case.geometry, zero_points)
                .unwrap();
        let layer =
            LowPrecisionConvolution::new(filter.into(), case.size, case.padding, [0; 2]).unwrap();
        let mut result = vec![Out::default(); want.len()];
        let out_layout = layout([case.outputs, height, width], arrangement.orders.output);
        let mut out = ViewMut::from_layout(&mut result, out_layout).unwrap();
        compute_in_regions(&layer, arrangement.cuts, request_at, out.reborrow());
        assert!(out.view().to_vec() == want, "{isa}");
    }
}

/// Computes the eight regions between the cuts. Some of them may be empty.
fn compute_in_regions<'a, Out: Element>(
    layer: &LowPrecisionConvolution,
    cuts: [usize; 3],
    request_at: impl Fn([usize; 3]) -> Request<'a>,
    mut whole: ViewMut<'_, Out>,
) {
    let steps = [layer.filter().channel_step(), 1, 1];
    for halves in indices(&[0..2, 0..2, 0..2]) {
        let mut out = whole.reborrow();
        let mut origin = [0; 3];
        for axis in 0..3 {
            let len = out.shape()[axis + 1];
            let cut = cuts[axis] % len / steps[axis] * steps[axis];
            let range = if halves[axis] == 0 { 0..cut } else { cut..len };
            origin[axis] = range.start;
            out = out.narrow(axis + 1, range).unwrap();
        }
        let mut scratch = vec![0xff; layer.scratch_len([out.shape()[2], out.shape()[3]])];
        layer.compute(&request_at(origin), out.into(), &mut scratch).unwrap();
    }
}

/// Checks unsigned inputs by signed weights, whose zero points are 0.
fn check_u8_by_i8(case: &Case, arrangement: Arrangement) {
    let input: Vec<u8> = noise(input_len(case)).map(|bits| bits as u8).collect();
    let weights: Vec<i8> = noise(weights_len(case)).map(|bits| bits as i8).collect();
    let operands = Operands {
        input: &input,
        input_zero_point: 9,
        weights: &weights,
        weight_zero_points: &vec![0; case.outputs],
        output: Output::Sums,
    };
    check(case, arrangement, operands, |_, terms| {
        let product = |(input, weight): (u8, i8)| (i32::from(input) - 9) * i32::from(weight);
        terms.into_iter().map(product).sum::<i32>()
    });
}

/// Checks signed inputs by unsigned weights, which have a zero point for each channel.
fn check_i8_by_u8(case: &Case, arrangement: Arrangement) {
    let input: Vec<i8> = noise(input_len(case)).map(|bits| bits as i8).collect();
    let weights: Vec<u8> = noise(weights_len(case)).map(|bits| bits as u8).collect();
    let zero_points: Vec<i32> = noise(case.outputs).map(|bits| i32::from(bits as u8)).collect();
    let operands = Operands {
        input: &input,
        input_zero_point: -70,
        weights: &weights,
        weight_zero_points: &zero_points,
        output: Output::Sums,
    };
    check(case, arrangement, operands, |channel, terms| {
        let product = |(input, weight): (i8, u8)| {
            (i32::from(input) + 70) * (i32::from(weight) - zero_points[channel])
        };
        terms.into_iter().map(product).sum::<i32>()
    });
}

proptest! {
    #![proptest_config(config(250))]

    #[test]
    fn int8_gives_the_exact_sums(case in cases(), arrangement in arrangements()) {
        // No epilogue is applied here, so the case's serves as a coin to toss.
        if matches!(case.epilogue, Epilogue::None | Epilogue::BiasRelu) {
            check_u8_by_i8(&case, arrangement);
        } else {
            check_i8_by_u8(&case, arrangement);
        }
    }
}

#[test]
fn weights_of_floats_are_refused() {
    let weights = View::from_slice(&[1.0f32; 2], &[1, 2, 1, 1]).unwrap();
    let filter = LowPrecisionFilter::new(Isa::best(), weights.into(), Geometry::new(), &[]);
    assert!(filter.unwrap_err().to_string().contains("must be u8 or i8, not f32"));
}

#[test]
fn large_layers_are_taken_in_several_rectangles() {
    for ([inputs, outputs], size, kernel, geometry) in [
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
        let padding = [[2, 1]; 2];
        let case =
            Case { kernel, geometry, padding, ..Case::three_by_three(inputs, outputs, size) };
        check_u8_by_i8(&case, Arrangement::WHOLE);
        check_i8_by_u8(&case, Arrangement::WHOLE);
    }
}

/// Checks unsigned inputs, which lie channels last, by signed weights with one zero point.
fn check_values(case: &Case, arrangement: Arrangement, input: &[u8], weights: &[i8], zero: i32) {
    const INPUT_ZERO_POINT: i32 = 3;
    let operands = Operands {
        input,
        input_zero_point: INPUT_ZERO_POINT,
        weights,
        weight_zero_points: &vec![zero; case.outputs],
        output: Output::Sums,
    };
    check(case, arrangement, operands, |_, terms| {
        let product = |(input, weight): (u8, i8)| {
            (i32::from(input) - INPUT_ZERO_POINT) * (i32::from(weight) - zero)
        };
        terms.into_iter().map(product).sum::<i32>()
    });
}

/// Panics unless Winograd's method computes this layer on AVX2, if the CPU has that.
fn assert_takes_winograd(case: &Case, weights: &[i8], zero: i32) {
    let Ok(isa) = "avx2-base".parse::<Isa>() else { return };
    let view = View::from_slice(weights, &case.weights_shape()).unwrap();
    let zero_points = vec![zero; case.outputs];
    let filter = LowPrecisionFilter::new(isa, view.into(), case.geometry, &zero_points).unwrap();
    let layer = LowPrecisionConvolution::new(filter.into(), case.size, case.padding, [0; 2]);
    assert_eq!(layer.unwrap().tile(), 4);
}

#[test]
fn integer_winograd_is_exact_for_partial_tiles_registers_and_chunks() {
    for ([inputs, outputs], size, padding) in [
        ([16, 16], [21, 70], [[1, 1], [1, 1]]),
        ([36, 49], [38, 13], [[0, 3], [2, 0]]),
        ([140, 33], [15, 18], [[1, 1], [0, 0]]),
        ([260, 32], [7, 7], [[1, 1], [1, 1]]),
    ] {
        let case = Case { padding, ..Case::three_by_three(inputs, outputs, size) };
        assert_takes_winograd(&case, &vec![1; weights_len(&case)], 0);
        check_u8_by_i8(&case, Arrangement::WHOLE);
        check_i8_by_u8(&case, Arrangement { cuts: [16, 5, 3], ..Arrangement::IN_PIECES });
    }
}

#[test]
fn integer_winograd_is_exact_for_the_largest_sums() {
    let case = Case::three_by_three(128, 32, [8, 12]);
    let input = vec![u8::MAX; input_len(&case)];
    // A distance of 114 from the zero point is the most that 128 channels can sum together, and
    // one of 228 the most for 64.
    let at_bounds = [(114, 0), (-114, 0), (115, 0), (-115, 0), (100, -128), (101, -128)];
    let extremes = [(127, 0), (-128, 0), (127, -128), (-128, 127)];
    for (weight, zero) in at_bounds.into_iter().chain(extremes) {
        let weights = vec![weight; weights_len(&case)];
        assert_takes_winograd(&case, &weights, zero);
        check_values(&case, Arrangement::WHOLE, &input, &weights, zero);
    }
}

#[test]
fn integer_winograd_is_exact_for_the_largest_transformed_operands() {
    // The signs of each row of the transforms, with +1 where a row has a zero.
    const INPUT_SIGNS: [[i8; 6]; 6] = [
        [1, 1, -1, 1, 1, 1],
        [1, -1, -1, 1, 1, 1],
        [1, 1, -1, -1, 1, 1],
        [1, -1, -1, 1, 1, 1],
        [1, 1, -1, -1, 1, 1],
        [1, 1, 1, -1, 1, 1],
    ];
    const WEIGHT_SIGNS: [[i8; 3]; 2] = [[1, 1, 1], [1, -1, 1]];

    // Each channel takes one position of a tile to its highest or its lowest value.
    let case = Case { padding: [[0; 2]; 2], ..Case::three_by_three(72, 32, [18, 18]) };
    let mut input = Vec::new();
    for [row, column, channel] in indices(&[0..18, 0..18, 0..case.inputs]) {
        let sign = INPUT_SIGNS[channel % 6][row % 6] * INPUT_SIGNS[channel / 6 % 6][column % 6];
        input.push(if (sign > 0) == (channel < 36) { u8::MAX } else { 0 });
    }
    let mut weights = Vec::new();
    for [output, _, tap] in indices(&[0..case.outputs, 0..case.inputs, 0..9]) {
        let sign = WEIGHT_SIGNS[output % 2][tap / 3] * WEIGHT_SIGNS[output / 2 % 2][tap % 3];
        weights.push(if (sign > 0) == (output < 16) { i8::MAX } else { i8::MIN });
    }
    for zero in [0, -128, 127] {
        assert_takes_winograd(&case, &weights, zero);
        check_values(&case, Arrangement::WHOLE, &input, &weights, zero);
    }
}

#[test]
fn depthwise_sums_are_exact_at_the_extremes() {
    // An odd and an even number of taps, and more channels than are staged together.
    for kernel in [[3, 3], [5, 5], [2, 3], [1, 1]] {
        let geometry = Geometry::new().groups(200);
        let case = Case { kernel, geometry, ..Case::three_by_three(200, 200, [6, 7]) };
        let input = vec![u8::MAX; input_len(&case)];
        for (weight, zero) in [(i8::MAX, 0), (i8::MIN, 0), (i8::MIN, 127)] {
            let weights = vec![weight; weights_len(&case)];
            check_values(&case, Arrangement::WHOLE, &input, &weights, zero);
        }
        check_i8_by_u8(&case, Arrangement::IN_PIECES);
    }
}

#[test]
fn outliers_among_small_weights_are_exact_in_every_run() {
    for (inputs, size, kernel, geometry) in [
        (200, [9, 13], [1, 1], Geometry::new()),
        (42, [19, 21], [3, 3], Geometry::new().stride([2, 2])),
        (30, [8, 9], [3, 3], Geometry::new().dilation([2, 2])),
        (42, [1, 2], [3, 3], Geometry::new().stride([2, 2])),
    ] {
        let case = Case { kernel, geometry, ..Case::three_by_three(inputs, 70, size) };
        let weight = |bits: u32| match bits % 97 {
            0 => i8::MIN,
            1 => i8::MAX,
            _ => bits as i8 / 8,
        };
        let weights: Vec<i8> = noise(weights_len(&case)).map(weight).collect();
        let varied: Vec<u8> = noise(input_len(&case)).map(|bits| bits as u8).collect();
        check_values(&case, Arrangement::WHOLE, &vec![u8::MAX; varied.len()], &weights, 0);
        check_values(&case, Arrangement::IN_PIECES, &varied, &weights, -5);
    }
}
