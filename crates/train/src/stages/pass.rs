//! One pass of a formula over matrices of `[pixels, channels]`, which stores or sums its results.

use super::*;

/// The rows that are taken together, so that a vector of channels loads its constants once.
const ROWS: usize = 8;
/// How many elements ahead memory is fetched.
const AHEAD: usize = 1024;

/// What is done to a vector of channels of one pixel, given `M` matrices and `V` constants.
pub(super) trait Formula<const M: usize, const V: usize, const N: usize>:
    Copy + Send + Sync + 'static
{
    fn apply<X: F32x16>(self, matrices: [X; M], constants: [X; V]) -> [X; N];
}

/// A formula over some rows. One result is stored for each row, and two are summed over them.
pub(super) struct Pass<'a, 'b, F, const M: usize, const V: usize, const N: usize> {
    pub(super) formula: F,
    pub(super) matrices: [Runs<'a, 1>; M],
    pub(super) constants: [&'a [f32]; V],
    pub(super) rows: Range<usize>,
    pub(super) to: &'b mut RunsMut<'a, 1>,
    /// Where the sums go: a row of `to`, and the first of its columns.
    pub(super) corner: [usize; 2],
}

impl<F: Formula<M, V, N>, const M: usize, const V: usize, const N: usize> Kernel
    for Pass<'_, '_, F, M, V, N>
{
    type Output = ();

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "closures would not be inlined")]
    fn run<S: Simd>(self, simd: S) {
        let (Self { formula, matrices, constants, rows, to, corner }, zero) =
            (self, simd.splat(0.0));
        let (channels, ahead) = (matrices[0].len, (AHEAD / matrices[0].len).max(ROWS));
        for top in rows.clone().step_by(ROWS) {
            for_lanes!(lanes in channels => {
                let (mut own, mut values, mut sums) = ([zero; V], [zero; M], [zero; N]);
                for at in 0..V {
                    own[at] = simd.load_partial(&constants[at][lanes()]);
                }
                for row in top..rows.end.min(top + ROWS) {
                    for at in 0..M {
                        matrices[at].prefetch([row + ahead], lanes().start);
                        values[at] = simd.load_partial(matrices[at].run([row], lanes()));
                    }
                    let results = formula.apply(values, own);
                    for at in 0..N {
                        sums[at] = sums[at] + results[at];
                    }
                    if N == 1 {
                        results[0].store_partial(to.run([row], lanes()));
                    }
                }
                for at in 0..if N == 1 { 0 } else { N } {
                    let first = corner[1] + at * channels;
                    let total = to.run([corner[0]], first + lanes().start..first + lanes().end);
                    (if top == rows.start { sums[at] } else { simd.load_partial(total) + sums[at] }).store_partial(total);
                }
            });
        }
    }
}

pub(super) fn vectors<'a, const V: usize>(
    call: &Call<'a>,
    first: usize,
) -> Result<[&'a [f32]; V], Error> {
    let mut vectors = [&[][..]; V];
    for (input, vector) in (first..).zip(&mut vectors) {
        *vector = call.input(input)?.as_slice().unwrap_or_default();
    }
    Ok(vectors)
}

/// Stores a formula's result for each row. The constants are the inputs from `first` on.
pub(super) fn each_row<'a, const M: usize, const V: usize>(
    mut call: Call<'a>,
    formula: impl Formula<M, V, 1>,
    matrices: [Runs<'a, 1>; M],
    first: usize,
) -> Result<(), Error> {
    let (constants, to) = (vectors(&call, first)?, &mut RunsMut::output(&mut call)?);
    call.isa().run(Pass { formula, matrices, constants, rows: 0..to.shape[0], to, corner: [0; 2] });
    Ok(())
}

pub(super) fn by_rows(
    name: &'static str,
    compute: impl Fn(Call<'_>) -> Result<(), Error> + Send + Sync,
) -> impl Stage {
    Simple::new(name, 2.0, compute).uncut(1..2)
}
