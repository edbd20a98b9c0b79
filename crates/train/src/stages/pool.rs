//! The gradients of pools and resizes. Each element sums its terms in the order of the results.

use bandwise_view::Window;

use super::*;

/// From `[outer, results, inner]` to `[outer, inputs, inner]`. Each input has its own results, and
/// their weights.
pub(crate) fn weighted_sums(taps: Vec<Vec<(usize, f32)>>) -> impl Stage {
    let each = taps.iter().map(Vec::len).sum::<usize>() as f64 / taps.len() as f64;
    let compute = move |mut call: Call<'_>| {
        let (from, to) = (Runs::input(&call, 0)?, RunsMut::output(&mut call)?);
        call.isa().run(WeightedSums { taps: &taps[call.region()[1].clone()], from, to });
        Ok(())
    };
    Simple::new("WeightedSums", each, compute).reading_whole(1)
}

struct WeightedSums<'a> {
    taps: &'a [Vec<(usize, f32)>],
    from: Runs<'a, 2>,
    to: RunsMut<'a, 2>,
}

impl Kernel for WeightedSums<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { taps, from, mut to } = self;
        for outer in 0..to.shape[0] {
            for (input, taps) in taps.iter().enumerate() {
                for_lanes!(lanes in to.len => {
                    let mut sum = simd.splat(0.0);
                    for &(result, weight) in taps {
                        sum = simd.load_partial(from.run([outer, result], lanes())).mul_add(simd.splat(weight), sum);
                    }
                    sum.store_partial(to.run([outer, input], lanes()));
                });
            }
        }
    }
}

/// From a max pool's input and its result's gradient, which goes to each window's first largest.
pub(crate) fn max_pool_gradient(windows: [Window; 2]) -> impl Stage {
    let each =
        windows.iter().map(|window| window.size as f64 / window.stride as f64).product::<f64>();
    let compute = move |mut call: Call<'_>| {
        let (x, g, to) =
            (Runs::input(&call, 0)?, Runs::input(&call, 1)?, RunsMut::output(&mut call)?);
        call.isa().run(MaxPoolGradient { windows, rows: call.region()[1].clone(), x, g, to });
        Ok(())
    };
    Simple::new("MaxPoolGradient", 6.0 * each, compute).reading_whole(1).uncut(2..4)
}

struct MaxPoolGradient<'a> {
    windows: [Window; 2],
    /// Those of the input that `to` holds.
    rows: Range<usize>,
    x: Runs<'a, 3>,
    g: Runs<'a, 3>,
    to: RunsMut<'a, 3>,
}

/// The first input of a result's window that is in `0..len`, and how many are.
#[inline(always)]
fn inside(window: Window, result: usize, len: usize) -> (usize, usize) {
    let start = result * window.stride;
    if start >= window.pad_before && start + window.extent() <= len + window.pad_before {
        return (start - window.pad_before, window.size);
    }
    let [first, end] = [0, len].map(|edge| {
        (edge + window.pad_before).saturating_sub(start).div_ceil(window.dilation).min(window.size)
    });
    ((start + first * window.dilation).saturating_sub(window.pad_before), end - first)
}

impl Kernel for MaxPoolGradient<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (Self { windows: [down, across], rows, x, g, mut to }, zero) = (self, simd.splat(0.0));
        for image in 0..to.shape[0] {
            // Rows are cleared just before their first use, while they fit the cache.
            let mut cleared = rows.start;
            for result_row in 0..=g.shape[1] {
                let (top, height) = if result_row < g.shape[1] {
                    inside(down, result_row, x.shape[1])
                } else {
                    (rows.end, 0)
                };
                let end = top + height.saturating_sub(1) * down.dilation + 1;
                while cleared < end.min(rows.end) {
                    for column in 0..to.shape[2] {
                        for_lanes!(lanes in to.len => { zero.store_partial(to.run([image, cleared - rows.start, column], lanes())) });
                    }
                    cleared += 1;
                }
                if end <= rows.start || top >= rows.end {
                    continue;
                }
                for result_column in 0..g.shape[2] {
                    let (left, width) = inside(across, result_column, x.shape[2]);
                    let (ys, xs) = (
                        (0..height).map(|tap| top + tap * down.dilation),
                        (0..width).map(|tap| left + tap * across.dilation),
                    );
                    for_lanes!(lanes in to.len => {
                        let mut largest = simd.splat(f32::NEG_INFINITY);
                        for row in ys.clone() {
                            for column in xs.clone() {
                                largest = largest.at_least(simd.load_partial(x.run([image, row, column], lanes())));
                            }
                        }
                        let mut rest = simd.load_partial(g.run([image, result_row, result_column], lanes()));
                        for row in ys.clone() {
                            for column in xs.clone() {
                                let share = S::F32::select(simd.load_partial(x.run([image, row, column], lanes())).equal(largest), rest, zero);
                                rest = rest.bits_xor(share);
                                if rows.contains(&row) {
                                    let sums = to.run([image, row - rows.start, column], lanes());
                                    (simd.load_partial(sums) + share).store_partial(sums);
                                }
                            }
                        }
                    });
                }
            }
        }
    }
}
