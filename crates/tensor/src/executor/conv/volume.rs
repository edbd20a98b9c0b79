//! Convolution of volumes.

use super::*;
use crate::executor::{flat_volumes, volume_shape};
use crate::stages::{VolumeConv, VolumeFilter, VolumeFrame, VolumeGeometry};

impl Conv3d<'_> {
    /// As [`pack`](Self::pack), for weights with three spatial axes.
    ///
    /// # Errors
    /// If the weights do not fit these options, or the memory cannot be had.
    pub fn pack_volume<'w>(&self, weights: impl Into<View<'w, f32>>) -> Result<VolumeFilter> {
        let usual = VolumeGeometry { planar: Geometry::new(), stride: 1, dilation: 1 };
        Ok(VolumeFilter::new(weights.into(), self.volume_geometry(usual))?)
    }

    /// As [`output_shape`](Self::output_shape), for volumes.
    ///
    /// # Errors
    /// If the input, the filter and these options do not fit each other.
    pub fn volume_shape(&self, input: &[usize], filter: &VolumeFilter) -> Result<Shape> {
        Ok(self.stage(input, filter)?.1)
    }

    fn volume_geometry(&self, base: VolumeGeometry) -> VolumeGeometry {
        let stride = self.stride.map_or(base.stride, |[depth, ..]| depth);
        let dilation = self.dilation.map_or(base.dilation, |[depth, ..]| depth);
        VolumeGeometry { planar: self.geometry(base.planar), stride, dilation }
    }

    fn stage<'f>(
        &self,
        shape: &[usize],
        filter: &'f VolumeFilter,
    ) -> Result<(VolumeConv<'f>, Shape)> {
        let (packed, wanted) = (filter.geometry(), self.volume_geometry(filter.geometry()));
        let (name, [inputs, outputs]) = (Self::name(wanted.planar), filter.channels());
        require!(wanted == packed, name, "the filter was packed for {packed:?}, not {wanted:?}");
        let [batch, channels, input @ ..] = volume_shape(name, shape)?;
        let weights = filter.shape();
        require!(
            channels == inputs,
            name,
            "input {shape:?} has {channels} channels, but weights {weights:?} expect {inputs}"
        );
        let frame = VolumeFrame {
            input,
            padding: self.padding,
            extra: self.output_padding,
            winograd: self.winograd,
        };
        let stage = VolumeConv::new(Held::Lent(filter), frame)?;
        let shape = [batch, outputs].into_iter().chain(stage.output).collect();
        Ok((stage, shape))
    }
}

impl Executor {
    /// As [`conv`](Self::conv), for volumes. The rows and columns of `out` must lie as one axis
    /// would, as they do in any dense tensor that is row-major or channels-last.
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
        let (mut stage, shape) = options.stage(input.shape(), filter)?;
        check_output(name, out.shape(), &shape)?;
        let bias =
            options.bias.as_ref().map(|bias| bias_slice(name, bias, shape[1])).transpose()?;
        let [residual, residual_after] = options.residuals.each_ref().map(Option::is_some);
        stage.epilogue =
            Epilogue { bias, residual, activation: options.activation, residual_after };
        let residuals = options
            .residuals
            .iter()
            .flatten()
            .map(|it| stretched(name, "residual", it.clone(), &shape));
        let operands = [Ok(input)].into_iter().chain(residuals).collect::<Result<Vec<_>>>()?;
        let mut copies = [None, None, None];
        let inputs = operands
            .into_iter()
            .zip(&mut copies)
            .map(|(it, copy)| Ok(erased(flat_volumes(it, copy)?)));
        let out = out.reshape(&[shape[0], shape[1], shape[2], shape[3] * shape[4]])?;
        self.run(&stage, &mut inputs.collect::<Result<Vec<_>>>()?, &mut [out.into()])
    }
}
