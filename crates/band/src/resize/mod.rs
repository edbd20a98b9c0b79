//! Resizing the rows and columns of images.

mod axis;
mod blend;
mod nearest;
mod options;
mod taps;
mod wide;

use std::borrow::Cow;
use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_storage::{Element, ElementType};
use bandwise_view::{DynView, DynViewMut, View, ViewMut, with_bits};

use self::axis::Axis;
pub use self::options::{Coordinates, Interpolation, ResizeOptions, Rounding};
pub use self::taps::ResizeTaps;
use crate::error::require;
use crate::plane::{Frame, Image, ImageMut};
use crate::region::check_region;
use crate::{Call, Error, Load, Origins, Result, Stage};

const NAME: &str = "resize";
const MAX_SIDE: usize = 1 << 30;
/// The most taps in a table. A longer axis has none, and works out its taps a part at a time.
const TABLE_LEN: usize = 1 << 15;

/// A resize from one image size to another, ready to compute any region of its output.
///
/// Making one works out the rows' and columns' taps, so keep it for all the bands of an image.
/// Interpolation sums along columns and then along rows, or the other way round for a filter of more
/// than four taps, with separately rounded products; the bits do not depend on the region, the
/// strides or the instruction set.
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
    axes: [Axis; 2],
    tables: [Option<ResizeTaps>; 2],
}

/// A checked request for part of a resize's output.
struct Request<'a> {
    rows: &'a ResizeTaps,
    columns: &'a ResizeTaps,
    /// The output's rows and columns.
    region: [Range<usize>; 2],
    input_origin: [usize; 2],
}

impl Resize {
    /// The most rows or columns that the input or the output can have.
    pub const MAX_SIDE: usize = MAX_SIDE;

    /// A resize between images of these `[rows, columns]`.
    ///
    /// # Errors
    /// If a side is above [`MAX_SIDE`](Self::MAX_SIDE), an empty side is to grow, a scale is not
    /// positive and finite, the cubic coefficient is not finite, or a crop is not finite or ends
    /// before it starts.
    pub fn new(
        input_size: [usize; 2],
        output_size: [usize; 2],
        options: ResizeOptions,
    ) -> Result<Self> {
        options.check(input_size, output_size)?;
        let axes =
            [0, 1].map(|side| Axis::new(side, [input_size[side], output_size[side]], options));
        let is_short = |axis: &Axis| axis.output_len.saturating_mul(axis.count()) <= TABLE_LEN;
        let tables =
            axes.map(|axis| is_short(&axis).then(|| ResizeTaps::along(&axis, 0..axis.output_len)));
        Ok(Self { axes, tables })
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
        self.axes.map(|axis| axis.input_len)
    }

    /// The rows and columns of the whole output.
    pub fn output_size(&self) -> [usize; 2] {
        self.axes.map(|axis| axis.output_len)
    }

    /// The memory that its tables take.
    #[doc(hidden)]
    pub fn table_bytes(&self) -> usize {
        self.tables.iter().flatten().map(ResizeTaps::bytes).sum()
    }

    /// The input rows that these output rows need. Rows past the output's end need none.
    pub fn input_rows(&self, rows: Range<usize>) -> Range<usize> {
        self.axes[0].input_range(rows)
    }

    /// The input columns that these output columns need.
    pub fn input_columns(&self, columns: Range<usize>) -> Range<usize> {
        self.axes[1].input_range(columns)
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
        self.compute_any(isa, input.into(), output.into(), origins)
    }

    /// As [`compute`](Self::compute), for views of one type.
    #[doc(hidden)]
    pub fn compute_any(
        &self,
        isa: Isa,
        input: DynView,
        output: DynViewMut,
        origins: Origins,
    ) -> Result<()> {
        macro_rules! kernel {
            ($compute:expr) => {
                |isa, request, input, output| {
                    let output = ImageMut::new(NAME, output.typed()?)?;
                    $compute(isa, request, Image::new(NAME, input.typed()?)?, output);
                    Ok(())
                }
            };
        }
        let is_nearest = self.axes.iter().all(|axis| axis.count() == 1);
        let kernel: fn(Isa, &Request, DynView, DynViewMut) -> Result<()> = match output
            .element_type()
        {
            of if is_nearest => with_bits!(of, T => kernel!(nearest::compute::<T>)),
            ElementType::F32 => kernel!(blend::compute::<f32>),
            ElementType::F64 => kernel!(blend::compute::<f64>),
            of => {
                let reason = format!("{of} cannot be interpolated; cast to f32, or use nearest");
                return Err(Error::invalid(NAME, reason));
            }
        };
        let (input, mut output) =
            if is_nearest { (input.bits(), output.bits()) } else { (input, output) };
        let from = Frame::new(NAME, input.layout())?.shape;
        let to = Frame::new(NAME, output.layout())?.shape;
        let agree = from[..2] == to[..2];
        require!(agree, NAME, "input {from:?} and output {to:?} differ in images or channels");
        let sizes = [self.input_size(), self.output_size()];
        let needed = |side: usize, outputs| self.axes[side].input_range(outputs);
        let [rows, columns] = check_region(NAME, [from, to], origins, sizes, needed)?;
        for (down, row_taps) in self.parts(0, &rows).filter(|_| !to.contains(&0)) {
            for (across, column_taps) in self.parts(1, &columns) {
                let part =
                    output.reborrow().narrow(2, down.start - rows.start..down.end - rows.start)?;
                let part =
                    part.narrow(3, across.start - columns.start..across.end - columns.start)?;
                let (region, input_origin) = ([down.clone(), across], origins.input);
                let request =
                    Request { rows: &row_taps, columns: &column_taps, region, input_origin };
                kernel(isa, &request, input.clone(), part)?;
            }
        }
        Ok(())
    }

    /// Some outputs in parts, each with its taps.
    fn parts(
        &self,
        side: usize,
        outputs: &Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Cow<'_, ResizeTaps>)> {
        let (axis, end) = (&self.axes[side], outputs.end);
        let step = (TABLE_LEN / axis.count()).max(1);
        outputs.clone().step_by(step).map(move |start| {
            let part = start..end.min(start + step);
            let made = || Cow::Owned(ResizeTaps::along(axis, part.clone()));
            (part.clone(), self.tables[side].as_ref().map_or_else(made, Cow::Borrowed))
        })
    }
}

impl Stage for Resize {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if matches!(axis, 2 | 3) { self.axes[axis - 2].input_range(outputs) } else { outputs }
    }

    fn load(&self, size: &[usize]) -> Load {
        let [down, across] = self.axes.map(|axis| axis.count() as f64);
        let wide = down * across / 2.0 + 8.0 * across;
        Load::new().operations(if down.max(across) > 4.0 { wide } else { 2.0 }).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<()> {
        let (origins, output) = (Origins::of(&call), call.any_output()?);
        self.compute_any(call.isa(), call.any_input(0)?, output, origins)
    }
}
