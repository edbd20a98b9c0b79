//! A filter of your own, run by band on every core, with the band layer alone.
//!
//! The filter is a 3×3 median, which no convolution can express. It cleans a picture that is
//! speckled with noise:
//!
//! ```text
//! cargo run --release -p bandwise-band --example stencil
//! ```

use std::ops::Range;
use std::time::Instant;

use bandwise_band::{Error, Halo, Pad, PadMode, Partition, Workers};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut, Window};

const ROWS: usize = 1080;
const COLUMNS: usize = 1920;
const WINDOW: Window = Window::new(3).padding(1, 1);

/// Filters `image` into `output`, one band at a time on the current rayon pool.
fn median_filter(image: &[u8], output: &mut [u8], partition: &Partition) -> Result<(), Error> {
    let image = View::from_slice(image, &[ROWS, COLUMNS])?;
    let output = ViewMut::from_slice(output, &[ROWS, COLUMNS])?;
    partition.walk(output, 0, |rows, band| {
        let window = assemble_window(&image, rows)?;
        let band = band.into_slice().expect("whole rows of a row-major image are one slice");
        for (row, medians) in band.chunks_mut(COLUMNS).enumerate() {
            let line = |tap: usize| window[(row + tap) * (COLUMNS + 2)..].windows(3);
            for (((median, above), level), below) in
                medians.iter_mut().zip(line(0)).zip(line(1)).zip(line(2))
            {
                *median = median_of_nine([above, level, below]);
            }
        }
        Ok(())
    })
}

/// The band's core and halos, with the picture's edges repeated where the window overhangs them.
fn assemble_window(image: &View<'_, u8>, rows: Range<usize>) -> Result<Vec<u8>, Error> {
    let halo = Halo::new(WINDOW, rows, ROWS)?;
    let source = image.clone().narrow(0, halo.rows())?;
    let overhang = (halo.padding_above as isize, halo.padding_below as isize);
    let pad = Pad::new(source.shape(), &[overhang, (1, 1)], PadMode::Edge)?;
    let shape = pad.output_shape();
    let mut window = vec![0; shape.iter().product()];
    let target = ViewMut::from_slice(&mut window, &shape)?;
    pad.compute(Isa::best(), source, &[0, 0], target, &[0, 0], 0)?;
    Ok(window)
}

fn median_of_nine(rows: [&[u8]; 3]) -> u8 {
    let median = |[a, b, c]: [u8; 3]| a.min(b).max(a.max(b).min(c));
    let [x, y, z] = rows.map(|row| [row[0], row[1], row[2]]);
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

fn main() -> Result<(), Error> {
    let (clean, noisy) = pictures();
    let speckles =
        |image: &[u8]| image.iter().zip(&clean).filter(|(a, b)| a.abs_diff(**b) > 1).count();
    println!("{COLUMNS}×{ROWS} picture with {} speckles", speckles(&noisy));

    let banded = Partition::even(ROWS, 2 * Workers::current().count);
    for rows in banded.bands() {
        let Halo { above, core, below, .. } = Halo::new(WINDOW, rows, ROWS)?;
        println!("  band {core:?} also reads rows {above:?} and {below:?}");
    }

    let mut results = Vec::new();
    for (name, partition) in [("whole", Partition::whole(ROWS)), ("by band", banded)] {
        let mut filtered = vec![0; noisy.len()];
        let start = Instant::now();
        median_filter(&noisy, &mut filtered, &partition)?;
        let time = start.elapsed();
        println!("{name}: {} speckles are left, after {time:.1?}", speckles(&filtered));
        results.push(filtered);
    }
    assert!(results[0] == results[1], "the bands left a seam");
    println!("Both results are the same, with no seams.");
    Ok(())
}

#[test]
fn the_bands_leave_no_seam() -> Result<(), Error> {
    main()
}
