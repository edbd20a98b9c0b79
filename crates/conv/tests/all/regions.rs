//! Computes a case in several regions, each from just the input that it needs.

use std::ops::Range;

use bandwise_conv::{Convolution, Patch, Target};
use bandwise_simd::Isa;
use bandwise_view::{Layout, View, ViewMut};

use crate::case::{Case, Epilogue, RESIDUAL, indices, value};

/// How the channels of each operand lie in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Orders {
    pub(crate) input: Order,
    pub(crate) residual: Order,
    pub(crate) output: Order,
}

impl Orders {
    pub(crate) const fn all(order: Order) -> Self {
        Self { input: order, residual: order, output: order }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Order {
    ChannelsFirst,
    ChannelsLast,
}

/// How a case is cut and laid out. No choice here may change a bit of the result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrangement {
    /// Where the output's channels, rows and columns are cut, modulo their lengths.
    pub(crate) cuts: [usize; 3],
    /// Where the input's channels are cut into two patches, modulo their number.
    pub(crate) input_cut: usize,
    pub(crate) orders: Orders,
    /// Whether the input and the residual are rings of rows.
    pub(crate) rolling: bool,
}

impl Arrangement {
    pub(crate) const WHOLE: Self = Self {
        cuts: [0; 3],
        input_cut: 0,
        orders: Orders::all(Order::ChannelsLast),
        rolling: false,
    };

    /// Cuts on every axis, with the input in two rings.
    pub(crate) const IN_PIECES: Self =
        Self { cuts: [1, 5, 3], input_cut: 37, rolling: true, ..Self::WHOLE };
}

/// Exactly one region of an image, in an allocation of its own.
struct RegionBuffer {
    data: Vec<f32>,
    layout: Layout,
    origin: [usize; 2],
    rolling: bool,
}

impl RegionBuffer {
    fn new(
        values: impl Fn([usize; 3]) -> f32,
        region: &[Range<usize>; 3],
        order: Order,
        rolling: bool,
    ) -> Self {
        let [channels, rows, columns] = region;
        let axes = match order {
            Order::ChannelsFirst => [0, 1, 2],
            Order::ChannelsLast => [1, 2, 0],
        };
        let layout = Layout::dense(&[channels.len(), rows.len(), columns.len()], &axes).unwrap();
        let top = if rolling { 0 } else { rows.start };

        let mut data = vec![f32::NAN; layout.len()];
        for [channel, row, column] in indices(region) {
            let index =
                [channel - channels.start, (row - top) % rows.len(), column - columns.start];
            data[layout.position(&index).unwrap()] = values([channel, row, column]);
        }
        Self { data, layout, origin: [top, columns.start], rolling }
    }

    fn view(&self) -> View<'_, f32> {
        View::from_layout(&self.data, self.layout.clone()).unwrap()
    }

    fn patch(&self) -> Patch<'_> {
        let patch = Patch::new(self.view()).at(self.origin);
        if self.rolling { patch.rolling() } else { patch }
    }
}

/// The parts of `0..len` before and after a cut, unless they are empty.
fn halves(len: usize, cut: usize) -> impl Iterator<Item = Range<usize>> {
    [0..cut, cut..len].into_iter().filter(|half| !half.is_empty())
}

impl Case {
    /// The row-major result, or `None` if the layer is refused.
    pub(crate) fn compute(&self, isa: Isa, arrangement: Arrangement) -> Option<Vec<f32>> {
        let filter = self.filter();
        Some(self.compute_with(self.layer(&filter)?, filter.channel_step(), isa, arrangement))
    }

    /// The row-major result of this case's `layer`, which does not have its epilogue yet.
    pub(crate) fn compute_with(
        &self,
        layer: Convolution<'_>,
        channel_step: usize,
        isa: Isa,
        arrangement: Arrangement,
    ) -> Vec<f32> {
        let bias = self.bias();
        let layer = match self.epilogue.activation() {
            Some(activation) => layer.bias(&bias).activation(activation),
            None => layer,
        };
        let [height, width] = layer.output_size();
        let [channel_cut, row_cut, column_cut] = arrangement.cuts;
        let channel_cut = channel_cut % self.outputs.div_ceil(channel_step) * channel_step;

        let mut result = vec![f32::NAN; self.outputs * height * width];
        for channels in halves(self.outputs, channel_cut) {
            for rows in halves(height, row_cut % height) {
                for columns in halves(width, column_cut % width) {
                    let region = [channels.clone(), rows.clone(), columns];
                    let values = self.compute_region(&layer, isa, arrangement, &region);
                    for ([channel, row, column], value) in indices(&region).zip(values) {
                        result[(channel * height + row) * width + column] = value;
                    }
                }
            }
        }
        result
    }

    /// The row-major values of one region, computed with no more scratch than the layer asks for.
    fn compute_region(
        &self,
        layer: &Convolution<'_>,
        isa: Isa,
        Arrangement { input_cut, orders, rolling, .. }: Arrangement,
        region: &[Range<usize>; 3],
    ) -> Vec<f32> {
        let [_, rows, columns] = region.clone();
        let input_rows = layer.input_range(0, rows);
        let input_columns = layer.input_range(1, columns);
        let mut inputs = Vec::new();
        for channels in halves(self.inputs, input_cut % self.inputs) {
            let needed = [channels, input_rows.clone(), input_columns.clone()];
            inputs.push(RegionBuffer::new(
                |index| self.input(index),
                &needed,
                orders.input,
                rolling,
            ));
        }
        let patches: Vec<Patch<'_>> = inputs.iter().map(RegionBuffer::patch).collect();

        let residual =
            RegionBuffer::new(|index| value(RESIDUAL, index), region, orders.residual, rolling);
        let mut out = RegionBuffer::new(|index| value(0, index), region, orders.output, false);
        let view = ViewMut::from_layout(&mut out.data, out.layout.clone()).unwrap();
        let target = Target::new(view).at(region.clone().map(|range| range.start));
        let target = match self.epilogue {
            Epilogue::None | Epilogue::BiasRelu | Epilogue::BiasTanh => target,
            Epilogue::BiasResidualRelu => target.residual(residual.patch()),
            Epilogue::BiasReluResidual | Epilogue::BiasTanhResidual => {
                target.residual_after(residual.patch())
            }
        };

        let shape = region.clone().map(|range| range.len());
        let mut scratch_len = layer.channels_last_scratch_len(shape, patches.len());
        if orders != Orders::all(Order::ChannelsLast) {
            scratch_len = scratch_len.max(layer.scratch_len(shape));
        }
        layer.compute(isa, &patches, target, &mut vec![f32::NAN; scratch_len]).unwrap();
        out.view().to_vec()
    }
}
