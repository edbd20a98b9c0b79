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

/// The median of each pixel and its eight neighbours, with the picture's edges repeated.
struct Median;

impl Stage for Median {
    fn name(&self) -> &'static str {
        "median"
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if axis < 2 { outputs } else { outputs.start.saturating_sub(1)..outputs.end + 1 }
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(200.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (window, mut output) = (call.input::<u8>(0)?, call.output::<u8>()?);
        // The window has a halo on each side where the picture goes on.
        let [above, left] =
            [2, 3].map(|axis| call.region()[axis].start - call.input_start(0, axis));
        let taps = |axis: usize, at: usize| {
            [at.saturating_sub(1), at, (at + 1).min(window.shape()[axis] - 1)]
        };
        let [images, channels, rows, columns] = [0, 1, 2, 3].map(|axis| output.shape()[axis]);
        for (image, channel) in (0..images * channels).map(|at| (at / channels, at % channels)) {
            for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |at| (row, at))) {
                let line = |y| taps(3, column + left).map(|x| window[[image, channel, y, x]]);
                output[[image, channel, row, column]] =
                    median_of_nine(taps(2, row + above).map(line));
            }
        }
        Ok(())
    }
}

fn median_of_nine([x, y, z]: [[u8; 3]; 3]) -> u8 {
    let median = |[a, b, c]: [u8; 3]| a.min(b).max(a.max(b).min(c));
    let least = |[a, b, c]: [u8; 3]| a.min(b).min(c);
    let most = |[a, b, c]: [u8; 3]| a.max(b).max(c);
    median([most([x, y, z].map(least)), median([x, y, z].map(median)), least([x, y, z].map(most))])
}

/// A smooth gradient, and the same with about one pixel in twenty turned white.
fn pictures() -> (Vec<u8>, Vec<u8>) {
    let shade = |index: usize| ((index / COLUMNS + index % COLUMNS) / 16) as u8;
    let clean: Vec<u8> = (0..ROWS * COLUMNS).map(shade).collect();
    let mut state = 1_u32;
    let speckle = |&pixel: &u8| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        if state < u32::MAX / 20 { u8::MAX } else { pixel }
    };
    let noisy = clean.iter().map(speckle).collect();
    (clean, noisy)
}

/// The picture, cleaned and doubled by a chain that is planned for `workers`.
fn clean_up(noisy: &[u8], workers: Workers) -> Result<Vec<u8>, Error> {
    let (small, large) = ([1, 1, ROWS, COLUMNS], [1, 1, 2 * ROWS, 2 * COLUMNS]);
    let double = Resize::new([ROWS, COLUMNS], [2 * ROWS, 2 * COLUMNS], ResizeOptions::nearest())?;
    let mut chain = Chain::new();
    let picture = chain.input(U8, small);
    let once = chain.stage(Median, &[&picture], U8, small)?;
    let twice = chain.stage(Median, &[&once], U8, small)?;
    let doubled = chain.stage(double, &[&twice], U8, large)?;
    chain.output(&doubled)?;

    let schedule = Planner::new(&Prices::DEFAULT, workers).schedule(&chain)?;
    let (mut result, start) = (vec![0; 4 * noisy.len()], Instant::now());
    let (input, output) =
        (View::from_slice(noisy, &small)?, ViewMut::from_slice(&mut result, &large)?);
    schedule.run(Isa::best(), &[input.into()], &mut [output.into()])?;
    let (count, time, bytes) = (workers.count, start.elapsed(), schedule.rolling_bytes());
    println!("planned for {count}: {time:.1?}, with {bytes} bytes of rolling buffers");
    Ok(result)
}

fn main() -> Result<(), Error> {
    let (clean, noisy) = pictures();
    let speckles = |shade: &dyn Fn(usize) -> u8| {
        clean.iter().enumerate().filter(|&(at, clean)| shade(at).abs_diff(*clean) > 1).count()
    };
    println!("{COLUMNS}×{ROWS} picture with {} speckles", speckles(&|at| noisy[at]));

    let banded = clean_up(&noisy, Workers::current())?;
    let left = speckles(&|at| banded[at / COLUMNS * 4 * COLUMNS + at % COLUMNS * 2]);
    assert!(banded == clean_up(&noisy, Workers::inside(1))?, "the tiles left a seam");
    println!("{left} speckles are left, and both results are the same, with no seams.");
    Ok(())
}

#[test]
fn the_tiles_leave_no_seam() -> Result<(), Error> {
    main()
}
