use std::ops::Range;

use bandwise_ops::{Pool, Sweep};
use bandwise_simd::Isa;
use bandwise_view::{Layout, View, ViewMut, Window};

use crate::arrays::{Dice, bits, check};
use crate::reduce::per_output;

/// A window that fits `len`, and some of its outputs.
fn window(dice: &mut Dice, len: usize) -> (Window, Range<usize>) {
    loop {
        let window = Window::new(dice.pick(&[1, 1, 2, 3, 3, 5, 13]))
            .stride(dice.pick(&[1, 1, 2, 2, 3]))
            .dilation(dice.pick(&[1, 1, 1, 2, 5]))
            .padding(dice.pick(&[0, 0, 1, 4]), dice.pick(&[0, 0, 1, 4]))
            .ceil_mode(dice.pick(&[false, true]));
        if let Ok(outputs @ 1..) = window.output_len(len) {
            let start = dice.below(outputs);
            let part = start..start + 1 + dice.below(outputs - start);
            return (window, if dice.below(2) == 0 { 0..outputs } else { part });
        }
    }
}

/// For each tap within the padding, its index if it lies in the input.
fn taps(window: Window, output: usize, len: usize) -> Vec<Option<usize>> {
    let places = (0..window.size).map(|tap| output * window.stride + tap * window.dilation);
    let padded = places.filter(|&place| place < window.pad_before + len + window.pad_after);
    padded.map(|place| place.checked_sub(window.pad_before).filter(|&index| index < len)).collect()
}

#[test]
fn pools_equal_plain_loops_on_any_region_in_any_layout() {
    check(500, |isa, dice| {
        let mut shape = dice.shape(3, 20_000);
        shape.insert(0, dice.pick(&[1, 1, 2]));
        let size = [shape[2], shape[3]];
        let ((down, rows), (along, columns)) = (window(dice, size[0]), window(dice, size[1]));
        let (average, count_padding) = (dice.pick(&[false, true]), dice.pick(&[false, true]));
        let value = dice.pick::<fn(&mut Dice) -> f32>(&[Dice::float, Dice::wild_float]);
        let input = dice.array(&shape, value);
        let mut output = dice.array(&[shape[0], shape[1], rows.len(), columns.len()], Dice::float);

        let mut want = Vec::new();
        for plane in input.to_vec().chunks(size[0] * size[1]) {
            for ys in rows.clone().map(|row| taps(down, row, size[0])) {
                for xs in columns.clone().map(|column| taps(along, column, size[1])) {
                    let column =
                        |x: usize| ys.iter().flatten().map(move |y| plane[y * size[1] + x]);
                    let inside = || xs.iter().flatten().flat_map(|&x| column(x));
                    let sum = xs
                        .iter()
                        .flatten()
                        .fold(0.0, |sum, &x| sum + column(x).fold(0.0, |a, b| a + b));
                    want.push(match average {
                        true if count_padding => sum / (ys.len() * xs.len()) as f32,
                        true => sum / inside().count() as f32,
                        false if inside().any(f32::is_nan) => f32::NAN,
                        false => inside().max_by(f32::total_cmp).unwrap_or(f32::NEG_INFINITY),
                    });
                }
            }
        }
        let mut expected = output.clone();
        expected.set(&want);

        let (held_rows, held_columns) =
            (down.input_range(rows.clone(), size[0]), along.input_range(columns.clone(), size[1]));
        let pool = if average { Pool::average(down, along) } else { Pool::max(down, along) };
        let pool = pool.count_padding(count_padding).region(
            size,
            [held_rows.start, held_columns.start],
            [rows.start, columns.start],
        );
        let held = input.view().narrow(2, held_rows).unwrap().narrow(3, held_columns).unwrap();
        pool.compute(isa, held, output.view_mut()).unwrap();
        assert!(
            bits(&output.memory) == bits(&expected.memory),
            "{pool:?} {:?} {:?}",
            input.layout,
            output.layout
        );
    });
}

#[test]
fn a_sweep_folds_its_taps_and_padding_in_order() {
    // Neither commutative nor associative, so every slip in the order shows.
    let mix = |a: u32, b: u32| a.wrapping_mul(31).wrapping_add(b);
    check(300, |isa, dice| {
        let rank = 1 + dice.below(4);
        let (mut shape, axis) = (dice.shape(rank, 5000), dice.below(rank));
        let (input, len) = (dice.array(&shape, |dice| dice.below(1000) as u32), shape[axis]);
        let (window, outputs) = window(dice, len);
        shape[axis] = outputs.len();
        let mut output = dice.blank(&shape);
        let held = window.input_range(outputs.clone(), len);
        let sweep = Sweep::new(axis, window, 7).part(len, held.start, outputs.start);
        sweep
            .compute(isa, input.view().narrow(axis, held).unwrap(), output.view_mut(), mix)
            .unwrap();
        let want = per_output(&input, &[axis], |line| {
            let folded = outputs.clone().map(|output| {
                let mut taps = taps(window, output, len);
                taps.resize(window.size, None);
                taps.iter().map(|tap| tap.map_or(7, |at| line[at])).reduce(mix).unwrap()
            });
            folded.collect::<Vec<_>>()
        });
        assert!(
            per_output(&output, &[axis], <[u32]>::to_vec) == want,
            "{sweep:?} {:?}",
            input.layout
        );
    });
}

#[test]
fn the_overhang_of_ceil_mode_is_not_counted() {
    let window = Window::new(3).stride(2).padding(1, 1).ceil_mode(true);
    let (image, mut result) = ((1..=16).map(f64::from).collect::<Vec<_>>(), [0.0; 9]);
    let (input, output) = (
        View::from_slice(&image, &[4, 4]).unwrap(),
        ViewMut::from_slice(&mut result, &[3, 3]).unwrap(),
    );
    Pool::average(window, window).count_padding(true).compute(Isa::best(), input, output).unwrap();
    assert_eq!(result, [14.0 / 9.0, 30.0 / 9.0, 2.0, 57.0 / 9.0, 11.0, 6.0, 4.5, 7.5, 4.0]);
}

#[test]
fn wide_windows_work_up_to_the_limit_and_bad_regions_are_refused() {
    let run = |pool: Pool, input: [usize; 2], output: [usize; 2]| {
        let mut result = vec![0u8; output[0] * output[1]];
        let input = View::scalar(&9).stretch(&input).unwrap();
        let outcome =
            pool.compute(Isa::best(), input, ViewMut::from_slice(&mut result, &output).unwrap());
        outcome.map(|()| result).map_err(|error| error.to_string())
    };
    let (one, two) = (Window::new(1), Window::new(2));
    assert_eq!(run(Pool::max(two, Window::new(16_384)), [2, 16_385], [1, 2]), Ok(vec![9, 9]));
    assert_eq!(run(Pool::max(one, Window::new(50_000)), [1, 50_000], [1, 1]), Ok(vec![9]));
    for (outcome, message) in [
        (
            run(Pool::max(two, Window::new(16_385)), [2, 16_385], [1, 1]),
            "max_pool: a window spans 16385 columns, but the limit is 16384",
        ),
        (
            run(Pool::max(two, two), [4, 4], [3, 2]),
            "max_pool: length 4 gives 3 outputs, but the output holds 0..2",
        ),
        (
            run(Pool::max(two, two).region([9, 4], [2, 0], [1, 0]), [4, 4], [3, 3]),
            "max_pool: outputs 1..4 need inputs 1..5 of 9, but the input holds 2..6",
        ),
        (
            run(Pool::average(two, two), [2, 2], [1, 1]),
            "average_pool: an average of u8 is not defined; cast to f32 first",
        ),
    ] {
        assert_eq!(outcome.unwrap_err(), message);
    }
}

#[test]
fn a_max_pool_of_bytes_equals_the_plain_loop() {
    fn check<T: bandwise_ops::Number + Ord>(of: fn(u8) -> T) {
        let (shape, pooled) = ([1, 21, 7, 40], [1, 21, 3, 19]);
        let noise = (0..21 * 7 * 40u32).map(|at| of((at.wrapping_mul(0x9e37_79b9) >> 13) as u8));
        let (input, window) = (Vec::from_iter(noise), Window::new(3).stride(2));
        for layout in [Layout::row_major, Layout::channels_last] {
            let input = View::from_layout(&input, layout(&shape).unwrap()).unwrap();
            let mut output = vec![of(0); 21 * 3 * 19];
            let mut output = ViewMut::from_layout(&mut output, layout(&pooled).unwrap()).unwrap();
            Pool::max(window, window)
                .compute(Isa::best(), input.clone(), output.reborrow())
                .unwrap();
            for (channel, row, column) in (0..21 * 3 * 19).map(|at| (at / 57, at / 19 % 3, at % 19))
            {
                let taps =
                    (0..9).map(|tap| input[[0, channel, 2 * row + tap / 3, 2 * column + tap % 3]]);
                assert!(Some(output[[0, channel, row, column]]) == taps.max());
            }
        }
    }
    check(|byte| byte);
    check(|byte| byte as i8);
}
