//! Operations that move or interpolate elements, split by band.

use bandwise_band::{Origins, Pad, PixelShuffle, Resize, concat, concat_shape};
use bandwise_plan::{Load, Plan, Stream};
use bandwise_storage::Element;
use bandwise_view::{Shape, View, ViewMut};

use super::tile::Tile;
use super::{Executor, check_output};
use crate::Error;
use crate::error::invalid;

/// The lengths of a batch of images.
pub(crate) fn image_shape(operation: &'static str, shape: &[usize]) -> Result<[usize; 4], Error> {
    shape.try_into().map_err(|_| {
        invalid(operation, format_args!("input {shape:?} must be [batch, channels, rows, columns]"))
    })
}

fn moving<T>() -> Load {
    Load::new().bytes((2 * size_of::<T>()) as f64)
}

fn origins(tile: &Tile<'_>) -> Origins {
    Origins::new([0; 2], [tile.start(2), tile.start(3)])
}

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
    ) -> Result<Plan, Error> {
        let [images, channels, ..] = image_shape("resize", input.shape())?;
        let [rows, columns] = resize.output_size();
        check_output("resize", out.shape(), &[images, channels, rows, columns])?;
        let work = Stream::new("resize", out.shape(), out.strides(), moving::<T>().operations(2.0));
        Tile::walk(self.plan_stream(&work), out, &|tile, out| {
            Ok(resize.compute(self.isa(), tile.of_leading(&input, 2)?, out, origins(tile))?)
        })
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
    ) -> Result<Plan, Error> {
        let name = "pixel_shuffle";
        let [images, channels, ..] = image_shape(name, input.shape())?;
        let [rows, columns] = shuffle.output_size();
        check_output(
            name,
            out.shape(),
            &[images, shuffle.output_channels(channels)?, rows, columns],
        )?;
        let work = Stream::new(name, out.shape(), out.strides(), moving::<T>().operations(4.0));
        Tile::walk(self.plan_stream(&work.whole_axis(1)), out, &|tile, out| {
            Ok(shuffle.compute(tile.of_leading(&input, 1)?, out, origins(tile))?)
        })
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
    ) -> Result<Plan, Error> {
        check_output("pad", out.shape(), &pad.output_shape())?;
        let corner = Shape::from_elem(0, out.rank());
        let plan = self.plan_stream(&Stream::new("pad", out.shape(), out.strides(), moving::<T>()));
        Tile::walk(plan, out, &|tile, out| {
            let origin: Shape = (0..out.rank()).map(|axis| tile.start(axis)).collect();
            Ok(pad.compute(self.isa(), input.clone(), &corner, out, &origin, value)?)
        })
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
    ) -> Result<Plan, Error> {
        check_output("concat", out.shape(), &concat_shape(inputs.iter().map(View::shape), axis)?)?;
        let work = Stream::new("concat", out.shape(), out.strides(), moving::<T>());
        Tile::walk(self.plan_stream(&work), out, &|tile, out| {
            let parts = inputs.iter().map(|input| tile.of_axes(input, |cut| cut != axis));
            let parts = parts.collect::<Result<Vec<_>, _>>()?;
            Ok(concat(self.isa(), &parts, axis, out, tile.start(axis))?)
        })
    }
}
