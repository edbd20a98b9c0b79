//! The narrow product of two matrices.

use bandwise_simd::LANES;
use bandwise_simd::bytes::Origin;
use bandwise_simd::dot::TILE;
use bandwise_storage::ElementType;
use bandwise_view::{DynView, DynViewMut, Layout};

use super::{
    BLOCK_SCRATCH, Block, Finish, Left, Lines, MAX_ROWS, PAIR, Panels, Source, Staging, TILE_ROWS,
    Words,
};
use crate::error::{Error, require};
use crate::raw::even_parts;

/// The staged rows of a block stay in L2.
const STAGED_BYTES: usize = 192 << 10;
/// Tiles use weights faster than memory gives them, and come with an L2 of 2 MiB.
const TILED_BYTES: usize = 768 << 10;
const MOST_BYTES: usize = 1280 << 10;

/// The bytes of a staged row. An odd number of lines keeps rows in different sets of the cache.
fn pitch(panels: &Panels) -> usize {
    ((4 * panels.run_steps).div_ceil(64) | 1) * 64
}

/// The rows that are multiplied together, and how many such make a block.
fn block_rows(panels: &Panels) -> [usize; 2] {
    let (unit, bytes) =
        if panels.tiles.is_some() { (PAIR, TILED_BYTES) } else { (TILE_ROWS, STAGED_BYTES) };
    // Enough rows to repay the reading of the weights, unless they are huge.
    let least = (MOST_BYTES / pitch(panels)).clamp(12, 108);
    [unit, (bytes / pitch(panels) / unit).clamp(least.div_ceil(unit), MAX_ROWS / unit)]
}

/// The bytes of scratch for a product of up to so many rows.
pub fn matrix_scratch_len(panels: &Panels, rows: usize) -> usize {
    let ([unit, units], whole) =
        (block_rows(panels), if panels.tiles.is_some() { TILE } else { 1 });
    BLOCK_SCRATCH + rows.min(unit * units).next_multiple_of(whole) * pitch(panels)
}

/// Some columns of `left × panels`. The panels have one run.
#[derive(Debug)]
pub struct MatrixProduct<'a> {
    pub left: DynView<'a>,
    pub zero: i32,
    pub panels: &'a Panels,
    pub first_column: usize,
    /// For just these columns.
    pub finish: Finish<'a>,
    pub residuals: [Option<DynView<'a>>; 2],
}

impl Staging {
    /// For a left operand of this type and zero point.
    ///
    /// # Errors
    /// If it does not suit the panels.
    pub fn new(panels: &Panels, of: ElementType, zero: i32) -> Result<Self, Error> {
        let (lane, is_signed) = (panels.lane(), of == ElementType::I8);
        let (origin, is_byte) = (Origin { zero, is_signed }, is_signed || of == ElementType::U8);
        let suits = if lane.is_float() { of == ElementType::F32 } else { is_byte };
        require!(suits, "a left operand of {of} does not suit these weights");
        let range = if is_signed { -128..=127 } else { 0..=255 };
        require!(range.contains(&zero), "the zero point {zero} is no {of}");
        Ok(Self { isa: panels.isa, lane, origin })
    }
}

impl MatrixProduct<'_> {
    /// # Errors
    /// If the shapes, the types or the scratch do not fit.
    pub fn compute(&self, out: DynViewMut<'_>, scratch: &mut [u8]) -> Result<(), Error> {
        let (Self { left, panels, finish, .. }, first) = (self, self.first_column);
        let ([depth, all], staging) =
            (panels.shape(), Staging::new(panels, left.element_type(), self.zero)?);
        let (given, wanted) = (left.shape(), out.shape());
        let (&[rows, own], &[height, columns]) = (given, wanted) else {
            return Err(Error::Invalid(format!("{given:?} and {wanted:?} must both be matrices")));
        };
        let fits = own == depth && rows == height && first <= all && columns <= all - first;
        require!(
            fits && first.is_multiple_of(LANES),
            "{given:?} times [{depth}, {all}] does not give {wanted:?}"
        );
        let suits = |view: &DynView| view.shape() == wanted && finish.admits(view.element_type());
        require!(
            suits(&out.view()) && self.residuals.iter().flatten().all(suits),
            "the result or a residual does not fit"
        );
        let (len, needed) = (scratch.len(), matrix_scratch_len(panels, rows));
        require!(len >= needed, "the scratch has {len} bytes, but {needed} are needed");
        if columns == 0 {
            return Ok(());
        }

        let (pitch, size) = (pitch(panels), staging.lane.size());
        let (staged, rooms) = scratch.split_at_mut(needed - BLOCK_SCRATCH);
        let [unit, units] = block_rows(panels);
        for units in even_parts(rows.div_ceil(unit), units) {
            let part = units.start * unit..rows.min(units.end * unit);
            let (line, strides) =
                (row_of(left.first(), left.layout(), left.element_type()), left.layout().strides());
            let source = Source {
                first: line(part.start),
                lines: part.len(),
                line_step: strides[0],
                len: depth,
                step: strides[1],
            };
            // SAFETY: these rows are in the view, whose type the staging was made for.
            unsafe { staging.copy(source, staged, pitch / size) };
            // Zero weights would not hide a stale NaN.
            staged
                .chunks_mut(pitch)
                .for_each(|row| row[depth * size..4 * panels.run_steps].fill(0));
            let views = [Some(out.view()), self.residuals[0].clone(), self.residuals[1].clone()];
            let views = views.map(|view| {
                let (view, strides) = view.as_ref().map(|view| (view, view.layout().strides()))?;
                let first = row_of(view.first(), view.layout(), view.element_type())(part.start);
                Some((
                    [first],
                    strides[0].wrapping_mul(view.element_type().size() as isize),
                    strides[1],
                ))
            });
            let [Some(lines), before, after] = views.each_ref().map(|view| {
                view.as_ref().map(|&(ref starts, row_step, step)| Lines { starts, row_step, step })
            }) else {
                unreachable!("there is an output")
            };
            let left = Left {
                data: staged,
                lines: 1,
                line_step: 0,
                len: part.len(),
                step: pitch,
                runs: &[0][..panels.runs],
                words: Words::Shared,
            };
            let (zero, residuals) = (staging.zero(), [before, after]);
            let block = Block {
                left,
                zero,
                panels,
                columns: [first, columns],
                finish: *finish,
                out: lines,
                residuals,
            };
            // SAFETY: the lines are rows of views whose shapes and types were checked.
            unsafe { block.compute(rooms) };
        }
        Ok(())
    }
}

fn row_of(first: *mut u8, layout: &Layout, of: ElementType) -> impl Fn(usize) -> *mut u8 + use<> {
    let step = layout.strides()[0].wrapping_mul(of.size() as isize);
    move |row| first.wrapping_offset(step.wrapping_mul(row as isize))
}
