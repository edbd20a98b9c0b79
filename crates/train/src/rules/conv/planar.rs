//! The description of a convolution over two axes, with all its options resolved.

use bandwise_conv::Geometry;
use bandwise_graph::op::{self, Padding};
use bandwise_graph::shaped::Convolution;
use bandwise_graph::{Op, Value};

use crate::builder::Builder;
use crate::error::Result;

/// A convolution over two axes, ordinary or transposed. Each array is for `[rows, columns]`.
#[derive(Clone, Copy)]
pub(super) struct PlanarConv {
    pub(super) geometry: Geometry,
    pub(super) pad_before: [usize; 2],
    pub(super) pad_after: [usize; 2],
    /// How much a transposed convolution lengthens each axis of its output, at the end.
    pub(super) output_padding: [usize; 2],
}

impl PlanarConv {
    /// What a convolution of any rank does along its rows and columns.
    pub(super) fn new(convolution: &Convolution) -> Self {
        let [_depth, [top, bottom], [left, right]] = convolution.frame.padding;
        let [_depth, extra_rows, extra_columns] = convolution.frame.output_padding;
        Self {
            geometry: convolution.geometry.planar,
            pad_before: [top, left],
            pad_after: [bottom, right],
            output_padding: [extra_rows, extra_columns],
        }
    }

    /// Adds this convolution as a node. `inputs` are the images, the weights, and the bias if any.
    pub(super) fn apply(self, builder: &mut Builder, inputs: &[Value]) -> Result<Value> {
        let Geometry { stride, dilation, groups, transposed, .. } = self.geometry;
        let padding = Padding::Explicit(self.pad_before.into_iter().zip(self.pad_after).collect());
        let op = if transposed {
            let options = op::ConvTranspose::new()
                .strides(stride)
                .dilations(dilation)
                .groups(groups)
                .padding(padding)
                .output_padding(self.output_padding);
            Op::ConvTranspose(options)
        } else {
            let options =
                op::Conv::new().strides(stride).dilations(dilation).groups(groups).padding(padding);
            Op::Conv(options)
        };
        builder.apply(op, inputs)
    }
}
