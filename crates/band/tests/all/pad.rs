//! Padding, checked against its definition and against values from NumPy.

use std::array;
use std::ops::Range;

use bandwise_band::{Pad, PadMode};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};
use proptest::prelude::*;

use crate::common::{Owned, label, memory, part, seeded};

const MODES: [PadMode; 4] = [PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap];
const FILL: u32 = u32::MAX;

/// The input behind an output, found by stepping back until it is inside the cropped axis. It is
/// `None` for constant padding.
fn source_index(
    len: usize,
    (before, after): (isize, isize),
    mode: PadMode,
    output: usize,
) -> Option<usize> {
    let first = (-before).max(0);
    let last = len as isize - 1 + after.min(0);
    let kept_len = last + 1 - first;

    let mut index = output as isize - before;
    while index < first || index > last {
        let edge = if index < first { first } else { last };
        index = match mode {
            PadMode::Constant => return None,
            PadMode::Reflect if first < last => 2 * edge - index,
            PadMode::Wrap if index < first => index + kept_len,
            PadMode::Wrap => index - kept_len,
            _ => edge,
        };
    }
    Some(index as usize)
}

/// The smallest range that holds all these indices.
fn enclosing_range(indices: &[usize]) -> Range<usize> {
    match (indices.iter().min(), indices.iter().max()) {
        (Some(&first), Some(&last)) => first..last + 1,
        _ => 0..0,
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_region_matches_the_definition(
        shape in [1..3_usize, 1..5_usize, 3..6_usize, 3..8_usize],
        amounts in [(0..2_isize, 0..1_isize), (0..2, 0..3), (-1..9, -1..9), (-1..9, -1..9)],
        mode in prop::sample::select(MODES.to_vec()),
        [input_memory, output_memory] in [memory(), memory()],
        parts in [part(), part(), part(), part()],
    ) {
        let pad = Pad::new(&shape, &amounts, mode)?;
        let source = |axis: usize, output| source_index(shape[axis], amounts[axis], mode, output);

        let region: [_; 4] = array::from_fn(|axis| parts[axis].range_in(pad.output_shape()[axis]));
        let needed: [_; 4] = array::from_fn(|axis| pad.input_range(axis, region[axis].clone()));
        for axis in 0..4 {
            let outputs = region[axis].clone();
            let read: Vec<_> = outputs.filter_map(|output| source(axis, output)).collect();
            prop_assert_eq!(&needed[axis], &enclosing_range(&read));
        }

        let input_origin = needed.clone().map(|range| range.start);
        let output_origin = region.clone().map(|range| range.start);
        let input = Owned::new(needed.map(|range| range.len()), input_memory, |index| {
            label(array::from_fn(|axis| input_origin[axis] + index[axis]))
        });
        let mut output = Owned::zeros(region.map(|range| range.len()), output_memory);
        let isa = Isa::best();
        pad.compute(isa, input.view(), &input_origin, output.view_mut(), &output_origin, FILL)?;

        output.assert_holds(|index| {
            match array::from_fn(|axis| source(axis, output_origin[axis] + index[axis])) {
                [Some(image), Some(channel), Some(row), Some(column)] => {
                    label([image, channel, row, column])
                }
                _ => FILL,
            }
        });
    }
}

/// Pads a vector. The constant is 9.
fn padded(values: &[i32], amounts: (isize, isize), mode: PadMode) -> Vec<i32> {
    let pad = Pad::new(&[values.len()], &[amounts], mode).unwrap();
    let mut result = vec![0; pad.output_shape()[0]];
    let output = ViewMut::from_slice(&mut result, &pad.output_shape()).unwrap();
    pad.compute(Isa::best(), View::from(values), &[0], output, &[0], 9).unwrap();
    result
}

#[test]
fn long_padding_repeats_as_in_numpy() {
    assert_eq!(padded(&[1, 2, 3], (5, 4), PadMode::Reflect), [2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3]);
    assert_eq!(padded(&[1, 2, 3], (4, 4), PadMode::Wrap), [3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1]);
}

#[test]
fn constant_padding_needs_no_input() {
    assert_eq!(padded(&[], (1, 1), PadMode::Constant), [9, 9]);
    assert_eq!(padded(&[1, 2], (-3, 3), PadMode::Constant), [9, 9]);
    assert_eq!(padded(&[1, 2], (4, -5), PadMode::Constant), [9]);
}

#[test]
fn bad_padding_is_refused() {
    let error = Pad::new(&[0], &[(1, 0)], PadMode::Edge).unwrap_err();
    assert_eq!(
        error.to_string(),
        "pad: shape [0] by [(1, 0)]: Edge padding has no element to copy"
    );
    assert!(Pad::new(&[2, 2], &[(1, 1)], PadMode::Constant).is_err());
    assert!(Pad::new(&[2], &[(-2, -1)], PadMode::Constant).is_err());
    assert!(Pad::new(&[2], &[(isize::MIN, isize::MIN)], PadMode::Constant).is_err());
    assert!(Pad::new(&[2], &[(isize::MAX, 1)], PadMode::Wrap).is_err());

    let pad = Pad::new(&[3], &[(1, 1)], PadMode::Wrap).unwrap();
    let mut data = [0; 2];
    let output = ViewMut::from_slice(&mut data, &[2]).unwrap();
    let error =
        pad.compute(Isa::best(), View::from(&[1, 2][..]), &[0], output, &[0], 0).unwrap_err();
    assert_eq!(
        error.to_string(),
        "pad: the input view holds 0..2 of axis 0, but the output needs 0..3"
    );
}
