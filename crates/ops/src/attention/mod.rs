//! Scaled dot-product attention over one head of keys and values, which are read in place.
//!
//! The queries are taken a panel at a time, and only the keys that some query of the panel sees are
//! read. A panel has one of two kernels: the lanes of its vectors run across its queries, or, if
//! those are few, across the keys. Both give a query these bits:
//!
//! ```text
//! product = one chain of fused multiply-adds over the depth
//! score   = fma(adjusted product, scale, mask)
//! weight  = exp(score - the largest score)
//! total   = the sink's weight, plus each key's weight in order
//! sum     = one chain of fused multiply-adds of the weights and the values, in order
//! result  = fma(sum, 1 / total, +0.0)
//! ```
//!
//! So a result does not depend on the other queries, nor on the hidden keys around those it sees.
#![allow(unsafe_code)]

mod across_keys;
mod across_queries;
mod matrix;
mod panel;
mod product;
mod query_rows;
mod weights;

use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_view::{View, ViewMut};

use self::across_keys::AcrossKeys;
use self::across_queries::AcrossQueries;
use self::matrix::Matrix;
use self::panel::{Panel, PanelKernel, span};
use self::query_rows::{QueryRows, QueryRowsMut};
use crate::checks::check_shape;
use crate::error::{Error, Result, refuse};

const OPERATION: &str = "attention";

/// The most vectors that the queries of a panel fill.
const PANEL_VECTORS: usize = 3;
/// The most queries in a panel, over all its heads.
pub const PANEL_QUERIES: usize = PANEL_VECTORS * LANES;

/// What becomes of a query whose softmax is NaN, as a wholly masked one's is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undefined {
    /// Its result is NaN.
    Stays,
    /// Its result is zeros.
    Zero,
    /// Its result is zeros if all its scores are minus infinity once the mask has been added.
    /// Otherwise it is NaN.
    ZeroIfMasked,
}

/// A box of the scores, which are `[heads, rows, len]`.
#[derive(Clone, Debug)]
pub struct ScoreRegion {
    /// The heads of the queries.
    pub heads: Range<usize>,
    /// The queries within each of those heads.
    pub rows: Range<usize>,
    /// The keys.
    pub keys: Range<usize>,
}

/// A function that changes a region of the products of queries and keys, in place. Their rows are
/// contiguous. It may be given a region more than once, each time with the unchanged products.
pub type Adjust<'a, E> = &'a dyn Fn(&ScoreRegion, ViewMut<'_, f32>) -> Result<(), E>;

/// The operands of `softmax(scale * adjusted(queries × keysᵀ) + mask) × values`, for heads of
/// queries that share their keys and values. All may have any strides.
#[derive(Debug)]
pub struct Attention<'a> {
    /// The queries, `[heads, rows, depth]`.
    pub queries: View<'a, f32>,
    /// The keys, `[len, depth]`.
    pub keys: View<'a, f32>,
    /// The values, `[len, width]`.
    pub values: View<'a, f32>,
    /// The factor of every adjusted product.
    pub scale: f32,
    /// The addends of the scaled products, `[heads, rows, len]`.
    pub mask: Option<View<'a, f32>>,
    /// The keys that each query sees, one head after the other, or `None` if each sees all. The
    /// others play no part in its result, even if they are NaN. A query that sees none gives zeros.
    pub seen: Option<&'a [Range<usize>]>,
    /// Attention sinks, `[heads]`: one more score for each query, which takes its share of the
    /// softmax but has no value. It is neither scaled nor masked.
    pub sinks: Option<View<'a, f32>>,
    /// What becomes of a query that has no defined softmax.
    pub undefined: Undefined,
}

/// The sizes on which the scratch of an [`Attention`] depends.
#[derive(Clone, Copy, Debug)]
pub struct AttentionSize {
    /// The number of queries, over all heads.
    pub queries: usize,
    /// The number of elements in a query or a key.
    pub depth: usize,
    /// The number of keys, and of values.
    pub len: usize,
    /// The number of elements in a value.
    pub width: usize,
    /// Whether the products are adjusted.
    pub is_adjusted: bool,
}

impl AttentionSize {
    /// The number of elements of scratch that [`Attention::compute`] needs.
    #[must_use]
    pub fn scratch_len(self) -> usize {
        // The kernel for few queries needs less than this one.
        AcrossQueries::scratch_len(Self { queries: self.queries.min(PANEL_QUERIES), ..self })
    }
}

impl Attention<'_> {
    /// Writes the results to `out`, which is `[heads, rows, width]`.
    ///
    /// # Errors
    /// If the operands do not fit each other, the scratch is shorter than
    /// [`AttentionSize::scratch_len`], or `adjust` fails.
    pub fn compute<E: From<Error>>(
        &self,
        isa: Isa,
        adjust: Option<Adjust<'_, E>>,
        mut out: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), E> {
        self.check(out.shape(), adjust.is_some(), scratch.len())?;
        if out.is_empty() {
            return Ok(());
        }
        let head_count = out.shape()[0];
        let row_count = out.shape()[1];
        let mut panels =
            Panels { operands: self, isa, adjust, out: QueryRowsMut::new(&mut out), scratch };

        // A panel takes as many heads as it can, since their queries of one row see the same keys.
        for heads in chunks(head_count, PANEL_QUERIES) {
            for rows in chunks(row_count, PANEL_QUERIES / heads.len()) {
                panels.compute(heads.clone(), rows)?;
            }
        }
        Ok(())
    }

    fn check(&self, out_shape: &[usize], is_adjusted: bool, scratch_len: usize) -> Result<()> {
        let &[heads, rows, depth] = self.queries.shape() else {
            refuse!(OPERATION, "the queries {:?} must have three axes", self.queries.shape());
        };
        let &[len, width] = self.values.shape() else {
            refuse!(OPERATION, "the values {:?} must have two axes", self.values.shape());
        };
        check_shape(OPERATION, "keys", self.keys.shape(), &[len, depth])?;
        check_shape(OPERATION, "output", out_shape, &[heads, rows, width])?;
        if let Some(mask) = &self.mask {
            check_shape(OPERATION, "mask", mask.shape(), &[heads, rows, len])?;
        }
        if let Some(sinks) = &self.sinks {
            check_shape(OPERATION, "sinks", sinks.shape(), &[heads])?;
        }

        let queries = heads.saturating_mul(rows);
        if let Some(seen) = self.seen {
            let lies_in_keys = |keys: &Range<usize>| keys.start <= keys.end && keys.end <= len;
            if seen.len() != queries || !seen.iter().all(lies_in_keys) {
                refuse!(OPERATION, "{seen:?} are not {queries} ranges within {len} keys");
            }
        }
        let needed = AttentionSize { queries, depth, len, width, is_adjusted }.scratch_len();
        if scratch_len < needed {
            refuse!(OPERATION, "the scratch has {scratch_len} elements, but needs {needed}");
        }
        Ok(())
    }

    /// The panel of some heads and rows, and the keys that it spans.
    fn panel(&self, isa: Isa, heads: Range<usize>, rows: Range<usize>) -> Panel<'_> {
        let len = self.keys.shape()[0];
        let query_count = heads.len() * rows.len();
        let mut keys = 0..len;
        let mut seen = None;
        if let Some(all_seen) = self.seen {
            let mut ranges = [const { 0..0 }; PANEL_QUERIES];
            let heads_seen = all_seen.chunks_exact(self.queries.shape()[1]).skip(heads.start);
            for (copy, head_seen) in ranges[..query_count].chunks_mut(rows.len()).zip(heads_seen) {
                copy.clone_from_slice(&head_seen[rows.clone()]);
            }
            keys = span(&ranges);
            if keys.is_empty() || ranges[..query_count].iter().any(|range| *range != keys) {
                let within_span = |key: usize| key.clamp(keys.start, keys.end) - keys.start;
                seen = Some(ranges.map(|range| within_span(range.start)..within_span(range.end)));
            }
        }

        let mut sinks = None;
        if let Some(head_sinks) = &self.sinks {
            let mut query_sinks = [f32::NEG_INFINITY; PANEL_QUERIES];
            for (head, copies) in heads.clone().zip(query_sinks.chunks_mut(rows.len())) {
                copies.fill(*head_sinks.get(&[head]).expect("every head has a sink"));
            }
            sinks = Some(query_sinks);
        }

        let region = ScoreRegion { heads, rows, keys };
        let mask = self.mask.as_ref().map(|mask| QueryRows::new(mask).queries(&region));
        Panel {
            isa,
            queries: QueryRows::new(&self.queries).queries(&region),
            keys: Matrix::new(&self.keys).rows(region.keys.clone()),
            values: Matrix::new(&self.values).rows(region.keys.clone()),
            scale: self.scale,
            mask: mask.map(|mask| mask.columns(region.keys.clone())),
            seen,
            sinks,
            undefined: self.undefined,
            region,
        }
    }
}

/// Cuts `0..len` into ranges of `chunk_len`, of which the last may be shorter.
#[inline(always)]
fn chunks(len: usize, chunk_len: usize) -> impl Iterator<Item = Range<usize>> {
    let chunk = move |index: usize| index * chunk_len..len.min((index + 1) * chunk_len);
    (0..len.div_ceil(chunk_len)).map(chunk)
}

/// What all the panels of one call share.
struct Panels<'a, E> {
    operands: &'a Attention<'a>,
    isa: Isa,
    adjust: Option<Adjust<'a, E>>,
    out: QueryRowsMut<'a>,
    scratch: &'a mut [f32],
}

impl<E: From<Error>> Panels<'_, E> {
    /// Computes the results of some heads and rows, which are few enough for one panel.
    fn compute(&mut self, heads: Range<usize>, rows: Range<usize>) -> Result<(), E> {
        let panel = self.operands.panel(self.isa, heads.clone(), rows.clone());
        let out = self.out.queries(&panel.region);
        let has_nan = match AcrossKeys::new(&panel, self.scratch) {
            Some(kernel) => attend(kernel, self.adjust, &panel.region, out)?,
            None => {
                attend(AcrossQueries::new(&panel, self.scratch), self.adjust, &panel.region, out)?
            }
        };

        // A hidden key has a weight of zero, which makes a sum NaN if its value is not finite. A
        // panel of one query spans no hidden key.
        if has_nan && panel.seen.is_some() && panel.query_count() > 1 {
            for head in heads {
                for row in rows.clone() {
                    self.compute(head..head + 1, row..row + 1)?;
                }
            }
        }
        Ok(())
    }
}

/// Takes a panel's kernel through its steps, and returns whether a result is NaN.
fn attend<E: From<Error>>(
    mut kernel: impl PanelKernel,
    adjust: Option<Adjust<'_, E>>,
    region: &ScoreRegion,
    out: QueryRowsMut<'_>,
) -> Result<bool, E> {
    match adjust {
        Some(adjust) if !region.keys.is_empty() => {
            adjust(region, kernel.products()?)?;
            kernel.score_adjusted();
        }
        _ => kernel.score(),
    }
    Ok(kernel.weigh_values(out))
}
