//! Resizing the rows and columns of images.

mod blend;
mod nearest;
mod options;
mod taps;

use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_storage::{Element, ElementType, with_element_type};
use bandwise_view::{View, ViewMut};

pub use self::options::{Coordinates, Interpolation, ResizeOptions, Rounding};
use self::taps::{Axis, Taps};
use crate::error::require;
use crate::plane::{Image, ImageMut};
use crate::region::check_region;
use crate::{Call, Error, Load, Origins, Result, Stage};

const NAME: &str = "resize";

/// A resize from one image size to another, ready to compute any region of its output.
///
/// Making one works out every row's and column's taps, so keep it for all the bands of an image.
/// Interpolation sums along columns and then along rows, from left to right, with separately
/// rounded products; the bits do not depend on the region, the strides or the instruction set.
/// Shrinking does not antialias.
///
/// ```
/// use bandwise_band::{Origins, Resize, ResizeOptions};
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let input = View::from_slice(&[0.0_f32, 4.0], &[1, 1, 1, 2])?;
/// let mut wider = [0.0; 4];
/// let output = ViewMut::from_slice(&mut wider, &[1, 1, 1, 4])?;
/// let resize = Resize::new([1, 2], [1, 4], ResizeOptions::linear())?;
/// resize.compute(Isa::best(), input, output, Origins::default())?;
/// assert_eq!(wider, [0.0, 1.0, 3.0, 4.0]);
/// # Ok::<(), bandwise_band::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    taps: [Taps; 2],
}

/// A checked request for part of a resize's output.
struct Request<'a> {
    rows: &'a Taps,
    columns: &'a Taps,
    /// The output's rows and columns.
    region: [Range<usize>; 2],
    input_origin: [usize; 2],
}

impl Resize {
    /// The most rows or columns that the input or the output can have.
    pub const MAX_SIDE: usize = 1 << 24;

    /// A resize between images of these `[rows, columns]`.
    ///
    /// # Errors
    /// If a side is above [`MAX_SIDE`](Self::MAX_SIDE), an empty side is to grow, a scale is not
    /// positive and finite, or the cubic coefficient is not finite.
    pub fn new(
        input_size: [usize; 2],
        output_size: [usize; 2],
        options: ResizeOptions,
    ) -> Result<Self> {
        let refuse = |why: String| {
            Err(Error::invalid(NAME, format!("from {input_size:?} to {output_size:?}: {why}")))
        };
        if input_size.iter().chain(&output_size).any(|&side| side > Self::MAX_SIDE) {
            return refuse(format!("a side can be at most {}", Self::MAX_SIDE));
        }
        if input_size.iter().zip(&output_size).any(|(&from, &to)| from == 0 && to > 0) {
            return refuse("an empty side has no pixel to take values from".into());
        }
        if let Some(scales) = options.scales
            && !scales.iter().all(|scale| scale.is_normal() && *scale > 0.0)
        {
            return refuse(format!("scales {scales:?} must be positive and finite"));
        }
        if let Interpolation::Cubic(a) = options.interpolation
            && !a.is_finite()
        {
            return refuse(format!("the cubic coefficient {a} must be finite"));
        }
        let taps = |side: usize| {
            let scale = options.scales.map(|scales| scales[side]);
            let axis = Axis { input_len: input_size[side], output_len: output_size[side], scale };
            Taps::new(axis, &options)
        };
        Ok(Self { taps: [taps(0)?, taps(1)?] })
    }

    /// Nearest upsampling, which repeats each pixel `factors` times down and across.
    ///
    /// # Errors
    /// If a factor is zero, or a side grows above [`MAX_SIDE`](Self::MAX_SIDE).
    pub fn upsample(input_size: [usize; 2], factors: [usize; 2]) -> Result<Self> {
        require!(!factors.contains(&0), "upsample", "factors {factors:?} must be positive");
        let output_size = [0, 1].map(|side| input_size[side].saturating_mul(factors[side]));
        Self::new(input_size, output_size, ResizeOptions::nearest())
    }

    /// The rows and columns of the whole input.
    pub fn input_size(&self) -> [usize; 2] {
        self.taps.each_ref().map(|taps| taps.input_len)
    }

    /// The rows and columns of the whole output.
    pub fn output_size(&self) -> [usize; 2] {
        self.taps.each_ref().map(Taps::output_len)
    }

    /// The input rows that these output rows need. Rows past the output's end need none.
    pub fn input_rows(&self, rows: Range<usize>) -> Range<usize> {
        self.taps[0].input_range(rows)
    }

    /// The input columns that these output columns need.
    pub fn input_columns(&self, columns: Range<usize>) -> Range<usize> {
        self.taps[1].input_range(columns)
    }

    /// Computes the region of the output that `output` holds. Both views are NCHW, with any
    /// strides, and hold the same images and channels.
    ///
    /// # Errors
    /// If the images or channels do not match, a view leaves its image, `input` lacks a part that
    /// the region needs, or elements other than `f32` and `f64` are to be interpolated.
    pub fn compute<T: Element>(
        &self,
        isa: Isa,
        input: View<'_, T>,
        output: ViewMut<'_, T>,
        origins: Origins,
    ) -> Result<()> {
        if self.taps.iter().all(|taps| taps.count == 1) {
            return self.run(isa, (input, output), origins, nearest::compute);
        }
        let done = match T::TYPE {
            ElementType::F32 => (input.reinterpret().zip(output.reinterpret()))
                .map(|views| self.run(isa, views, origins, blend::of_f32)),
            ElementType::F64 => (input.reinterpret().zip(output.reinterpret()))
                .map(|views| self.run(isa, views, origins, blend::of_f64)),
            _ => None,
        };
        done.unwrap_or_else(|| {
            let reason = format!("{} cannot be interpolated; cast to f32, or use nearest", T::TYPE);
            Err(Error::invalid(NAME, reason))
        })
    }

    fn run<T>(
        &self,
        isa: Isa,
        (input, output): (View<'_, T>, ViewMut<'_, T>),
        origins: Origins,
        kernel: impl FnOnce(Isa, &Request<'_>, Image<'_, T>, ImageMut<'_, T>),
    ) -> Result<()> {
        let (input, output) = (Image::new(NAME, input)?, ImageMut::new(NAME, output)?);
        let shapes = [input.frame().shape, output.frame().shape];
        let request = self.request(shapes, origins)?;
        if !shapes[1].contains(&0) {
            kernel(isa, &request, input, output);
        }
        Ok(())
    }

    fn request(&self, [from, to]: [[usize; 4]; 2], origins: Origins) -> Result<Request<'_>> {
        let agree = from[..2] == to[..2];
        require!(agree, NAME, "input {from:?} and output {to:?} differ in images or channels");
        let sizes = [self.input_size(), self.output_size()];
        let needed = |side: usize, outputs| self.taps[side].input_range(outputs);
        let region = check_region(NAME, [from, to], origins, sizes, needed)?;
        let [rows, columns] = &self.taps;
        Ok(Request { rows, columns, region, input_origin: origins.input })
    }
}

impl Stage for Resize {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if matches!(axis, 2 | 3) { self.taps[axis - 2].input_range(outputs) } else { outputs }
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(2.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<()> {
        let (origins, output) = (Origins::of(&call), call.any_output()?);
        with_element_type!(output.element_type(), T => {
            self.compute::<T>(call.isa(), call.input(0)?, output.typed()?, origins)
        })
    }
}
