//! Convolution of volumes.

use bandwise_conv::Geometry;
use bandwise_plan::Plan;
use bandwise_view::{Shape, View, ViewMut};

use super::Conv3d;
use crate::Result;
use crate::error::require;
use crate::executor::checks::{check_output, volume_shape};
use crate::executor::{Executor, stage_input};
use crate::stages::{Held, VolumeConv, VolumeFilter, VolumeFrame, VolumeGeometry};

impl Conv3d<'_> {
    /// Packs weights that have three spatial axes, as [`pack`](Self::pack) does for fewer.
    ///
    /// # Errors
    /// If the weights do not fit these options, or the memory cannot be had.
    pub fn pack_volume<'w>(&self, weights: impl Into<View<'w, f32>>) -> Result<VolumeFilter> {
        let default = VolumeGeometry { planar: Geometry::new(), stride: 1, dilation: 1 };
        Ok(VolumeFilter::new(weights.into(), self.volume_geometry(default))?)
    }

    /// The shape of the result for a batch of volumes of this shape.
    ///
    /// # Errors
    /// If the input, the filter and these options do not fit each other.
    pub fn volume_shape(&self, input: &[usize], filter: &VolumeFilter) -> Result<Shape> {
        let stage = self.stage(input, filter)?;
        Ok(Shape::from_slice(&result_shape(input[0], &stage)))
    }

    /// The geometry that these options set, with the rest taken from `base`.
    fn volume_geometry(&self, base: VolumeGeometry) -> VolumeGeometry {
        let stride = self.stride.map_or(base.stride, |[depth, ..]| depth);
        let dilation = self.dilation.map_or(base.dilation, |[depth, ..]| depth);
        VolumeGeometry { planar: self.geometry(base.planar), stride, dilation }
    }

    /// Checks that the filter and an input of this shape fit these options, and gives the stage,
    /// still without its epilogue.
    fn stage<'f>(&self, shape: &[usize], filter: &'f VolumeFilter) -> Result<VolumeConv<'f>> {
        let packed = filter.geometry();
        let wanted = self.volume_geometry(packed);
        let name = Self::name(wanted.planar);
        require!(wanted == packed, name, "the filter was packed for {packed:?}, not {wanted:?}");

        let [_, channels, input @ ..] = volume_shape(name, shape)?;
        let expected = filter.input_channels();
        require!(
            channels == expected,
            name,
            "input {shape:?} has {channels} channels, but weights {:?} expect {expected}",
            filter.shape()
        );

        let Self { padding, output_padding, winograd, .. } = *self;
        let frame = VolumeFrame { input, padding, output_padding, winograd };
        Ok(VolumeConv::new(Held::Borrowed(filter), frame)?)
    }
}

fn result_shape(batch: usize, stage: &VolumeConv<'_>) -> [usize; 5] {
    let [depth, rows, columns] = stage.output;
    [batch, stage.filter.output_channels(), depth, rows, columns]
}

impl Executor {
    /// Writes a convolution of volumes, whose shape is given by [`Conv3d::volume_shape`].
    ///
    /// The rows and columns of `out` must lie as one axis would, as they do in any dense tensor
    /// that is row-major or channels-last.
    ///
    /// # Errors
    /// If the shapes and options do not fit each other, or memory cannot be had.
    pub fn conv3d(
        &self,
        input: View<'_, f32>,
        filter: &VolumeFilter,
        options: &Conv3d<'_>,
        out: ViewMut<'_, f32>,
    ) -> Result<Plan> {
        let name = Conv3d::name(filter.geometry().planar);
        let mut stage = options.stage(input.shape(), filter)?;
        let shape = result_shape(input.shape()[0], &stage);
        check_output(name, out.shape(), &shape)?;
        stage.epilogue = options.epilogue.for_stage(name, filter.output_channels())?;

        let mut operands = vec![self.flat_volumes(input)?];
        for residual in options.epilogue.residuals(name, &shape) {
            operands.push(self.flat_volumes(residual?)?);
        }
        let mut inputs: Vec<_> =
            operands.iter().map(|operand| stage_input(operand.view())).collect();

        let [batch, channels, depth, rows, columns] = shape;
        let out = out.reshape(&[batch, channels, depth, rows * columns])?;
        self.run(&stage, &mut inputs, &mut [out.into()])
    }
}
