//! Pools and sweeps.

use std::ops::Range;

use bandwise_ops::{Error, Number, Pool, Sweep};
use bandwise_simd::Isa;
use bandwise_view::{Layout, View, ViewMut, Window};

use crate::arrays::{
    Dice, DrawFloat, all_coordinates, bits, check, element_count, refusal, view, view_mut,
};

/// A window on an axis of the input, and the outputs that are computed.
struct WindowedAxis {
    window: Window,
    input_len: usize,
    outputs: Range<usize>,
}

impl WindowedAxis {
    fn draw(dice: &mut Dice, input_len: usize) -> Self {
        loop {
            let window = Window::new(dice.pick(&[1, 1, 2, 3, 3, 5, 13]))
                .stride(dice.pick(&[1, 1, 2, 2, 3]))
                .dilation(dice.pick(&[1, 1, 1, 2, 5]))
                .padding(dice.pick(&[0, 0, 1, 4]), dice.pick(&[0, 0, 1, 4]))
                .ceil_mode(dice.flip());
            if let Ok(output_len @ 1..) = window.output_len(input_len) {
                let start = dice.below(output_len);
                let part = start..start + 1 + dice.below(output_len - start);
                let outputs = if dice.below(2) == 0 { 0..output_len } else { part };
                return Self { window, input_len, outputs };
            }
        }
    }

    fn needed_inputs(&self) -> Range<usize> {
        self.window.input_range(self.outputs.clone(), self.input_len)
    }

    /// The taps of one output, but for those beyond the padding. Each is its index in the input, or
    /// `None` in the padding.
    fn taps(&self, output: usize) -> Vec<Option<usize>> {
        let Window { size, stride, dilation, pad_before, pad_after, .. } = self.window;
        let mut taps = Vec::new();
        for tap in 0..size {
            let padded_index = output * stride + tap * dilation;
            if padded_index < pad_before + self.input_len + pad_after {
                let index = padded_index.checked_sub(pad_before);
                taps.push(index.filter(|&index| index < self.input_len));
            }
        }
        taps
    }
}

/// The elements of one window of a plane.
struct WindowContents {
    /// The elements that lie in the input, column by column.
    columns: Vec<Vec<f32>>,
    /// The number of taps that lie in the input or its padding.
    padded_taps: usize,
}

impl WindowContents {
    fn new(plane: &[f32], width: usize, rows: &[Option<usize>], columns: &[Option<usize>]) -> Self {
        let elements_of =
            |column: &usize| rows.iter().flatten().map(|row| plane[row * width + column]).collect();
        Self {
            columns: columns.iter().flatten().map(elements_of).collect(),
            padded_taps: rows.len() * columns.len(),
        }
    }

    /// The mean, with each column summed first, as the kernel does.
    fn average(&self, count_padding: bool) -> f32 {
        let mut sum = 0.0;
        for column in &self.columns {
            sum += column.iter().fold(0.0, |sum, value| sum + value);
        }
        let count = if count_padding { self.padded_taps } else { self.columns.concat().len() };
        sum / count as f32
    }

    fn max(&self) -> f32 {
        let elements = self.columns.concat();
        if elements.iter().any(|value| value.is_nan()) {
            return f32::NAN;
        }
        elements.into_iter().max_by(f32::total_cmp).unwrap_or(f32::NEG_INFINITY)
    }
}

#[test]
fn pools_equal_plain_loops_on_any_region_in_any_layout() {
    check(500, |isa, dice| {
        let mut shape = dice.shape(3, 20_000);
        shape.insert(0, dice.pick(&[1, 1, 2]));
        let rows = WindowedAxis::draw(dice, shape[2]);
        let columns = WindowedAxis::draw(dice, shape[3]);
        let is_average = dice.flip();
        let count_padding = dice.flip();
        let draw = dice.pick::<DrawFloat>(&[Dice::float, Dice::wild_float]);
        let input = dice.array(&shape, draw);
        let output_shape = [shape[0], shape[1], rows.outputs.len(), columns.outputs.len()];
        let mut output = dice.array(&output_shape, Dice::float);

        let mut want = Vec::new();
        for plane in input.to_vec().chunks(rows.input_len * columns.input_len) {
            for row in rows.outputs.clone() {
                let row_taps = rows.taps(row);
                for column in columns.outputs.clone() {
                    let window = WindowContents::new(
                        plane,
                        columns.input_len,
                        &row_taps,
                        &columns.taps(column),
                    );
                    want.push(if is_average {
                        window.average(count_padding)
                    } else {
                        window.max()
                    });
                }
            }
        }
        let mut expected = output.clone();
        expected.set(&want);

        let new_pool = if is_average { Pool::average } else { Pool::max };
        let pool = new_pool(rows.window, columns.window).count_padding(count_padding).region(
            [rows.input_len, columns.input_len],
            [rows.needed_inputs().start, columns.needed_inputs().start],
            [rows.outputs.start, columns.outputs.start],
        );
        let needed = input.view().narrow(2, rows.needed_inputs()).unwrap();
        let needed = needed.narrow(3, columns.needed_inputs()).unwrap();
        pool.compute(isa, needed, output.view_mut()).unwrap();
        let is_right = bits(&output.memory) == bits(&expected.memory);
        assert!(is_right, "{pool:?} {:?} {:?}", input.layout, output.layout);
    });
}

#[test]
fn a_sweep_folds_its_taps_and_padding_in_order() {
    const PADDING: u32 = 7;
    // This is neither commutative nor associative, so every slip in the order shows.
    let mix = |a: u32, b: u32| a.wrapping_mul(31).wrapping_add(b);

    check(300, |isa, dice| {
        let rank = 1 + dice.below(4);
        let mut shape = dice.shape(rank, 5000);
        let axis = dice.below(rank);
        let input = dice.array(&shape, |dice| dice.below(1000) as u32);
        let swept = WindowedAxis::draw(dice, shape[axis]);
        shape[axis] = swept.outputs.len();
        let mut output = dice.blank(&shape);

        let needed = swept.needed_inputs();
        let whole = Sweep::new(axis, swept.window, PADDING);
        let sweep = whole.part(swept.input_len, needed.start, swept.outputs.start);
        let needed = input.view().narrow(axis, needed).unwrap();
        sweep.compute(isa, needed, output.view_mut(), mix).unwrap();

        let fold_window = |line: &[u32], output: usize| {
            let mut taps = swept.taps(output);
            taps.resize(swept.window.size, None);
            taps.iter().map(|tap| tap.map_or(PADDING, |index| line[index])).reduce(mix).unwrap()
        };
        let want: Vec<Vec<u32>> = input.per_output(&[axis], |line| {
            swept.outputs.clone().map(|output| fold_window(line, output)).collect()
        });
        let got = output.per_output(&[axis], <[u32]>::to_vec);
        assert!(got == want, "{sweep:?} {:?}", input.layout);
    });
}

#[test]
fn the_overhang_of_ceil_mode_is_not_counted() {
    let window = Window::new(3).stride(2).padding(1, 1).ceil_mode(true);
    let pool = Pool::average(window, window).count_padding(true);
    let image: Vec<f64> = (1..=16).map(f64::from).collect();
    let mut result = [0.0; 9];
    pool.compute(Isa::best(), view(&image, &[4, 4]), view_mut(&mut result, &[3, 3])).unwrap();
    assert_eq!(result, [14.0 / 9.0, 30.0 / 9.0, 2.0, 57.0 / 9.0, 11.0, 6.0, 4.5, 7.5, 4.0]);
}

/// Pools an image in which every element is 9.
fn pool_nines(
    pool: Pool,
    input_size: [usize; 2],
    output_size: [usize; 2],
) -> Result<Vec<u8>, Error> {
    let input = View::scalar(&9).stretch(&input_size).unwrap();
    let mut result = vec![0; element_count(&output_size)];
    pool.compute(Isa::best(), input, view_mut(&mut result, &output_size))?;
    Ok(result)
}

#[test]
fn wide_windows_work_up_to_the_limit_and_bad_regions_are_refused() {
    let one = Window::new(1);
    let two = Window::new(2);
    let widest = Pool::max(two, Window::new(16_384));
    assert_eq!(pool_nines(widest, [2, 16_385], [1, 2]), Ok(vec![9, 9]));
    let of_columns_only = Pool::max(one, Window::new(50_000));
    assert_eq!(pool_nines(of_columns_only, [1, 50_000], [1, 1]), Ok(vec![9]));

    assert_eq!(
        refusal(pool_nines(Pool::max(two, Window::new(16_385)), [2, 16_385], [1, 1])),
        "max_pool: a window spans 16385 columns, but the limit is 16384"
    );
    assert_eq!(
        refusal(pool_nines(Pool::max(two, two), [4, 4], [3, 2])),
        "max_pool: length 4 gives 3 outputs, but the output holds 0..2"
    );
    assert_eq!(
        refusal(pool_nines(Pool::max(two, two).region([9, 4], [2, 0], [1, 0]), [4, 4], [3, 3])),
        "max_pool: outputs 1..4 need inputs 1..5 of 9, but the input holds 2..6"
    );
    assert_eq!(
        refusal(pool_nines(Pool::average(two, two), [2, 2], [1, 1])),
        "average_pool: an average of u8 is not defined; cast to f32 first"
    );
}

fn check_int8_max_pool<T: Number + Ord>(from_byte: fn(u8) -> T) {
    let input_shape = [1, 21, 7, 40];
    let output_shape = [1, 21, 3, 19];
    let window = Window::new(3).stride(2);
    let noise = |index: usize| ((index as u32).wrapping_mul(0x9e37_79b9) >> 13) as u8;
    let values: Vec<T> = (0..element_count(&input_shape)).map(noise).map(from_byte).collect();

    for layout in [Layout::row_major, Layout::channels_last] {
        let input = View::from_layout(&values, layout(&input_shape).unwrap()).unwrap();
        let mut results = vec![from_byte(0); element_count(&output_shape)];
        let mut output =
            ViewMut::from_layout(&mut results, layout(&output_shape).unwrap()).unwrap();
        Pool::max(window, window).compute(Isa::best(), input.clone(), output.reborrow()).unwrap();

        for coordinates in all_coordinates(&output_shape) {
            let [_, channel, row, column] = coordinates.try_into().unwrap();
            let taps =
                (0..9).map(|tap| input[[0, channel, 2 * row + tap / 3, 2 * column + tap % 3]]);
            assert!(Some(output[[0, channel, row, column]]) == taps.max());
        }
    }
}

#[test]
fn a_max_pool_of_int8_equals_the_plain_loop() {
    check_int8_max_pool(|byte| byte);
    check_int8_max_pool(|byte| byte as i8);
}
