//! Resizing the rows and columns of images.
//!
//! | Module | Job |
//! |---|---|
//! | here | Checks a request, and hands it to a kernel |
//! | `options` | What the user chooses |
//! | `axis` | Where each output lies in the input, and its weights |
//! | `taps` | Tables of those, for some outputs |
//! | `nearest` | The kernel for one tap on both axes |
//! | `blend` | The kernel for up to four taps |
//! | `wide` | The kernel for more |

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
use self::taps::Interpolable;
pub use self::taps::ResizeTaps;
use super::plane::{Batch, BatchLayout, BatchMut};
use super::region::{ImagePart, Origins, Rectangle, Side, check_rectangle};
use crate::axes::{COLUMNS, ROWS};
use crate::banding::load::Load;
use crate::banding::stage::{Call, Stage};
use crate::error::{Error, Result, require};

const NAME: &str = "resize";
/// The most taps in one table.
const MAX_TABLE_TAPS: usize = 1 << 15;

/// A resize from one image size to another, ready to compute any region of its output.
///
/// Making one works out the rows' and columns' taps, so keep it for all the bands of an image.
/// Interpolation sums along columns and then along rows, or the other way round for a filter of
/// more than four taps, with separately rounded products; the bits do not depend on the region, the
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
    rows: TabledAxis,
    columns: TabledAxis,
}

/// One axis of a resize, with the taps of all its outputs if they fit in a table.
#[derive(Clone, Debug, PartialEq)]
struct TabledAxis {
    axis: Axis,
    table: Option<ResizeTaps>,
}

impl TabledAxis {
    fn new(
        side: Side,
        input_size: [usize; 2],
        output_size: [usize; 2],
        options: ResizeOptions,
    ) -> Self {
        let axis = Axis::new(side, side.pick(input_size), side.pick(output_size), options);
        let fits = axis.output_len.saturating_mul(axis.taps_per_output()) <= MAX_TABLE_TAPS;
        let table = if fits { Some(ResizeTaps::along(&axis, 0..axis.output_len)) } else { None };
        Self { axis, table }
    }

    /// Cuts some outputs into parts whose taps each fit in a table.
    fn parts(&self, outputs: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let part_len = (MAX_TABLE_TAPS / self.axis.taps_per_output()).max(1);
        let end = outputs.end;
        outputs.step_by(part_len).map(move |start| start..end.min(start + part_len))
    }

    /// A table that covers one such part: the axis's own, or else one that is made now.
    fn taps(&self, part: Range<usize>) -> Cow<'_, ResizeTaps> {
        match &self.table {
            Some(table) => Cow::Borrowed(table),
            None => Cow::Owned(ResizeTaps::along(&self.axis, part)),
        }
    }
}

/// A checked request for a rectangle of a resize's output, which is not empty.
struct Request<'a> {
    /// The rows of the whole output that the output view holds.
    rows: Range<usize>,
    /// The columns of the whole output that the output view holds.
    columns: Range<usize>,
    row_taps: &'a ResizeTaps,
    column_taps: &'a ResizeTaps,
    /// The row and the column of the whole input at which the input view starts.
    input_origin: [usize; 2],
}

/// Computes a request, from an input view into an output view of one element type.
type KernelFn = fn(Isa, &Request<'_>, DynView<'_>, DynViewMut<'_>) -> Result<()>;

impl Resize {
    /// The most rows or columns that the input or the output can have.
    pub const MAX_SIDE: usize = options::MAX_SIDE;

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
        Ok(Self {
            rows: TabledAxis::new(Side::Rows, input_size, output_size, options),
            columns: TabledAxis::new(Side::Columns, input_size, output_size, options),
        })
    }

    /// Nearest upsampling, which repeats each pixel `factors` times down and across.
    ///
    /// # Errors
    /// If a factor is zero, or a side grows above [`MAX_SIDE`](Self::MAX_SIDE).
    pub fn upsample(input_size: [usize; 2], factors: [usize; 2]) -> Result<Self> {
        require!(!factors.contains(&0), "upsample", "factors {factors:?} must be positive");
        let output_size =
            std::array::from_fn(|side| input_size[side].saturating_mul(factors[side]));
        Self::new(input_size, output_size, ResizeOptions::nearest())
    }

    /// The rows and columns of the whole input.
    pub fn input_size(&self) -> [usize; 2] {
        [self.rows.axis.input_len, self.columns.axis.input_len]
    }

    /// The rows and columns of the whole output.
    pub fn output_size(&self) -> [usize; 2] {
        [self.rows.axis.output_len, self.columns.axis.output_len]
    }

    /// The bytes of memory that the resize holds in its tables of taps.
    pub fn table_bytes(&self) -> usize {
        let bytes_of = |axis: &TabledAxis| axis.table.as_ref().map_or(0, ResizeTaps::bytes);
        bytes_of(&self.rows) + bytes_of(&self.columns)
    }

    /// The input rows that these output rows need. Rows past the output's end need none.
    pub fn input_rows(&self, rows: Range<usize>) -> Range<usize> {
        self.rows.axis.input_range(rows)
    }

    /// The input columns that these output columns need.
    pub fn input_columns(&self, columns: Range<usize>) -> Range<usize> {
        self.columns.axis.input_range(columns)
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

    /// As [`compute`](Self::compute), for views whose element type is known only at run time.
    ///
    /// # Errors
    /// As for [`compute`](Self::compute), or if the input's type does not match the output's.
    pub fn compute_any(
        &self,
        isa: Isa,
        input: DynView<'_>,
        mut output: DynViewMut<'_>,
        origins: Origins,
    ) -> Result<()> {
        let kernel = self.kernel_for(output.element_type())?;
        let rectangle = self.check_views(&input, &output, origins)?;
        if output.layout().is_empty() {
            return Ok(());
        }

        let [top, left] = origins.output;
        for rows in self.rows.parts(rectangle.rows) {
            let row_taps = self.rows.taps(rows.clone());
            for columns in self.columns.parts(rectangle.columns.clone()) {
                let column_taps = self.columns.taps(columns.clone());
                let part = output
                    .reborrow()
                    .narrow(ROWS, rows.start - top..rows.end - top)?
                    .narrow(COLUMNS, columns.start - left..columns.end - left)?;
                let request = Request {
                    rows: rows.clone(),
                    columns,
                    row_taps: &row_taps,
                    column_taps: &column_taps,
                    input_origin: origins.input,
                };
                kernel(isa, &request, input.clone(), part)?;
            }
        }
        Ok(())
    }

    /// The number of taps on the axis that has more.
    fn max_taps(&self) -> usize {
        self.rows.axis.taps_per_output().max(self.columns.axis.taps_per_output())
    }

    fn kernel_for(&self, element_type: ElementType) -> Result<KernelFn> {
        if self.max_taps() == 1 {
            return Ok(with_bits!(element_type, Bits => move_elements::<Bits>));
        }
        match element_type {
            ElementType::F32 => Ok(interpolate::<f32>),
            ElementType::F64 => Ok(interpolate::<f64>),
            other => {
                let reason = format!("{other} cannot be interpolated; cast to f32, or use nearest");
                Err(Error::invalid(NAME, reason))
            }
        }
    }

    /// Checks the views against the whole images, and returns what the output view holds.
    fn check_views(
        &self,
        input: &DynView<'_>,
        output: &DynViewMut<'_>,
        origins: Origins,
    ) -> Result<Rectangle> {
        let input_shape = BatchLayout::new(NAME, input.layout())?.shape;
        let output_shape = BatchLayout::new(NAME, output.layout())?.shape;
        require!(
            input_shape[..ROWS] == output_shape[..ROWS],
            NAME,
            "input {input_shape:?} and output {output_shape:?} differ in images or channels"
        );
        check_rectangle(
            NAME,
            ImagePart { shape: input_shape, origin: origins.input, whole_size: self.input_size() },
            ImagePart {
                shape: output_shape,
                origin: origins.output,
                whole_size: self.output_size(),
            },
            |side, outputs| side.pick([&self.rows, &self.columns]).axis.input_range(outputs),
        )
    }
}

/// The kernel that copies the nearest pixels. It moves them as `Bits`, so that all types of one
/// size share it.
fn move_elements<Bits: Element>(
    _isa: Isa,
    request: &Request<'_>,
    input: DynView<'_>,
    output: DynViewMut<'_>,
) -> Result<()> {
    let output = BatchMut::<Bits>::new(NAME, output.bits().typed()?)?;
    let input = Batch::<Bits>::new(NAME, input.bits().typed()?)?;
    nearest::compute(request, input, output);
    Ok(())
}

/// The kernel that blends pixels.
fn interpolate<T: Interpolable>(
    isa: Isa,
    request: &Request<'_>,
    input: DynView<'_>,
    output: DynViewMut<'_>,
) -> Result<()> {
    let output = BatchMut::<T>::new(NAME, output.typed()?)?;
    let input = Batch::<T>::new(NAME, input.typed()?)?;
    let max_taps = request.row_taps.per_output().max(request.column_taps.per_output());
    if max_taps <= blend::MAX_TAPS {
        blend::compute(isa, request, input, output);
    } else {
        wide::compute(isa, request, input, output);
    }
    Ok(())
}

impl Stage for Resize {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match axis {
            ROWS => self.input_rows(outputs),
            COLUMNS => self.input_columns(outputs),
            _ => outputs,
        }
    }

    fn load(&self, size: &[usize]) -> Load {
        /// What one tap costs in the wide kernel's pass across, which uses no vectors.
        const OPERATIONS_PER_SCALAR_TAP: f64 = 8.0;
        /// What one output element costs in the nearest and the blending kernel.
        const OPERATIONS_WITH_FEW_TAPS: f64 = 2.0;

        let operations = if self.max_taps() <= blend::MAX_TAPS {
            OPERATIONS_WITH_FEW_TAPS
        } else {
            let row_taps = self.rows.axis.taps_per_output() as f64;
            let column_taps = self.columns.axis.taps_per_output() as f64;
            // The pass down blends about `column_taps / 2` input columns for each output.
            row_taps * column_taps / 2.0 + OPERATIONS_PER_SCALAR_TAP * column_taps
        };
        Load::new().operations(operations).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<()> {
        let origins = Origins::of_call(&call);
        let output = call.any_output()?;
        self.compute_any(call.isa(), call.any_input(0)?, output, origins)
    }
}
