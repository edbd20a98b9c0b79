//! Finds the best tiling of one chain.

use std::ops::Range;

use super::cost::{Pricing, Tile};
use super::tiling::{Band, Ring, Tiling};
use super::walk::Walk;

/// Tiles narrower than this spend their time on halos and on starting rows.
const LEAST_WIDTH: usize = 16;
/// A band of a lone stage takes no longer than this, in nanoseconds, so that progress is reported.
const LONGEST_BAND: f64 = 2e7;

/// What something costs. Memory above the limit counts before any time.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(super) struct Score {
    pub(super) excess: f64,
    pub(super) time: f64,
}

pub(super) struct Search<'a> {
    pub(super) pricing: Pricing<'a>,
    pub(super) workers: usize,
    pub(super) forced_band: Option<usize>,
    /// The bytes left for rings and scratch. It is negative if the limit is already passed.
    pub(super) room: f64,
}

impl Search<'_> {
    pub(super) fn best(&self) -> (Tiling, Score) {
        let stages = self.pricing.stages;
        let whole = Tiling { band: Band::Scaled(1), tiles: [1; 2], crews: 1, team: 1 };
        let mut best = (whole, Score { excess: f64::INFINITY, time: f64::INFINITY });
        let mut strips: Vec<(usize, Vec<Range<usize>>)> = Vec::new();
        let banded: Vec<_> = self.bands().map(|band| (band, self.ring_heights(band))).collect();
        let mut across = 1;
        loop {
            let (columns, earlier) = (stages.typical_ranges(1, across), best.1);
            for (down, crews, team) in self.divisions(across) {
                if strips.iter().all(|(count, _)| *count != down) {
                    strips.push((down, stages.typical_ranges(0, down)));
                }
                let Some((_, rows)) = strips.iter().find(|(count, _)| *count == down) else {
                    continue;
                };
                for (band, (bands, heights)) in &banded {
                    let tiling = Tiling { band: *band, tiles: [down, across], crews, team };
                    let score = self.score(tiling, rows, &columns, bands, heights);
                    if score < best.1 {
                        best = (tiling, score);
                    }
                }
            }
            // Narrower tiles pay only once their rings fit a cache, so one bad width proves nothing.
            let row_bytes = self.row_bytes(&columns, &banded[0].1.1);
            let may_gain = best.1.excess > 0.0
                || best.1 < earlier && self.room.is_finite()
                || row_bytes > self.pricing.prices.l2_size as f64 / 4.0;
            across = if across < 2 { 2 } else { across + (1 << (across.ilog2() - 1)) };
            if stages.list.len() == 1 || !may_gain || stages.extent(1) / across < LEAST_WIDTH {
                return best;
            }
        }
    }

    fn row_bytes(&self, columns: &[Range<usize>], heights: &[usize]) -> f64 {
        let stages = self.pricing.stages.list.iter().zip(columns).zip(heights);
        stages
            .map(|((stage, columns), &rows)| {
                (stage.channels * columns.len()) as f64 * rows as f64 * 4.0
            })
            .sum()
    }

    fn bands(&self) -> impl Iterator<Item = Band> {
        let stages = self.pricing.stages;
        let tallest = stages.extent(0);
        let heights = if let Some(rows) = self.forced_band {
            vec![Band::Fixed(rows)]
        } else if let [stage] = &stages.list[..] {
            let time =
                stage.operation.time(self.pricing.prices, [stage.channels, tallest, stage.size[1]]);
            let rows = (tallest as f64 * LONGEST_BAND / time).clamp(1.0, tallest as f64);
            vec![Band::Fixed(rows as usize)]
        } else {
            let least = stages.list.iter().map(|stage| stage.operation.tile()).min().unwrap_or(1);
            let doubling = (least.ilog2()..7).map(|doublings| 1 << doublings);
            doubling.take_while(|&rows| rows < 2 * tallest).map(Band::Scaled).collect()
        };
        let is_empty = heights.is_empty();
        heights.into_iter().chain(is_empty.then_some(Band::Scaled(tallest)))
    }

    /// The bands, and the rows of each ring as judged by a few steps in the middle of the image.
    fn ring_heights(&self, band: Band) -> (Vec<usize>, Vec<usize>) {
        const STEPS: usize = 4;
        let stages = self.pricing.stages;
        let (bands, mut heights) = (stages.bands(band), vec![0; stages.list.len()]);
        if stages.list.len() > 1 {
            Walk::new(stages, &stages.ranges(0, 1, 3), &bands).size_rings(STEPS, &mut heights);
            // A third of a small image may be less than a band.
            for (height, (stage, &band)) in heights.iter_mut().zip(stages.list.iter().zip(&bands)) {
                *height = if stage.output.is_some() { 0 } else { band.max(*height) };
            }
        }
        (bands, heights)
    }

    /// Strips, crews and the size of their teams, for tiles that are `across` to a row.
    fn divisions(&self, across: usize) -> Vec<(usize, usize, usize)> {
        let (stages, workers) = (self.pricing.stages, self.workers);
        let tallest = stages.sinks().map(|(_, sink)| sink.size[0]).max().unwrap_or(1);
        let per_strip = stages.batch * across;
        let mut divisions = vec![(1, 1, 1)];
        let halvings = (0..=workers.ilog2()).map(|halvings| workers >> halvings);
        for crews in halvings.filter(|_| workers > 1) {
            let (team, fewest) = (workers / crews, crews.div_ceil(per_strip));
            let even = crews / gcd(crews, per_strip);
            let finer = if crews > 1 { [2 * even, 4 * even] } else { [1; 2] };
            for down in [fewest, even].into_iter().chain(finer) {
                let down = down.min(tallest);
                let division = (down, crews.min(down * per_strip), team);
                if !divisions.contains(&division) {
                    divisions.push(division);
                }
            }
        }
        divisions
    }

    fn score(
        &self,
        tiling: Tiling,
        rows: &[Range<usize>],
        columns: &[Range<usize>],
        bands: &[usize],
        heights: &[usize],
    ) -> Score {
        let stages = self.pricing.stages;
        let size = |at: usize| [rows[at].len(), columns[at].len()];
        let ring = |(at, stage)| Ring::new(stage, bands[at], heights[at], size(at));
        let rings: Vec<Ring> = stages.list.iter().enumerate().map(ring).collect();
        let time =
            self.pricing.time(tiling, &Tile { rows, columns, bands, rings: &rings }, |_, _| ());
        if self.room.is_infinite() {
            return Score { excess: 0.0, time };
        }
        let scratch = stages.list.iter().enumerate().map(|(at, stage)| {
            stage.scratch_len([bands[at].min(size(at)[0]), size(at)[1]], &rings, false)
        });
        let scratch = scratch.max().unwrap_or(0) as f64 * tiling.team as f64;
        let crew = scratch + rings.iter().map(|ring| ring.len() as f64).sum::<f64>();
        let bytes = crew * (tiling.crews * size_of::<f32>()) as f64;
        Score { excess: (bytes - self.room).max(0.0), time }
    }
}

fn gcd(one: usize, other: usize) -> usize {
    if other == 0 { one } else { gcd(other, one % other) }
}
