//! Prices one way of scheduling a chain.

use std::ops::Range;

use bandwise_plan::Prices;

use super::stages::{Source, Stage, Stages};
use super::tiling::{Ring, Tiling};

const FLOAT: f64 = size_of::<f32>() as f64;
/// The part of a cache that a working set can count on, since sets do not fill evenly.
const USABLE: f64 = 0.75;

/// Into how many parts a team cuts the channels, rows and columns of a band.
pub(super) type Split = [usize; 3];

/// What one typical tile computes.
pub(super) struct Tile<'a> {
    pub(super) rows: &'a [Range<usize>],
    pub(super) columns: &'a [Range<usize>],
    pub(super) bands: &'a [usize],
    pub(super) rings: &'a [Ring],
}

pub(super) struct Pricing<'a> {
    pub(super) prices: &'a Prices,
    pub(super) stages: &'a Stages,
    /// The bytes of the filters of the whole model, which push each other out of cache.
    pub(super) model_bytes: f64,
}

/// The working sets of a chain, in bytes.
struct Footprint {
    /// What one worker touches between two bands of a stage.
    cycle: f64,
    /// The inputs and outputs of the chain, over the whole batch.
    outside: f64,
}

impl Pricing<'_> {
    /// The time of the whole chain. `record` is told each stage's split and its part of the time.
    pub(super) fn time(
        &self,
        tiling: Tiling,
        tile: &Tile,
        mut record: impl FnMut(Split, f64),
    ) -> f64 {
        let (prices, footprint) = (self.prices, self.footprint(tiling, tile));
        let tiles = self.stages.batch * tiling.tiles[0] * tiling.tiles[1];
        // The last worker is late by a part of whatever it was given last.
        let late = if tiling.crews * tiling.team == 1 { 0.0 } else { prices.jitter };
        let turns = tiles.div_ceil(tiling.crews) as f64;
        let turns = if tiling.team > 1 { turns * (1.0 + late) } else { turns + late };
        let mut total = self.fork(tiling.crews) + turns * prices.leaf;
        for (at, stage) in self.stages.list.iter().enumerate() {
            let (height, width) = (tile.rows[at].len(), tile.columns[at].len());
            let band = [stage.channels, tile.bands[at].min(height), width];
            if height == 0 || width == 0 {
                record([1; 3], 0.0);
                continue;
            }
            let bands = height.div_ceil(band[1]) as f64;
            let priced = |split: Split| {
                let each = self.band_time(at, part(stage, band, split), tiling, tile, &footprint);
                let call = self.fork(split.iter().product()) + 2.0 * prices.leaf;
                // The first band finds its weights wherever the rest of the model left them.
                let weights = stage.operation.weight_bytes(band[0].div_ceil(split[0]));
                let first = overlapped(each, weights * self.byte(self.model_bytes)) - each;
                (split, (each * height as f64 / band[1] as f64 + call * bands) * turns + first)
            };
            let best =
                splits(stage, band, tiling.team).map(priced).min_by(|a, b| a.1.total_cmp(&b.1));
            let (split, time) = best.unwrap_or_default();
            record(split, time);
            total += time;
        }
        total
    }

    fn fork(&self, workers: usize) -> f64 {
        // Workers that were busy a moment ago are still looking for work, and need no waking.
        const AWAKE: f64 = 0.4;
        f64::from(workers.next_power_of_two().ilog2())
            * (self.prices.leaf + AWAKE * self.prices.wake)
    }

    fn footprint(&self, tiling: Tiling, tile: &Tile) -> Footprint {
        let mut footprint = Footprint { cycle: 0.0, outside: 0.0 };
        for (at, stage) in self.stages.list.iter().enumerate() {
            let elements = |channels: usize, [rows, columns]: [usize; 2]| {
                channels as f64 * rows as f64 * columns as f64 * FLOAT
            };
            let band = [tile.bands[at].min(tile.rows[at].len()), tile.columns[at].len()];
            let mut touched = match stage.output {
                Some(_) => elements(stage.channels, band),
                None => tile.rings[at].len() as f64 * FLOAT,
            };
            footprint.outside += stage.output.map_or(0.0, |_| elements(stage.channels, stage.size));
            for (operand, pieces) in stage.operands.iter().enumerate() {
                for (_, channels) in pieces.iter().filter(|it| matches!(it.0, Source::Input(_))) {
                    touched += elements(channels.len(), window(stage, operand, band));
                    footprint.outside +=
                        elements(channels.len(), window(stage, operand, stage.size));
                }
            }
            footprint.cycle +=
                touched / tiling.team as f64 + stage.operation.weight_bytes(stage.channels);
        }
        footprint.outside *= self.stages.batch as f64;
        footprint
    }

    /// The time of one worker's part of one band.
    fn band_time(
        &self,
        at: usize,
        part @ [channels, rows, columns]: [usize; 3],
        tiling: Tiling,
        tile: &Tile,
        footprint: &Footprint,
    ) -> f64 {
        let (stage, prices) = (&self.stages.list[at], self.prices);
        let workers = (tiling.crews * tiling.team) as f64;
        let written = channels as f64 * rows as f64 * columns as f64 * FLOAT;
        let weights = stage.operation.weight_bytes(channels);
        // Bytes that were made just now, that wait a whole cycle, and that lie outside the chain.
        let (mut fresh, mut waiting, mut outside, mut shared) = (0.0, 0.0, 0.0, 0.0);
        // A store reads its line and, later, writes it back.
        *if stage.output.is_some() { &mut outside } else { &mut waiting } += 1.5 * written;
        if stage.output.is_some() {
            // The workspace is used again and again, so a line may be with any of the workers.
            shared += written * (1.0 - 1.0 / workers);
        }
        for (operand, pieces) in stage.operands.iter().enumerate() {
            let [height, width] = window(stage, operand, [rows, columns]);
            let advance = (window(stage, operand, [2 * rows, columns])[0].saturating_sub(height))
                .clamp(1, height.max(1));
            let own = if operand == 0 && !stage.operation.keeps_channels() {
                stage.channels
            } else {
                channels
            };
            for (source, piece) in pieces {
                let row = (piece.len() * width) as f64 * FLOAT * own as f64 / stage.channels as f64;
                let (new, halo) =
                    (row * advance as f64, row * height.saturating_sub(advance) as f64);
                match *source {
                    Source::Stretched(_) => continue,
                    Source::Input(_) => outside += new,
                    Source::Stage(producer)
                        if producer + 1 == at || tile.rings[producer].rows <= 2 * height =>
                    {
                        fresh += new
                    }
                    Source::Stage(_) => waiting += new,
                }
                waiting += halo;
                if channels < stage.channels {
                    shared += new;
                }
            }
        }
        let near = fresh + outside + waiting + weights;
        let far = self.byte(footprint.cycle.max(near));
        let repeated = if tile.rows[at].len() > rows { weights } else { 0.0 };
        let traffic = fresh * self.byte(near)
            + (waiting + repeated) * far
            + outside
                * self.byte(footprint.outside / workers).max(self.shared_byte(footprint.outside))
            + shared * prices.transfer_byte;
        overlapped(stage.operation.time(prices, part), traffic) + rows as f64 * prices.run
    }

    /// The price of a byte of a working set, which rises smoothly as each cache overflows.
    fn byte(&self, footprint: f64) -> f64 {
        let prices = self.prices;
        let near =
            prices.l2_byte + (prices.l3_byte - prices.l2_byte) * missed(footprint, prices.l2_size);
        near.max(self.shared_byte(footprint))
    }

    fn shared_byte(&self, footprint: f64) -> f64 {
        let prices = self.prices;
        match missed(footprint, prices.l3_size) {
            0.0 => 0.0,
            missed => prices.l3_byte + (prices.memory_byte - prices.l3_byte) * missed,
        }
    }
}

fn missed(footprint: f64, cache: usize) -> f64 {
    (footprint / (USABLE * cache as f64) - 1.0).clamp(0.0, 1.0)
}

/// Arithmetic and traffic go on together, but never quite hide each other.
pub(crate) fn overlapped(arithmetic: f64, traffic: f64) -> f64 {
    arithmetic.max(traffic) + 0.5 * arithmetic.min(traffic)
}

/// The rows and columns of an operand under a region of this size, away from the image's edges.
fn window(stage: &Stage, operand: usize, size: [usize; 2]) -> [usize; 2] {
    [0, 1].map(|axis| {
        let (len, tile) = (size[axis].min(stage.size[axis]), stage.operation.tile());
        let start = (stage.size[axis] - len) / 2 / tile * tile;
        stage.operation.needs(operand, axis, start..start + len).len()
    })
}

impl Stage {
    /// The multiples at which channels, rows and columns are cut.
    pub(super) fn units(&self) -> [usize; 3] {
        let tile = self.operation.tile();
        [self.operation.channel_step().unwrap_or(self.channels), tile, tile]
    }
}

/// The largest part of a region.
fn part(stage: &Stage, region: [usize; 3], split: Split) -> [usize; 3] {
    let units = stage.units();
    [0, 1, 2].map(|axis| {
        (region[axis].div_ceil(units[axis]).div_ceil(split[axis]) * units[axis]).min(region[axis])
    })
}

/// The ways worth pricing in which a team can share a region, and the way of not sharing it.
fn splits(stage: &Stage, region: [usize; 3], team: usize) -> impl Iterator<Item = Split> {
    let (units, is_flat) = (stage.units(), region[1] < stage.size[0]);
    let [channels, rows, columns] = [0, 1, 2].map(|axis| region[axis].div_ceil(units[axis]));
    let doublings = (0..=team.ilog2()).map(move |doublings| team >> doublings);
    let shared = doublings.filter(move |_| team > 1).map(move |by_channel| {
        let by_channel = by_channel.min(channels);
        let by_pixel = team / by_channel;
        // A band is cut across, so that a worker finds the halo of the next in its own cache.
        if is_flat {
            let across = by_pixel.min(columns);
            [by_channel, (by_pixel / across).min(rows), across]
        } else {
            let down = by_pixel.min(rows);
            [by_channel, down, (by_pixel / down).min(columns)]
        }
    });
    shared.chain([[1; 3]])
}
