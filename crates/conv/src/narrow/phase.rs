//! Which inputs the outputs along one axis read, and how those are laid out in scratch.

use std::ops::Range;

use bandwise_view::Window;

/// The taps of a kernel along one axis, in classes that reach the same outputs. An ordinary
/// convolution has one class. Class `c` of a transposed one has every `period`th tap from tap `c`,
/// and a last class has none, for the outputs that no tap reaches.
#[derive(Clone, Copy, Debug)]
pub(super) struct Taps {
    window: Window,
    transposed: bool,
    pub(super) period: usize,
}

/// Outputs that have the same taps. Output `i` reads input `first + i * in_step + tap * gap`.
#[derive(Clone, Copy)]
pub(super) struct Phase {
    pub(super) class: usize,
    pub(super) count: usize,
    pub(super) out_start: usize,
    pub(super) out_step: usize,
    first: isize,
    in_step: usize,
    pub(super) taps: usize,
    gap: usize,
}

/// The staged inputs of a phase: all that it spans, or those of each tap in turn if that is fewer.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) len: usize,
    /// The staged positions from one output to the next, and from one tap to the next.
    pub(super) out_pitch: usize,
    pub(super) tap_pitch: usize,
    /// Each of `runs` holds every `step`th input, from `first + run * gap`.
    pub(super) runs: usize,
    pub(super) step: usize,
    first: isize,
    gap: usize,
}

impl Taps {
    pub(super) fn new(window: Window, transposed: bool) -> Self {
        let (mut divisor, mut rest) = (window.stride, window.dilation);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        Self { window, transposed, period: if transposed { window.stride / divisor } else { 1 } }
    }

    pub(super) fn classes(self) -> usize {
        let reached = self.period.min(self.window.size);
        reached + usize::from(reached < self.phases())
    }

    pub(super) fn phases(self) -> usize {
        if self.transposed { self.window.stride } else { 1 }
    }

    /// The taps of a class.
    pub(super) fn count(self, class: usize) -> usize {
        if class < self.period {
            self.window.size.saturating_sub(class).div_ceil(self.period)
        } else {
            0
        }
    }

    /// Those of `outputs` that are in phase with the first.
    pub(super) fn phase(self, outputs: Range<usize>, pad_before: usize) -> Phase {
        let (Window { size, stride, dilation, .. }, out_start) = (self.window, outputs.start);
        let (count, out_step) = (outputs.len().div_ceil(self.phases()), self.phases());
        if !self.transposed {
            let first = (out_start * stride) as isize - pad_before as isize;
            return Phase {
                class: 0,
                count,
                out_start,
                out_step,
                first,
                in_step: stride,
                taps: size,
                gap: dilation,
            };
        }
        let (padded, reached) = (out_start + pad_before, self.period.min(size));
        let class =
            (0..reached).find(|tap| tap * dilation % stride == padded % stride).unwrap_or(reached);
        let taps = self.count(class);
        let last = class + taps.saturating_sub(1) * self.period;
        let first = (padded as isize - (last * dilation) as isize) / stride as isize;
        Phase {
            class,
            count,
            out_start,
            out_step,
            first,
            in_step: 1,
            taps,
            gap: self.period * dilation / stride,
        }
    }

    /// The most staged positions for so many outputs of one phase.
    pub(super) fn extent(self, count: usize) -> usize {
        Phase { count, ..self.phase(0..1, 0) }.span().len
    }
}

impl Phase {
    pub(super) fn part(self, outputs: Range<usize>) -> Self {
        let (count, out_start) = (outputs.len(), self.out_start + outputs.start * self.out_step);
        Self {
            count,
            out_start,
            first: self.first + (outputs.start * self.in_step) as isize,
            ..self
        }
    }

    pub(super) fn span(self) -> Span {
        let Self { count, first, in_step, taps, gap, .. } = self;
        let whole =
            (count.max(1) - 1).saturating_mul(in_step).saturating_add((taps.max(1) - 1) * gap + 1);
        match taps.saturating_mul(count) {
            len if len < whole => {
                Span { len, out_pitch: 1, tap_pitch: count, runs: taps, step: in_step, first, gap }
            }
            _ => Span {
                len: whole,
                out_pitch: in_step,
                tap_pitch: gap,
                runs: 1,
                step: 1,
                first,
                gap,
            },
        }
    }
}

impl Span {
    pub(super) fn run_len(self) -> usize {
        self.len / self.runs.max(1)
    }

    /// The positions within a run whose inputs lie in `held`, and the input of the first of them.
    pub(super) fn inside(self, run: usize, held: &Range<usize>) -> (Range<usize>, usize) {
        let first = self.first + (run * self.gap) as isize;
        let position = |input: usize| {
            ((input as isize - first).max(0) as usize).div_ceil(self.step).min(self.run_len())
        };
        let inside = position(held.start)..position(held.end);
        let input = first + (inside.start * self.step) as isize;
        (inside, input as usize)
    }
}
