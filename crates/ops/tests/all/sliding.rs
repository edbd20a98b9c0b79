//! Windows over any number of axes.

use bandwise_ops::sliding::{IndexOrder, SlidingWindows};
use bandwise_view::{Shape, Window};

use crate::arrays::{
    Dice, all_coordinates, check, dyn_view, dyn_view_mut, element_count, flat_index, refusal,
};

/// Random windows over one to three axes.
pub(crate) fn draw_windows(dice: &mut Dice) -> SlidingWindows {
    let mut sliding =
        SlidingWindows { windows: Vec::new(), input_size: Shape::new(), output_size: Shape::new() };
    let axes = 1 + dice.below(3);
    while sliding.windows.len() < axes {
        let len = 1 + dice.below(5);
        let window = Window::new(1 + dice.below(3))
            .stride(1 + dice.below(2))
            .dilation(1 + dice.below(2))
            .padding(dice.below(3), dice.below(2));
        if let Ok(output_len) = window.output_len(len) {
            sliding.windows.push(window);
            sliding.input_size.push(len);
            sliding.output_size.push(output_len);
        }
    }
    sliding
}

/// The position of each tap of the window at some output coordinates. It may lie outside the plane.
pub(crate) fn tap_positions(sliding: &SlidingWindows, output: &[usize]) -> Vec<Vec<isize>> {
    let sizes: Vec<usize> = sliding.windows.iter().map(|window| window.size).collect();
    let mut positions = Vec::new();
    for tap in all_coordinates(&sizes) {
        let along_axes = sliding.windows.iter().enumerate().map(|(axis, window)| {
            let padded = output[axis] * window.stride + tap[axis] * window.dilation;
            padded as isize - window.pad_before as isize
        });
        positions.push(along_axes.collect());
    }
    positions
}

/// The coordinates of a position, if it lies in a plane of `size`.
fn inside(position: &[isize], size: &[usize]) -> Option<Vec<usize>> {
    let on_axis = |(&index, &len)| usize::try_from(index).ok().filter(|&index| index < len);
    position.iter().zip(size).map(on_axis).collect()
}

fn index_in_order(coordinates: &[usize], size: &[usize], order: IndexOrder) -> usize {
    let reversed = |values: &[usize]| values.iter().rev().copied().collect::<Vec<_>>();
    match order {
        IndexOrder::RowMajor => flat_index(coordinates, size),
        IndexOrder::ColumnMajor => flat_index(&reversed(coordinates), &reversed(size)),
    }
}

const PLANES: usize = 3;

#[test]
fn argmax_equals_a_plain_loop() {
    check(60, |_, dice| {
        let sliding = draw_windows(dice);
        let size = &sliding.input_size[..];
        let plane_len = element_count(size);
        let input = dice.vec(PLANES * plane_len, |dice| dice.below(9) as i32 - 4);
        let order = dice.pick(&[IndexOrder::RowMajor, IndexOrder::ColumnMajor]);
        let first_plane = dice.below(PLANES);

        let mut want = Vec::new();
        for plane_start in (first_plane..PLANES).map(|plane| plane * plane_len) {
            for output in all_coordinates(&sliding.output_size) {
                let positions = tap_positions(&sliding, &output);
                let taps = positions.iter().filter_map(|position| inside(position, size));
                // Of equal keys, `min_by_key` takes the first.
                want.push(
                    match taps.min_by_key(|tap| -input[plane_start + flat_index(tap, size)]) {
                        Some(tap) => (plane_start + index_in_order(&tap, size, order)) as i64,
                        None => -1,
                    },
                );
            }
        }
        let mut got = vec![7; want.len()];
        let input = dyn_view(&input, &[&[PLANES], size].concat());
        sliding.argmax(&input, first_plane, order, &mut got).unwrap();
        assert_eq!(got, want, "{sliding:?}");
    });
}

#[test]
fn fold_equals_a_plain_loop() {
    check(60, |_, dice| {
        let sliding = draw_windows(dice);
        let size = &sliding.input_size[..];
        let plane_len = element_count(size);
        let taps = sliding.windows.iter().map(|window| window.size).product();
        let shape = [PLANES, taps, element_count(&sliding.output_size)];
        let columns = dice.vec(element_count(&shape), |dice| dice.below(100) as i32);
        let first_plane = dice.below(PLANES);

        let mut want = vec![0; PLANES * plane_len];
        for (plane, sums) in want.chunks_mut(plane_len).enumerate() {
            for (window, output) in all_coordinates(&sliding.output_size).iter().enumerate() {
                for (tap, position) in tap_positions(&sliding, output).iter().enumerate() {
                    if let Some(element) = inside(position, size) {
                        let term = columns[flat_index(&[plane, tap, window], &shape)];
                        sums[flat_index(&element, size)] += term;
                    }
                }
            }
        }
        let mut got = vec![7; (PLANES - first_plane) * plane_len];
        let output = dyn_view_mut(&mut got, &[PLANES - first_plane, plane_len]);
        sliding.fold(&dyn_view(&columns, &shape), first_plane, output).unwrap();
        assert_eq!(got, want[first_plane * plane_len..], "{sliding:?}");
    });
}

#[test]
fn bad_arguments_are_refused() {
    let good = SlidingWindows {
        windows: vec![Window::new(2)],
        input_size: Shape::from_slice(&[3]),
        output_size: Shape::from_slice(&[2]),
    };
    let argmax = |sliding: &SlidingWindows, input_shape: &[usize], first_plane: usize| {
        let input = dyn_view(&[0u8; 3], input_shape);
        refusal(sliding.argmax(&input, first_plane, IndexOrder::RowMajor, &mut [0; 2]))
    };
    assert!(argmax(&good, &[3, 1], 0).contains("is not planes of [3]"));
    assert!(argmax(&good, &[3], 1).contains("the result has 1"));
    let with_windows = |windows| argmax(&SlidingWindows { windows, ..good.clone() }, &[3], 0);
    assert!(with_windows(vec![]).contains("there are 0 windows"));
    assert!(with_windows(vec![Window::new(3)]).contains("gives [1] windows"));
    assert!(with_windows(vec![Window::new(2).stride(0)]).contains("at least 1"));

    let fold = |column_shape: &[usize], output_len: usize| {
        let mut output = vec![0u8; output_len];
        let columns = dyn_view(&[0u8; 4], column_shape);
        refusal(good.fold(&columns, 0, dyn_view_mut(&mut output, &[output_len])))
    };
    assert!(fold(&[1, 4, 1], 3).contains("must have shape [1, 2, 2]"));
    assert!(fold(&[1, 2, 2], 2).contains("not whole rows of 3"));
}
