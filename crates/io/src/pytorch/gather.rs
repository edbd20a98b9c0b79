//! A stream of the elements that a strided view picks from a storage.

use std::io::{self, Read, Seek};

/// One axis of the view: its length, and its step in bytes.
pub(super) struct Axis {
    pub(super) size: usize,
    pub(super) step: i64,
}

/// Reads runs of bytes from a buffered source, and skips between them.
pub(super) struct Gather<R> {
    source: R,
    /// The axes outside a run, innermost first, each with its current index.
    outer: Vec<(Axis, usize)>,
    run_bytes: usize,
    left_in_run: usize,
}

impl<R: Read + Seek> Gather<R> {
    /// The source stands at the first element, and the axes are outermost first.
    pub(super) fn new(source: R, mut axes: Vec<Axis>, element_size: usize) -> Self {
        axes.retain(|axis| axis.size > 1);
        let mut run_bytes = element_size;
        while let Some(axis) = axes.pop_if(|axis| axis.step == run_bytes as i64) {
            run_bytes *= axis.size;
        }
        let outer = axes.into_iter().rev().map(|axis| (axis, 0)).collect();
        Self { source, outer, run_bytes, left_in_run: run_bytes }
    }

    /// Moves from the end of a run to the start of the next, if there is one.
    fn next_run(&mut self) -> io::Result<()> {
        let mut jump = -(self.run_bytes as i64);
        for (axis, index) in &mut self.outer {
            if *index + 1 < axis.size {
                *index += 1;
                self.left_in_run = self.run_bytes;
                return self.source.seek_relative(jump + axis.step);
            }
            jump -= axis.step * std::mem::take(index) as i64;
        }
        self.outer.clear();
        Ok(())
    }
}

impl<R: Read + Seek> Read for Gather<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left_in_run == 0 {
            self.next_run()?;
        }
        let wanted = buffer.len().min(self.left_in_run);
        let count = self.source.read(&mut buffer[..wanted])?;
        self.left_in_run -= count;
        Ok(count)
    }
}
