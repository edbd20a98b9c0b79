//! Where the outputs along one padded axis come from.
//!
//! The output is a sequence of segments, each of which is constant, one input repeated, or
//! consecutive inputs forwards or backwards. Wrapping and reflecting make the output periodic, so
//! the segment at any position follows from that position's phase in the period.

use std::ops::Range;

use super::PadMode;

/// One axis of a padding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct PaddedAxis {
    pub(super) input_len: usize,
    pub(super) output_len: usize,
    /// The inputs that cropping leaves.
    pub(super) kept: Range<usize>,
    /// The number of outputs before the kept inputs.
    padding_before: usize,
}

/// Some consecutive outputs that have one source.
#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub(super) source: SegmentSource,
    pub(super) len: usize,
}

/// Where the outputs of a [`Segment`] come from.
#[derive(Clone, Debug)]
pub(super) enum SegmentSource {
    /// The padding's constant value.
    Constant,
    /// These inputs, in order.
    Forward(Range<usize>),
    /// These inputs, from the last to the first.
    Backward(Range<usize>),
    /// This one input, again and again.
    Repeat(usize),
}

impl PaddedAxis {
    /// An axis that is padded by these amounts, or cropped where they are negative. It is `None` if
    /// the output's length would be negative or too large.
    pub(super) fn new(input_len: usize, before: isize, after: isize) -> Option<Self> {
        let output_len =
            usize::try_from(input_len as i128 + before as i128 + after as i128).ok()?;
        let cropped_by = |amount: isize| amount.min(0).unsigned_abs().min(input_len);
        let kept_start = cropped_by(before);
        let kept_end = (input_len - cropped_by(after)).max(kept_start);
        let padding_before = before.max(0).unsigned_abs();
        Some(Self { input_len, output_len, kept: kept_start..kept_end, padding_before })
    }

    /// The segment that begins at output `start`, cut short at `max_len`.
    pub(super) fn segment(&self, mode: PadMode, start: usize, max_len: usize) -> Segment {
        let kept_len = self.kept.len();
        let is_before = start < self.padding_before;
        if !is_before && start - self.padding_before < kept_len {
            return self.forward_segment(start - self.padding_before, max_len);
        }

        let padding_len =
            if is_before { max_len.min(self.padding_before - start) } else { max_len };
        match mode {
            PadMode::Constant => Segment { source: SegmentSource::Constant, len: padding_len },
            PadMode::Wrap if kept_len > 1 => {
                self.forward_segment(self.phase(start, kept_len), max_len)
            }
            PadMode::Reflect if kept_len > 1 => self.reflected_segment(start, max_len),
            // To wrap or to reflect a lone element is to repeat it.
            PadMode::Edge | PadMode::Wrap | PadMode::Reflect => {
                let edge = if is_before { self.kept.start } else { self.kept.end - 1 };
                Segment { source: SegmentSource::Repeat(edge), len: padding_len }
            }
        }
    }

    /// The kept inputs from the one at `offset` to their end, cut short at `max_len`.
    fn forward_segment(&self, offset: usize, max_len: usize) -> Segment {
        let len = max_len.min(self.kept.len() - offset);
        let first = self.kept.start + offset;
        Segment { source: SegmentSource::Forward(first..first + len), len }
    }

    /// The segment of a reflection that begins at output `start`. Its period is all the kept inputs
    /// forwards, and then all but the two edges backwards: `abcd` gives `abcdcb`.
    fn reflected_segment(&self, start: usize, max_len: usize) -> Segment {
        let period = 2 * (self.kept.len() - 1);
        let phase = self.phase(start, period);
        if phase < self.kept.len() {
            return self.forward_segment(phase, max_len);
        }

        // The segment goes down from this offset, and stops before it reaches the edge at 0.
        let offset = period - phase;
        let len = max_len.min(offset);
        let end = self.kept.start + offset + 1;
        Segment { source: SegmentSource::Backward(end - len..end), len }
    }

    /// The position of an output within a period that starts at the first kept input.
    fn phase(&self, output: usize, period: usize) -> usize {
        // This is `output - padding_before` modulo the period, without going below zero.
        (output % period + period - self.padding_before % period) % period
    }

    /// The smallest range that holds every input that these outputs read.
    pub(super) fn input_range(&self, mode: PadMode, outputs: Range<usize>) -> Range<usize> {
        let end = outputs.end.min(self.output_len);
        let mut start = outputs.start;
        let mut all_read: Option<Range<usize>> = None;
        // Stopping once every input is read keeps a long padding from taking long.
        while start < end && all_read.as_ref() != Some(&self.kept) {
            let segment = self.segment(mode, start, end - start);
            start += segment.len;
            let read = match segment.source {
                SegmentSource::Constant => continue,
                SegmentSource::Forward(inputs) | SegmentSource::Backward(inputs) => inputs,
                SegmentSource::Repeat(input) => input..input + 1,
            };
            all_read = match all_read {
                Some(earlier) => Some(earlier.start.min(read.start)..earlier.end.max(read.end)),
                None => Some(read),
            };
        }
        all_read.unwrap_or(0..0)
    }
}
