//! Which inputs the outputs along one axis read, and how those are laid out in scratch.

use std::ops::Range;

use bandwise_view::Window;

/// The taps of a kernel along one axis, in *classes* that reach the same outputs.
///
/// An ordinary convolution has one class. Class `c` of a transposed one has every `period`th tap
/// from tap `c` on. If there are outputs that no tap reaches, a last class has no taps.
#[derive(Clone, Copy, Debug)]
pub(super) struct AxisTaps {
    window: Window,
    transposed: bool,
    pub(super) period: usize,
}

impl AxisTaps {
    pub(super) fn new(window: Window, transposed: bool) -> Self {
        let period = if transposed {
            window.stride / greatest_common_divisor(window.stride, window.dilation)
        } else {
            1
        };
        Self { window, transposed, period }
    }

    /// The number of classes that have taps.
    fn classes_with_taps(self) -> usize {
        self.period.min(self.window.size)
    }

    /// The number of classes.
    pub(super) fn classes(self) -> usize {
        let with_taps = self.classes_with_taps();
        if with_taps < self.phase_count() { with_taps + 1 } else { with_taps }
    }

    /// The number of taps in a class.
    pub(super) fn class_len(self, class: usize) -> usize {
        if class < self.period {
            self.window.size.saturating_sub(class).div_ceil(self.period)
        } else {
            0
        }
    }

    /// The number of phases: outputs that lie this far apart have the same taps.
    pub(super) fn phase_count(self) -> usize {
        if self.transposed { self.window.stride } else { 1 }
    }

    /// Sorts some outputs into their phases.
    pub(super) fn phases(
        self,
        outputs: &Range<usize>,
        pad_before: usize,
    ) -> impl Iterator<Item = Phase> {
        let first_outputs = outputs.clone().take(self.phase_count());
        first_outputs.map(move |first| self.phase(first..outputs.end, pad_before))
    }

    /// The phase that holds the first of `outputs`, with all the later outputs of that phase.
    pub(super) fn phase(self, outputs: Range<usize>, pad_before: usize) -> Phase {
        let Window { size, stride, dilation, .. } = self.window;
        if !self.transposed {
            return Phase {
                class: 0,
                count: outputs.len(),
                out_start: outputs.start,
                out_step: 1,
                first_input: (outputs.start * stride) as isize - pad_before as isize,
                in_step: stride,
                taps: size,
                tap_step: dilation,
            };
        }

        let padded_start = outputs.start + pad_before;
        let empty_class = self.classes_with_taps();
        let class = (0..empty_class)
            .find(|first_tap| first_tap * dilation % stride == padded_start % stride)
            .unwrap_or(empty_class);
        let taps = self.class_len(class);
        // The class's last tap reads the earliest input.
        let last_tap = class + taps.saturating_sub(1) * self.period;
        Phase {
            class,
            count: outputs.len().div_ceil(stride),
            out_start: outputs.start,
            out_step: stride,
            first_input: (padded_start as isize - (last_tap * dilation) as isize) / stride as isize,
            in_step: 1,
            taps,
            tap_step: self.period * dilation / stride,
        }
    }

    /// The most staged positions for this many outputs of one phase.
    pub(super) fn max_span(self, outputs: usize) -> usize {
        // The phase of output 0 without padding has class 0, which has the most taps.
        let widest = self.phase(0..1, 0);
        Phase { count: outputs, ..widest }.span().len
    }
}

fn greatest_common_divisor(mut divisor: usize, mut other: usize) -> usize {
    while other != 0 {
        let remainder = divisor % other;
        divisor = other;
        other = remainder;
    }
    divisor
}

/// Evenly spaced outputs along one axis that have the same taps.
///
/// Output `i` lies at `out_start + i * out_step`. Through tap `t` it reads the input at
/// `first_input + i * in_step + t * tap_step`, which may lie in the padding.
#[derive(Clone, Copy)]
pub(super) struct Phase {
    /// The class of the taps.
    pub(super) class: usize,
    /// The number of outputs.
    pub(super) count: usize,
    pub(super) out_start: usize,
    pub(super) out_step: usize,
    first_input: isize,
    in_step: usize,
    /// The number of taps.
    pub(super) taps: usize,
    tap_step: usize,
}

impl Phase {
    /// Some of the outputs, by their indices in this phase.
    pub(super) fn part(self, outputs: Range<usize>) -> Self {
        Self {
            count: outputs.len(),
            out_start: self.out_start + outputs.start * self.out_step,
            first_input: self.first_input + (outputs.start * self.in_step) as isize,
            ..self
        }
    }

    /// How the inputs are staged: all from the first to the last, or those of each tap in turn if
    /// that is fewer.
    pub(super) fn span(self) -> Span {
        let Self { count, first_input, in_step, taps, tap_step, .. } = self;
        let window_len = (taps.max(1) - 1) * tap_step + 1;
        let whole_len = (count.max(1) - 1).saturating_mul(in_step).saturating_add(window_len);
        let len_by_taps = taps.saturating_mul(count);
        if len_by_taps < whole_len {
            Span {
                len: len_by_taps,
                out_pitch: 1,
                tap_pitch: count,
                runs: taps,
                step: in_step,
                first_input,
                run_step: tap_step,
            }
        } else {
            Span {
                len: whole_len,
                out_pitch: in_step,
                tap_pitch: tap_step,
                runs: 1,
                step: 1,
                first_input,
                run_step: tap_step,
            }
        }
    }
}

/// The staged inputs of a phase, along its axis.
///
/// They are `runs` runs of equal length. Run `r` holds every `step`th input, from
/// `first_input + r * run_step` on.
#[derive(Clone, Copy)]
pub(super) struct Span {
    /// The number of staged positions.
    pub(super) len: usize,
    /// The staged positions from one output to the next.
    pub(super) out_pitch: usize,
    /// The staged positions from one tap to the next.
    pub(super) tap_pitch: usize,
    pub(super) runs: usize,
    pub(super) step: usize,
    first_input: isize,
    run_step: usize,
}

/// The part of a staged run that is copied from the input. The rest of the run is padding.
pub(super) struct Copied {
    /// The positions within the run.
    pub(super) positions: Range<usize>,
    /// The input at the first of those positions.
    pub(super) first_input: usize,
}

impl Span {
    pub(super) fn run_len(self) -> usize {
        self.len / self.runs.max(1)
    }

    /// The part of a run whose inputs lie among those that are `available`.
    pub(super) fn copied(self, run: usize, available: &Range<usize>) -> Copied {
        let run_start = self.first_input + (run * self.run_step) as isize;
        let first_position_from = |input: usize| {
            let distance = (input as isize - run_start).max(0) as usize;
            distance.div_ceil(self.step).min(self.run_len())
        };
        let positions = first_position_from(available.start)..first_position_from(available.end);
        let first_input = (run_start + (positions.start * self.step) as isize) as usize;
        Copied { positions, first_input }
    }
}
