//! Criterion, set up for many short benchmarks, and the data that they share.

use std::time::Duration;

use bandwise_tensor::Tensor;
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use rayon::prelude::*;

/// Our own name among the contestants.
pub(crate) const BANDWISE: &str = "bandwise";

/// The runner of all benchmarks.
pub(crate) struct Harness(Criterion);

/// One problem, which several contestants solve.
pub(crate) struct Case<'a> {
    criterion: &'a mut Criterion,
    group: &'a str,
    name: &'a str,
    amount: Throughput,
}

impl Harness {
    /// Sets criterion up, with the filter from the command line.
    pub(crate) fn from_arguments() -> Self {
        let criterion = Criterion::default()
            .sample_size(10)
            .nresamples(1001)
            .warm_up_time(Duration::from_millis(40))
            .measurement_time(Duration::from_millis(120));
        Self(criterion.configure_from_args())
    }

    /// Starts a case of this many multiply-adds, which count as two operations each.
    pub(crate) fn arithmetic<'a>(
        &'a mut self,
        group: &'a str,
        name: &'a str,
        multiply_adds: usize,
    ) -> Case<'a> {
        let amount = Throughput::Elements(2 * multiply_adds as u64);
        Case { criterion: &mut self.0, group, name, amount }
    }

    /// Starts a case that reads and writes this many `f32` elements in all.
    pub(crate) fn traffic<'a>(
        &'a mut self,
        group: &'a str,
        name: &'a str,
        elements: usize,
    ) -> Case<'a> {
        let amount = Throughput::BytesDecimal((elements * size_of::<f32>()) as u64);
        Case { criterion: &mut self.0, group, name, amount }
    }
}

impl Case<'_> {
    /// Times `solve`, and says whether the filter let it run.
    pub(crate) fn time<R>(&mut self, contestant: &str, mut solve: impl FnMut() -> R) -> bool {
        let mut ran = false;
        let mut group = self.criterion.benchmark_group(self.group);
        group.sampling_mode(SamplingMode::Flat).throughput(self.amount.clone());
        group.bench_function(BenchmarkId::new(contestant, self.name), |bencher| {
            ran = true;
            bencher.iter(&mut solve);
        });
        group.finish();
        ran
    }

    /// Times a plain copy that reads and writes `elements` in all, on every thread.
    pub(crate) fn time_copy(&mut self, contestant: &str, elements: usize) {
        let source = noise(&[elements / 2]);
        let source = source.as_slice().unwrap();
        let mut target = noise(&[elements / 2]);
        let target = target.as_mut_slice().unwrap();

        let share = source.len().div_ceil(rayon::current_num_threads());
        self.time(contestant, || {
            let parts = target.par_chunks_mut(share).zip(source.par_chunks(share));
            parts.for_each(|(target, source)| target.copy_from_slice(source));
        });
    }
}

/// Makes a tensor of values from -1 to 1, which are the same on every run.
pub(crate) fn noise(shape: &[usize]) -> Tensor<f32> {
    // Multiples of 2³² over the golden ratio spread evenly over all 32-bit words.
    const STEP: u32 = 0x9E37_79B9;

    let mut tensor = Tensor::zeros(shape).unwrap();
    for (value, index) in tensor.as_mut_slice().unwrap().iter_mut().zip(0_u32..) {
        *value = index.wrapping_mul(STEP).cast_signed() as f32 / i32::MAX as f32;
    }
    tensor
}

/// Makes [`noise`] with this NCHW shape, in channels-last memory.
pub(crate) fn channels_last_noise([batch, channels, rows, columns]: [usize; 4]) -> Tensor<f32> {
    noise(&[batch, rows, columns, channels]).permute(&[0, 3, 1, 2]).unwrap()
}
