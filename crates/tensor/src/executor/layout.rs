//! Operations that move or interpolate elements, split by band.

use bandwise_band::{Pad, PixelShuffle, Resize, concat, concat_shape};
use bandwise_plan::Plan;
use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use super::checks::{check_output, image_shape};
use super::{Executor, stage_input};
use crate::Result;
use crate::stages::{self, Held, PadValue, Simple};

impl Executor {
    /// Resizes or upsamples the rows and columns of NCHW images.
    ///
    /// # Errors
    /// If the shapes do not fit `resize`, or it interpolates and `T` is not `f32` or `f64`.
    pub fn resize<T: Element>(
        &self,
        input: View<'_, T>,
        resize: &Resize,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let [images, channels, ..] = image_shape("resize", input.shape())?;
        let [rows, columns] = resize.output_size();
        check_output("resize", out.shape(), &[images, channels, rows, columns])?;
        self.run(resize, &mut [stage_input(input)], &mut [out.into()])
    }

    /// Moves the channels of NCHW images into blocks of pixels, or back.
    ///
    /// # Errors
    /// If the shapes do not fit `shuffle`.
    pub fn pixel_shuffle<T: Element>(
        &self,
        input: View<'_, T>,
        shuffle: &PixelShuffle,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let name = "pixel_shuffle";
        let [images, channels, ..] = image_shape(name, input.shape())?;
        let [rows, columns] = shuffle.output_size();
        let channels = shuffle.output_channels(channels)?;
        check_output(name, out.shape(), &[images, channels, rows, columns])?;
        self.run(shuffle, &mut [stage_input(input)], &mut [out.into()])
    }

    /// Pads or crops any axes. Only constant padding uses `value`.
    ///
    /// # Errors
    /// If the shapes do not fit `pad`.
    pub fn pad<T: Element>(
        &self,
        input: View<'_, T>,
        pad: &Pad,
        value: T,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        check_output("pad", out.shape(), &pad.output_shape())?;
        let stage = stages::Pad { pad: Held::Borrowed(pad), value: PadValue::new(value) };
        self.run(&stage, &mut [stage_input(input)], &mut [out.into()])
    }

    /// Joins `inputs` along `axis`.
    ///
    /// # Errors
    /// If there is no input or no such axis, or the shapes differ on another axis.
    pub fn concat<T: Element>(
        &self,
        inputs: &[View<'_, T>],
        axis: usize,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let shape = concat_shape(inputs.iter().map(View::shape), axis)?;
        check_output("concat", out.shape(), &shape)?;
        // Joining only moves elements, so it is priced with no operations.
        let stage = Simple::new("concat", 0.0, |mut call| {
            let parts = (0..inputs.len()).map(|input| call.input::<T>(input));
            let parts = parts.collect::<Result<Vec<_>, _>>()?;
            concat(call.isa(), &parts, axis, call.output()?, call.region()[axis].start)
        });
        let mut inputs: Vec<_> = inputs.iter().map(stage_input).collect();
        self.run(&stage.reading_whole(axis), &mut inputs, &mut [out.into()])
    }
}
