use std::array;

use bandwise_band::{Pad, PadMode};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};
use proptest::prelude::*;

use crate::common::{Owned, label, memory, part, seeded};

const MODES: [PadMode; 4] = [PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap];
const FILL: u32 = u32::MAX;

/// The input behind output `index`, found by stepping back inside the cropped axis.
fn source(
    len: usize,
    (before, after): (isize, isize),
    mode: PadMode,
    index: usize,
) -> Option<usize> {
    let (first, last) = ((-before).max(0), len as isize - 1 + after.min(0));
    let mut at = index as isize - before;
    while at < first || at > last {
        let (edge, inward) = if at < first { (first, 1) } else { (last, -1) };
        at = match mode {
            PadMode::Constant => return None,
            PadMode::Reflect if first < last => 2 * edge - at,
            PadMode::Wrap => at + inward * (last + 1 - first),
            _ => edge,
        };
    }
    Some(at as usize)
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_region_matches_the_definition(
        shape in [1..3_usize, 1..5_usize, 3..6_usize, 3..8_usize],
        amounts in [(0..2_isize, 0..1_isize), (0..2, 0..3), (-1..9, -1..9), (-1..9, -1..9)],
        mode in prop::sample::select(MODES.to_vec()),
        memories in [memory(), memory()],
        parts in [part(), part(), part(), part()],
    ) {
        let pad = Pad::new(&shape, &amounts, mode)?;
        let region: [_; 4] = array::from_fn(|axis| parts[axis].of(pad.output_shape()[axis]));
        let needed: [_; 4] = array::from_fn(|axis| pad.input_range(axis, region[axis].clone()));
        let source = |axis: usize, index| source(shape[axis], amounts[axis], mode, index);
        for axis in 0..4 {
            let read = || region[axis].clone().filter_map(|index| source(axis, index));
            let hull = read().min().zip(read().max()).map_or(0..0, |(first, last)| first..last + 1);
            prop_assert_eq!(&needed[axis], &hull);
        }

        let (from, to) = (needed.clone().map(|r| r.start), region.clone().map(|r| r.start));
        let value = |at: [usize; 4]| label(array::from_fn(|axis| at[axis] + from[axis]));
        let input = Owned::new(needed.map(|range| range.len()), memories[0], value);
        let mut output = Owned::new(region.map(|range| range.len()), memories[1], |_| 0);
        pad.compute(Isa::best(), input.view(), &from, output.view_mut(), &to, FILL)?;
        output.assert_holds(|at| {
            let index: Option<Vec<_>> = (0..4).map(|axis| source(axis, at[axis] + to[axis])).collect();
            index.map_or(FILL, |index| label(index.try_into().unwrap()))
        });
    }
}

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
