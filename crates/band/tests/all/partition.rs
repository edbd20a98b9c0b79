//! Partitions, grids, halos, and their parallel walks.

use std::array;
use std::sync::Barrier;
use std::thread;

use bandwise_band::{Error, Grid, Halo, Partition, Workers};
use bandwise_simd::Isa;
use bandwise_storage::ScratchPool;
use bandwise_view::{ViewMut, Window};
use proptest::prelude::*;

use crate::common::{Owned, indices, label, memory, pool, seeded};
use crate::row_sum::{NO_WATCHER, RowSum};

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn aligned_bands_tile_the_axis(
        len in 1..500_usize,
        band_count in 0..40_usize,
        multiple in 1..20_usize,
    ) {
        let bands: Vec<_> = Partition::aligned(len, band_count, multiple).bands().collect();
        prop_assert!(bands.iter().cloned().flatten().eq(0..len));
        prop_assert!(bands.iter().all(|band| !band.is_empty() && band.start % multiple == 0));

        let units: Vec<_> = bands.iter().map(|band| band.len().div_ceil(multiple)).collect();
        prop_assert!(units.iter().max().unwrap() - units.iter().min().unwrap() <= 1);
    }

    #[test]
    fn a_grid_visits_each_element_once(
        shape in prop::array::uniform4(0..6_usize),
        cuts in prop::collection::vec((0..4_usize, 1..5_usize), 0..4),
        memory in memory(),
    ) {
        let mut grid = Grid::whole();
        for (axis, band_count) in cuts {
            grid = grid.cut(axis, Partition::even(shape[axis], band_count));
        }
        let mut output = Owned::<u32>::zeros(shape, memory);
        grid.walk(output.view_mut(), |origin, mut tile| {
            for index in indices(tile.shape().try_into().unwrap()) {
                tile[index] += label(array::from_fn(|axis| origin[axis] + index[axis]));
            }
            Ok::<(), Error>(())
        })?;
        output.assert_holds(label);
    }

    #[test]
    fn halos_cover_the_taps_and_cores_never_overlap(
        (size, stride, dilation) in (1..5_usize, 1..4_usize, 1..3_usize),
        (before, after, ceil_mode) in (0..5_usize, 0..5_usize, any::<bool>()),
        (len, band_count) in (7..30_usize, 1..9_usize),
    ) {
        let window = Window::new(size).stride(stride).dilation(dilation);
        let window = window.padding(before, after).ceil_mode(ceil_mode);
        let extent = (size - 1) * dilation + 1;

        let mut end_of_cores = 0;
        for rows in Partition::even(window.output_len(len)?, band_count).bands() {
            let halo = Halo::new(window, rows.clone(), len)?;

            // These rows are counted from the top of the padding.
            let covered = rows.start * stride..(rows.end - 1) * stride + extent;
            let image = before..before + len;
            let in_image = covered.clone().filter(|row| image.contains(row));
            let above = covered.clone().filter(|&row| row < image.start);
            let below = covered.filter(|&row| row >= image.end);
            prop_assert!(in_image.map(|row| row - before).eq(halo.rows()));
            prop_assert_eq!(above.count(), halo.padding_above);
            prop_assert_eq!(below.count(), halo.padding_below);

            if !halo.core.is_empty() {
                prop_assert!(halo.core.start >= end_of_cores);
                end_of_cores = halo.core.end;
            }
        }
    }
}

#[test]
fn bands_run_at_once_on_the_callers_pool() {
    let pool = pool(2);
    let barrier = Barrier::new(2);
    let bit_of_thread = |_| {
        barrier.wait();
        assert_eq!(Workers::current(), Workers::inside(2));
        1 << pool.current_thread_index().unwrap()
    };
    let partition = Partition::even(10, 2);
    let threads = pool.install(|| partition.reduce(bit_of_thread, |upper, lower| upper | lower));
    assert_eq!(threads, 0b11);
}

#[test]
fn a_lone_band_stays_on_the_calling_thread() {
    let leaf_thread = Partition::whole(10).reduce(|_| thread::current().id(), |first, _| first);
    assert_eq!(leaf_thread, thread::current().id());
}

#[test]
fn a_walk_reports_its_topmost_error() {
    let mut data = [0_u8; 8];
    let output = ViewMut::from_slice(&mut data, &[8]).unwrap();
    // Every band but the first fails, with an error that names its first row.
    let result = Partition::even(8, 4).walk(output, 0, |rows, _| match rows.start {
        0 => Ok(()),
        start => Halo::new(Window::new(1), start..99, 8).map(drop),
    });
    assert_eq!(result.unwrap_err().to_string(), "halo: rows 2..99 are not among the output's 8");
}

#[test]
fn upsampling_scales_the_bands() {
    let partition = Partition::with_height(7, 3).unwrap().upsampled(2).unwrap();
    assert!(partition.bands().eq([0..6, 6..12, 12..14]));
}

#[test]
fn bad_partitions_are_refused() {
    assert!(Partition::with_height(5, 0).is_err());
    assert!(Partition::with_height(usize::MAX, 1).is_err());
    assert!(Partition::from_cuts(5, [2, 2]).is_err());
    assert!(Partition::from_cuts(5, [5]).is_err());
    assert!(Partition::whole(usize::MAX).upsampled(2).is_err());
    assert_eq!(Partition::aligned(usize::MAX, 3, 16).rows(), 0..usize::MAX);

    let mut data = [0_u8; 4];
    let output = ViewMut::from_slice(&mut data, &[4]).unwrap();
    let error = Partition::even(5, 2).walk(output, 0, |_, _| Ok::<(), Error>(())).unwrap_err();
    assert_eq!(error.to_string(), "walk: a partition of 5 rows does not fit axis 0 of shape [4]");
}

#[test]
fn a_stage_with_no_output_is_refused() {
    let stage = RowSum::of_three_rows(0, NO_WATCHER);
    let result = Grid::whole().run(Isa::best(), &stage, &[], &mut [], &ScratchPool::new());
    assert_eq!(result.unwrap_err().to_string(), "sum: there is no output to compute");
}
