//! Runs a chain: deals its tiles to crews, and each band of a tile to a crew's team.

use std::ops::Range;
use std::time::Instant;

use bandwise_simd::{Isa, LANES};
use bandwise_view::{Layout, View, ViewMut};
use smallvec::SmallVec;

use super::Chain;
use super::compute::{Held, Pieces, Region};
use super::cost::Split;
use super::deal::Hands;
use super::stages::{Source, Stage};
use super::walk::{Walk, share};
use crate::error::Fault;
use crate::monitor::Meter;
use crate::step::{Call, typed};

/// One tile of one image, with its share of each output.
struct Tile<'a> {
    image: usize,
    index: [usize; 2],
    outputs: SmallVec<[ViewMut<'a, f32>; 2]>,
}

struct Job<'a, 'data> {
    chain: &'a Chain,
    isa: Isa,
    meter: Meter<'a>,
    inputs: SmallVec<[View<'data, f32>; 4]>,
    tiles: usize,
    hands: Hands<Tile<'a>>,
}

impl Chain {
    pub(super) fn execute(&self, call: Call) -> Result<(), Fault> {
        let inputs = (0..call.inputs.len()).map(|position| call.input(position));
        let inputs = inputs.collect::<Result<_, _>>()?;
        let tiles = self.tiles(call.outputs.iter_mut().map(typed))?;
        let (isa, meter) = (call.executor.isa(), call.meter);
        let job = Job {
            chain: self,
            isa,
            meter,
            inputs,
            tiles: tiles.len(),
            hands: Hands::deal(tiles, self.tiling.crews),
        };
        job.crews(0..self.tiling.crews, call.scratch)
    }

    fn tiles<'a>(
        &self,
        outputs: impl Iterator<Item = Result<ViewMut<'a, f32>, Fault>>,
    ) -> Result<Vec<Tile<'a>>, Fault> {
        let [down, across] = self.tiling.tiles;
        let tile = |at: usize| {
            let index = [at / across % down, at % across];
            Tile { image: at / across / down, index, outputs: SmallVec::new() }
        };
        let mut tiles: Vec<Tile> = (0..self.stages.batch * down * across).map(tile).collect();
        for (position, output) in outputs.enumerate() {
            let sink = self.stages.sinks().find(|(_, stage)| stage.output == Some(position));
            let Some((_, stage)) = sink else { continue };
            let mut images = output?;
            for tiles in tiles.chunks_mut(down * across) {
                let image;
                (image, images) = images.split_at(0, 1)?;
                let mut strips = image.select(0, 0)?;
                for (index, tiles) in tiles.chunks_mut(across).enumerate() {
                    let mut strip;
                    (strip, strips) = strips.split_at(1, stage.share(0, index, down).len())?;
                    for (index, tile) in tiles.iter_mut().enumerate() {
                        let part;
                        (part, strip) = strip.split_at(2, stage.share(1, index, across).len())?;
                        tile.outputs.push(part);
                    }
                }
            }
        }
        Ok(tiles)
    }
}

impl Job<'_, '_> {
    fn crews(&self, crews: Range<usize>, scratch: &mut [f32]) -> Result<(), Fault> {
        if crews.len() > 1 {
            let (half, middle) = (crews.len() / 2, crews.start + crews.len() / 2);
            let (own, other) = scratch.split_at_mut(scratch.len() / crews.len() * half);
            let (own, other) = rayon::join(
                || self.crews(crews.start..middle, own),
                || self.crews(middle..crews.end, other),
            );
            return own.and(other);
        }
        while let Some(tile) = self.hands.next(crews.start) {
            self.tile(tile, scratch)?;
        }
        Ok(())
    }

    fn tile(&self, mut tile: Tile, mut scratch: &mut [f32]) -> Result<(), Fault> {
        let Chain { stages, tiling, bands, .. } = self.chain;
        let [rows, columns] =
            [0, 1].map(|axis| stages.ranges(axis, tile.index[axis], tiling.tiles[axis]));
        let mut rings: SmallVec<[ViewMut<f32>; 2]> = SmallVec::with_capacity(bands.len());
        for ((stage, ring), columns) in stages.list.iter().zip(&self.chain.rings).zip(&columns) {
            let memory;
            (memory, scratch) = scratch.split_at_mut(ring.len());
            let shape = [stage.channels, ring.rows, columns.len()];
            let layout =
                Layout::new(&shape, &[1, ring.row_stride as isize, stage.channels as isize], 0)?;
            rings.push(ViewMut::from_layout(memory, layout)?);
        }
        let per_worker = scratch.len() / tiling.team / LANES * LANES;

        let mut compute = |at: usize, band: Range<usize>, _: &[usize]| {
            let (stage, started) = (&stages.list[at], self.meter.is_timing().then(Instant::now));
            self.meter.check()?;
            let (earlier, later) = rings.split_at_mut(at);
            let ring = |at: usize| Held {
                view: earlier[at].view(),
                origin: [rows[at].start, columns[at].start],
            };
            let operands = self.operands(stage, tile.image, ring)?;
            let whole = stage.output.map_or(later[0].reborrow(), |at| tile.outputs[at].reborrow());
            let top = (band.start - rows[at].start) % whole.shape()[1];
            let out = whole.narrow(1, top..top + band.len())?;
            let region = [0..stage.channels, band, columns[at].clone()];
            let band = Band { stage, isa: self.isa, operands: &operands, per_worker };
            band.compute(region, self.chain.splits[at], out, scratch)?;
            started.into_iter().for_each(|started| self.meter.record(at, started.elapsed()));
            Ok::<_, Fault>(())
        };
        let mut walk = Walk::new(stages, &rows, bands);
        for step in 0..walk.steps() {
            walk.step(step, &mut compute)?;
            self.meter.advance(1.0 / (walk.steps() * self.tiles) as f64)?;
        }
        Ok(())
    }

    fn operands<'b>(
        &'b self,
        stage: &Stage,
        image: usize,
        ring: impl Fn(usize) -> Held<'b>,
    ) -> Result<SmallVec<[Pieces<'b>; 3]>, Fault> {
        let piece = |(source, channels): &(Source, Range<usize>)| {
            let whole = |view: View<'b, f32>| {
                view.select(0, image).map(|view| Held { view, origin: [0; 2] })
            };
            let held = match *source {
                Source::Stage(at) => ring(at),
                Source::Input(at) => whole(self.inputs[at].clone())?,
                Source::Stretched(at) => {
                    let shape =
                        [self.chain.stages.batch, stage.channels, stage.size[0], stage.size[1]];
                    whole(self.inputs[at].clone().stretch(&shape)?)?
                }
            };
            Ok(Held { view: held.view.narrow(0, channels.clone())?, ..held })
        };
        stage.operands.iter().map(|pieces| pieces.iter().map(piece).collect()).collect()
    }
}

/// One band of a stage, with what it reads.
struct Band<'a, 'data> {
    stage: &'a Stage,
    isa: Isa,
    operands: &'a [Pieces<'data>],
    per_worker: usize,
}

impl Band<'_, '_> {
    fn compute(
        &self,
        region: Region,
        split: Split,
        out: ViewMut<f32>,
        scratch: &mut [f32],
    ) -> Result<(), Fault> {
        if out.is_empty() {
            return Ok(());
        }
        // Pixels are halved first, so that a worker keeps its part of the image from band to band.
        let Some(axis) = (0..3).rfind(|&axis| split[axis] > 1) else {
            return self.stage.operation.compute(self.isa, self.operands, &region, out, scratch);
        };
        let half = split[axis] / 2;
        let middle = share(&region[axis], self.stage.units()[axis], half, split[axis]).start;
        let (own_out, other_out) = out.split_at(axis, middle - region[axis].start)?;
        let (mut own, mut other) = ((region.clone(), split), (region, split));
        (own.0[axis].end, own.1[axis]) = (middle, half);
        (other.0[axis].start, other.1[axis]) = (middle, split[axis] - half);
        let (own_scratch, other_scratch) =
            scratch.split_at_mut(own.1.iter().product::<usize>() * self.per_worker);
        let (own, other) = rayon::join(
            || self.compute(own.0, own.1, own_out, own_scratch),
            || self.compute(other.0, other.1, other_out, other_scratch),
        );
        own.and(other)
    }
}
