//! Sampling images between their pixels. The references weigh every pixel by its distance.

use std::num::NonZeroUsize;

use bandwise_ops::sampling::{Boundary, Deformation, GridSample, RoiAlign, RoiMaxPool, Sampling};
use bandwise_ops::sliding::SlidingWindows;
use bandwise_simd::Isa;
use bandwise_view::{Shape, View, Window};

use crate::arrays::{
    Dice, all_coordinates, assert_near, check, element_count, flat_index, refusal, view,
};
use crate::sliding::{draw_windows, tap_positions};

const IMAGES: usize = 2;
const TOLERANCE: f64 = 2e-4;

/// Random channels-last images.
struct Images {
    size: Vec<usize>,
    channels: usize,
    values: Vec<f32>,
}

impl Images {
    fn draw(dice: &mut Dice, size: &[usize], channels: usize) -> Self {
        let values = dice.vec(IMAGES * element_count(size) * channels, Dice::float);
        Self { size: size.to_vec(), channels, values }
    }

    fn view(&self) -> View<'_, f32> {
        view(&self.values, &[&[IMAGES], &self.size[..], &[self.channels]].concat())
    }

    fn value(&self, image: usize, pixel: &[usize], channel: usize) -> f64 {
        let pixel = image * element_count(&self.size) + flat_index(pixel, &self.size);
        self.values[pixel * self.channels + channel].into()
    }

    /// One channel of every pixel, multiplied by its weight along each axis.
    fn weighted(&self, image: usize, weights: &[Vec<f64>], channel: usize) -> Vec<f64> {
        let weigh = |pixel: &Vec<usize>| {
            let weight: f64 = weights.iter().zip(pixel).map(|(axis, &index)| axis[index]).product();
            weight * self.value(image, pixel, channel)
        };
        all_coordinates(&self.size).iter().map(weigh).collect()
    }
}

/// The weight of each of `len` pixels in a linear sample, with zeros outside.
fn linear_weights(position: f64, len: usize) -> Vec<f64> {
    (0..len).map(|pixel| (1.0 - (pixel as f64 - position).abs()).max(0.0)).collect()
}

fn weight_at_distance(sampling: Sampling, distance: f64) -> f64 {
    match sampling {
        Sampling::Nearest if distance < 0.5 => 1.0,
        Sampling::Linear if distance < 1.0 => 1.0 - distance,
        Sampling::Cubic if distance < 1.0 => {
            1.25 * distance.powi(3) - 2.25 * distance.powi(2) + 1.0
        }
        Sampling::Cubic if distance < 2.0 => -0.75 * (distance - 1.0) * (distance - 2.0).powi(2),
        _ => 0.0,
    }
}

/// The pixel that stands at an index of the endless axis which the boundary makes.
fn extended_pixel(options: GridSample, mut index: i64, len: usize) -> Option<usize> {
    let last = len as i64 - 1;
    if options.boundary == Boundary::Border
        || (options.boundary == Boundary::Reflection && len == 1)
    {
        index = index.clamp(0, last);
    }
    // A mirror at the outer edge of a pixel repeats that pixel, and one at its centre does not.
    let repeat = if options.align_corners { 0 } else { 1 };
    while options.boundary == Boundary::Reflection && !(0..=last).contains(&index) {
        index = if index < 0 { -index - repeat } else { 2 * last + repeat - index };
    }
    (0..=last).contains(&index).then_some(index as usize)
}

fn grid_weights(options: GridSample, coordinate: f32, len: usize) -> Vec<f64> {
    let fraction = (f64::from(coordinate) + 1.0) / 2.0;
    let position = if options.align_corners {
        fraction * (len - 1) as f64
    } else {
        fraction * len as f64 - 0.5
    };
    let mut weights = vec![0.0; len];
    for index in position as i64 - 3..=position as i64 + 3 {
        if let Some(pixel) = extended_pixel(options, index, len) {
            weights[pixel] += weight_at_distance(options.sampling, (index as f64 - position).abs());
        }
    }
    weights
}

#[test]
fn grid_samples_equal_plain_loops() {
    const POINTS: usize = 5;

    check(150, |isa, dice| {
        let options = GridSample {
            sampling: dice.pick(&[Sampling::Nearest, Sampling::Linear, Sampling::Cubic]),
            boundary: dice.pick(&[Boundary::Zeros, Boundary::Border, Boundary::Reflection]),
            align_corners: dice.flip(),
        };
        let axes = 1 + dice.below(3);
        let size = dice.small_shape(axes);
        let channels = dice.pick(&[1, 3, 18, 83]);
        let images = Images::draw(dice, &size, channels);
        let grid = dice.vec(IMAGES * POINTS * axes, |dice| dice.float() / 2.0);
        let first_point = dice.below(POINTS);

        let mut want = Vec::new();
        for (point, coordinates) in grid.chunks(axes).enumerate().skip(first_point) {
            let along_axes = coordinates.iter().rev().zip(&size);
            let weights: Vec<_> = along_axes
                .map(|(&coordinate, &len)| grid_weights(options, coordinate, len))
                .collect();
            for channel in 0..channels {
                want.push(images.weighted(point / POINTS, &weights, channel).iter().sum());
            }
        }
        let mut got = vec![f32::NAN; want.len()];
        let grid = view(&grid, &[IMAGES, POINTS, axes]);
        options.compute(isa, images.view(), grid, first_point, &mut got).unwrap();
        assert_near(&got, &want, TOLERANCE);
    });
}

/// A box as `[left, top, right, bottom]`, which may reach outside an image of 6 by 7 pixels once it
/// is scaled by a half.
fn draw_box(dice: &mut Dice) -> [f32; 4] {
    let left = 2.0 * dice.float() + 4.0;
    let top = 2.0 * dice.float() + 4.0;
    [left, top, left + dice.float() + 4.0, top + dice.float() + 4.0]
}

/// The pixels' weights for each sample along one side of a bin, which is one of `bins`.
fn roi_weights(
    options: RoiAlign,
    ends: [f32; 2],
    bin: usize,
    bins: usize,
    len: usize,
) -> Vec<Vec<f64>> {
    let shift = if options.half_pixel { 0.5 } else { 0.0 };
    let [start, end] = ends.map(|end| f64::from(end * options.scale) - shift);
    let box_size = if options.half_pixel { end - start } else { (end - start).max(1.0) };
    let bin_size = box_size / bins as f64;
    let samples = options.samples.map_or(bin_size.ceil() as usize, NonZeroUsize::get);

    let mut weights = Vec::new();
    for sample in 0..samples {
        let position = start + (bin as f64 + (sample as f64 + 0.5) / samples as f64) * bin_size;
        if (-1.0..=len as f64).contains(&position) {
            weights.push(linear_weights(position.clamp(0.0, (len - 1) as f64), len));
        } else {
            weights.push(vec![0.0; len]);
        }
    }
    weights
}

#[test]
fn roi_align_equals_a_plain_loop() {
    check(60, |isa, dice| {
        let options = RoiAlign {
            bins: [2, 3],
            samples: NonZeroUsize::new(dice.below(3)),
            scale: 0.5,
            half_pixel: dice.flip(),
            largest: dice.flip(),
        };
        // With no negative pixel, those of weight zero change no maximum.
        let mut images = Images::draw(dice, &[6, 7], 2);
        images.values = images.values.iter().map(|value| value.abs()).collect();
        let boxes = dice.vec(2, draw_box);
        let image_indices = [1, 0];
        let first_bin = dice.below(6);

        let mut want = Vec::new();
        for output in all_coordinates(&[2, 2, 3, images.channels]) {
            let [box_index, row, column, channel] = output.try_into().unwrap();
            let [left, top, right, bottom] = boxes[box_index];
            let image = image_indices[box_index] as usize;
            let mut samples = Vec::new();
            for row_weights in roi_weights(options, [top, bottom], row, 2, 6) {
                for column_weights in roi_weights(options, [left, right], column, 3, 7) {
                    let weights = [row_weights.clone(), column_weights];
                    samples.push(images.weighted(image, &weights, channel));
                }
            }
            let terms = samples.concat().into_iter();
            if options.largest {
                want.push(terms.fold(0.0, f64::max));
            } else {
                want.push(terms.sum::<f64>() / samples.len() as f64);
            }
        }

        let want = &want[first_bin * images.channels..];
        let mut got = vec![f32::NAN; want.len()];
        let boxes = view(boxes.as_flattened(), &[2, 4]);
        options.compute(isa, images.view(), boxes, &image_indices, first_bin, &mut got).unwrap();
        assert_near(&got, want, TOLERANCE);
    });
}

/// Whether a pixel overlaps a bin, which is one of two along a side of a box with these `ends`.
fn touches_bin(pixel: usize, ends: [f32; 2], bin: usize) -> bool {
    let [first, last] = ends.map(|end| (end * 0.5).round());
    let bin_size = (last - first + 1.0) / 2.0;
    let bin_start = first + bin as f32 * bin_size;
    pixel as f32 + 1.0 > bin_start && (pixel as f32) < bin_start + bin_size
}

#[test]
fn roi_max_pool_equals_a_plain_loop() {
    check(60, |_, dice| {
        let images = Images::draw(dice, &[6, 7], 3);
        let [left, top, right, bottom] = draw_box(dice);
        let image = dice.below(IMAGES);

        let mut want = Vec::new();
        for output in all_coordinates(&[2, 2, images.channels]) {
            let [row, column, channel] = output.try_into().unwrap();
            let mut pixels = all_coordinates(&images.size);
            pixels.retain(|pixel| {
                touches_bin(pixel[0], [top, bottom], row)
                    && touches_bin(pixel[1], [left, right], column)
            });
            let values = pixels.iter().map(|pixel| images.value(image, pixel, channel));
            want.push(values.reduce(f64::max).unwrap_or(0.0));
        }

        let mut got = vec![f32::NAN; want.len()];
        let the_box = [image as f32, left, top, right, bottom];
        let pool = RoiMaxPool { bins: [2, 2], scale: 0.5 };
        pool.compute(images.view(), view(&the_box, &[1, 5]), 0, &mut got).unwrap();
        assert_near(&got, &want, 0.0);
    });
}

#[test]
fn deformed_taps_equal_plain_loops() {
    check(20, |isa, dice| {
        let sliding = draw_windows(dice);
        let groups = 1 + dice.below(2);
        let images = Images::draw(dice, &sliding.input_size, 2 * groups);
        let axes = images.size.len();
        let taps = sliding.windows.iter().map(|window| window.size).product();
        let outputs = all_coordinates(&sliding.output_size);
        let factor_shape = [IMAGES * outputs.len(), groups, taps];
        let factors = dice.vec(element_count(&factor_shape), Dice::float);
        let offsets = dice.vec(factors.len() * axes, |dice| dice.float() / 3.0);
        let first_window = dice.below(outputs.len());

        let mut want = Vec::new();
        for window in first_window..IMAGES * outputs.len() {
            let positions = tap_positions(&sliding, &outputs[window % outputs.len()]);
            for (tap, position) in positions.iter().enumerate() {
                for channel in 0..images.channels {
                    let sample = flat_index(&[window, channel / 2, tap], &factor_shape);
                    let weights_along = |axis: usize| {
                        let moved =
                            position[axis] as f64 + f64::from(offsets[sample * axes + axis]);
                        linear_weights(moved, images.size[axis])
                    };
                    let weights: Vec<_> = (0..axes).map(weights_along).collect();
                    let terms = images.weighted(window / outputs.len(), &weights, channel);
                    want.push(f64::from(factors[sample]) * terms.iter().sum::<f64>());
                }
            }
        }

        let mut got = vec![f32::NAN; want.len()];
        let offsets = View::from(&offsets[..]);
        let factors = View::from(&factors[..]);
        let deformation = Deformation { sliding, groups };
        deformation.compute(isa, images.view(), offsets, factors, first_window, &mut got).unwrap();
        assert_near(&got, &want, TOLERANCE);
    });
}

/// One image of two by two pixels and one channel.
fn tiny_image() -> View<'static, f32> {
    view(&[0.0; 4], &[1, 2, 2, 1])
}

#[test]
fn a_bad_grid_is_refused() {
    let options =
        GridSample { sampling: Sampling::Linear, boundary: Boundary::Zeros, align_corners: false };
    let message = |images, grid_shape: &[usize], first_point: usize| {
        let grid = view(&[0.0; 2], grid_shape);
        refusal(options.compute(Isa::best(), images, grid, first_point, &mut [0.0]))
    };
    assert!(message(view(&[0.0; 4], &[2, 2]), &[1, 1, 2], 0).contains("1 to 4 axes"));
    assert!(message(tiny_image().transpose(1, 2).unwrap(), &[1, 1, 2], 0).contains("row-major"));
    assert!(message(tiny_image(), &[2], 0).contains("[images, points, axes]"));
    assert!(message(tiny_image(), &[1, 2, 1], 0).contains("must have shape [1, 2, 2]"));
    assert!(message(tiny_image(), &[1, 1, 2], 1).contains("the result has 1"));
}

#[test]
fn bad_boxes_are_refused() {
    let good =
        RoiAlign { bins: [1, 1], samples: None, scale: 1.0, half_pixel: true, largest: false };
    let align = |options: RoiAlign, the_box: &[f32], image_indices: &[i64]| {
        let boxes = view(the_box, &[1, the_box.len()]);
        refusal(options.compute(Isa::best(), tiny_image(), boxes, image_indices, 0, &mut [0.0]))
    };
    assert!(align(good, &[0.0; 5], &[0]).contains("must be rows of 4"));
    assert!(align(good, &[0.0; 4], &[]).contains("0 image indices"));
    assert!(align(good, &[0.0; 4], &[-1]).contains("a box is in image -1"));
    assert!(align(good, &[0.0, 0.0, 1e9, 1.0], &[0]).contains("the limit is 1024"));
    assert!(align(RoiAlign { bins: [0, 1], ..good }, &[0.0; 4], &[0]).contains("the result has 0"));

    let pool = RoiMaxPool { bins: [1, 1], scale: 1.0 };
    let max_pool = |images| refusal(pool.compute(images, view(&[1.0; 5], &[1, 5]), 0, &mut [0.0]));
    assert!(max_pool(tiny_image()).contains("a box is in image 1"));
    assert!(max_pool(view(&[0.0; 4], &[1, 4, 1])).contains("must have two axes"));
}

#[test]
fn a_bad_deformation_is_refused() {
    let sliding = SlidingWindows {
        windows: vec![Window::new(2); 2],
        input_size: Shape::from_slice(&[2, 2]),
        output_size: Shape::from_slice(&[1, 1]),
    };
    let message = |images, groups: usize, offset_count: usize| {
        let deformation = Deformation { sliding: sliding.clone(), groups };
        let offsets = vec![0.0; offset_count];
        let offsets = View::from(&offsets[..]);
        let factors = view(&[1.0; 4], &[4]);
        refusal(deformation.compute(Isa::best(), images, offsets, factors, 0, &mut [0.0; 4]))
    };
    assert!(message(view(&[0.0; 4], &[1, 4, 1, 1]), 1, 8).contains("have size [4, 1]"));
    assert!(message(tiny_image(), 0, 8).contains("0 equal groups"));
    assert!(message(tiny_image(), 1, 7).contains("there are 7 and 4"));
}
