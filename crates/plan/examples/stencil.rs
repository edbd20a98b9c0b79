//! A filter of your own in a band chain, on every core, with the band and planning layers alone.
//!
//! The filter is a 3×3 median, which no convolution can express. Two passes of it clean a picture
//! that is speckled with noise, and the library's resize then doubles it. Only a few rows of the
//! two pictures in between ever exist.
//!
//! ```text
//! cargo run --release -p bandwise-plan --example stencil
//! ```

use std::ops::Range;
use std::time::Instant;

use bandwise_band::{Call, Chain, Error, Load, Resize, ResizeOptions, Stage, Workers};
use bandwise_plan::{Planner, Prices};
use bandwise_simd::Isa;
use bandwise_storage::ElementType::U8;
use bandwise_view::{View, ViewMut};

const ROWS: usize = 1080;
const COLUMNS: usize = 1920;

// The axes of a batch of images.
const ROW_AXIS: usize = 2;
const COLUMN_AXIS: usize = 3;

/// The median of each pixel and its eight neighbours, with the picture's edges repeated.
struct Median;

impl Stage for Median {
    fn name(&self) -> &'static str {
        "median"
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match axis {
            ROW_AXIS | COLUMN_AXIS => outputs.start.saturating_sub(1)..outputs.end + 1,
            _ => outputs,
        }
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(200.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let window = call.input::<u8>(0)?;
        let mut output = call.output::<u8>()?;
        let &[images, channels, rows, columns] = output.shape() else {
            return Err(Error::invalid(self.name(), "it needs a batch of images"));
        };

        // The window has a halo on each side where the picture goes on.
        let halo_above = call.region()[ROW_AXIS].start - call.input_start(0, ROW_AXIS);
        let halo_left = call.region()[COLUMN_AXIS].start - call.input_start(0, COLUMN_AXIS);
        let window_rows = window.shape()[ROW_AXIS];
        let window_columns = window.shape()[COLUMN_AXIS];

        for image in 0..images {
            for channel in 0..channels {
                for row in 0..rows {
                    let ys = with_neighbours(row + halo_above, window_rows);
                    for column in 0..columns {
                        let xs = with_neighbours(column + halo_left, window_columns);
                        let square = ys.map(|y| xs.map(|x| window[[image, channel, y, x]]));
                        output[[image, channel, row, column]] = median_of_nine(square);
                    }
                }
            }
        }
        Ok(())
    }
}

/// An index and those on either side of it, kept within an axis of `len`.
fn with_neighbours(index: usize, len: usize) -> [usize; 3] {
    [index.saturating_sub(1), index, (index + 1).min(len - 1)]
}

/// The median of nine values is that of three: the largest of the rows' minima, the median of their
/// medians, and the smallest of their maxima.
fn median_of_nine(rows: [[u8; 3]; 3]) -> u8 {
    let minimum = |[a, b, c]: [u8; 3]| a.min(b).min(c);
    let maximum = |[a, b, c]: [u8; 3]| a.max(b).max(c);
    let median = |[a, b, c]: [u8; 3]| a.min(b).max(a.max(b).min(c));
    median([maximum(rows.map(minimum)), median(rows.map(median)), minimum(rows.map(maximum))])
}

/// The shade of the clean picture, which is a smooth gradient.
fn clean_shade(row: usize, column: usize) -> u8 {
    ((row + column) / 16) as u8
}

/// The clean picture with about one pixel in twenty turned white.
fn noisy_picture() -> Vec<u8> {
    let mut pixels = Vec::with_capacity(ROWS * COLUMNS);
    let mut random = 1_u32;
    for row in 0..ROWS {
        for column in 0..COLUMNS {
            // A linear congruential generator.
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let is_speckle = random < u32::MAX / 20;
            pixels.push(if is_speckle { u8::MAX } else { clean_shade(row, column) });
        }
    }
    pixels
}

/// How many pixels differ from the clean picture, in one that is `scale` times as wide and tall.
fn count_speckles(pixels: &[u8], scale: usize) -> usize {
    let width = scale * COLUMNS;
    let mut speckles = 0;
    for row in 0..ROWS {
        for column in 0..COLUMNS {
            let shade = pixels[scale * row * width + scale * column];
            if shade.abs_diff(clean_shade(row, column)) > 1 {
                speckles += 1;
            }
        }
    }
    speckles
}

/// The picture, cleaned and doubled by a chain that is planned for `workers`.
fn clean_up(noisy: &[u8], workers: Workers) -> Result<Vec<u8>, Error> {
    let small = [1, 1, ROWS, COLUMNS];
    let large = [1, 1, 2 * ROWS, 2 * COLUMNS];
    let double = Resize::new([ROWS, COLUMNS], [2 * ROWS, 2 * COLUMNS], ResizeOptions::nearest())?;

    let mut chain = Chain::new();
    let picture = chain.input(U8, small);
    let once = chain.stage(Median, &[&picture], U8, small)?;
    let twice = chain.stage(Median, &[&once], U8, small)?;
    let doubled = chain.stage(double, &[&twice], U8, large)?;
    chain.output(&doubled)?;
    let schedule = Planner::new(&Prices::DEFAULT, workers).schedule(&chain)?;

    let mut result = vec![0; 4 * noisy.len()];
    let input = View::from_slice(noisy, &small)?;
    let output = ViewMut::from_slice(&mut result, &large)?;
    let start = Instant::now();
    schedule.run(Isa::best(), &[input.into()], &mut [output.into()])?;
    println!(
        "planned for {}: {:.1?}, with {} bytes of rolling buffers",
        workers.count,
        start.elapsed(),
        schedule.rolling_bytes()
    );
    Ok(result)
}

fn main() -> Result<(), Error> {
    let noisy = noisy_picture();
    println!("{COLUMNS}×{ROWS} picture with {} speckles", count_speckles(&noisy, 1));

    let on_all_cores = clean_up(&noisy, Workers::current())?;
    let on_one_core = clean_up(&noisy, Workers::inside(1))?;
    assert!(on_all_cores == on_one_core, "the tiles left a seam");

    let remaining = count_speckles(&on_all_cores, 2);
    println!("{remaining} speckles are left, and both results are the same, with no seams.");
    Ok(())
}

#[test]
fn the_tiles_leave_no_seam() -> Result<(), Error> {
    main()
}
