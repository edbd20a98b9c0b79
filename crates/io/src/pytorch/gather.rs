//! A stream of the elements that a strided view picks from a storage.

use std::io::{self, Read, Seek};

/// One axis of the view.
pub(super) struct Axis {
    pub(super) size: usize,
    pub(super) byte_stride: i64,
}

/// An axis that is being walked, and how far the walk has come along it.
struct Counter {
    axis: Axis,
    index: usize,
}

/// Reads a view's elements from a buffered source.
///
/// The innermost axes whose elements lie side by side form a *run*, which is read in one piece.
/// The other axes count through the runs as an odometer does, and the source seeks between runs.
pub(super) struct Gather<R> {
    source: R,
    /// The axes outside a run, innermost first.
    counters: Vec<Counter>,
    run_bytes: usize,
    bytes_left_in_run: usize,
}

impl<R: Read + Seek> Gather<R> {
    /// Starts at the view's first element, where `source` must stand. `axes` are outermost first.
    pub(super) fn new(source: R, mut axes: Vec<Axis>, element_size: usize) -> Self {
        axes.retain(|axis| axis.size > 1);

        let mut run_bytes = element_size;
        while let Some(axis) = axes.pop_if(|axis| axis.byte_stride == run_bytes as i64) {
            run_bytes *= axis.size;
        }
        // The counters are kept innermost first, which is the order in which they carry.
        let counters = axes.into_iter().rev().map(|axis| Counter { axis, index: 0 }).collect();
        Self { source, counters, run_bytes, bytes_left_in_run: run_bytes }
    }

    /// Moves from the end of a run to the start of the next, if there is one.
    fn start_next_run(&mut self) -> io::Result<()> {
        // The distance back to the start of the run that has just been read.
        let mut distance = -(self.run_bytes as i64);
        for Counter { axis, index } in &mut self.counters {
            if *index + 1 < axis.size {
                *index += 1;
                self.bytes_left_in_run = self.run_bytes;
                return self.source.seek_relative(distance + axis.byte_stride);
            }
            // This axis is finished: go back to its start, and carry to the next.
            distance -= axis.byte_stride * *index as i64;
            *index = 0;
        }
        // Every axis is finished. With no counters, further reads find the end of the stream too.
        self.counters.clear();
        Ok(())
    }
}

impl<R: Read + Seek> Read for Gather<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes_left_in_run == 0 {
            self.start_next_run()?;
        }
        let wanted = buffer.len().min(self.bytes_left_in_run);
        let count = self.source.read(&mut buffer[..wanted])?;
        self.bytes_left_in_run -= count;
        Ok(count)
    }
}
