//! Operations that go along an axis in order: ranges, running sums and the best few.

use std::cmp::Ordering;

use bandwise_storage::{Buffer, ElementType};
use bandwise_tensor::Tensor;
use bandwise_view::Layout;

use crate::compile::Site;
use crate::error::{Fault, ensure, fail};
use crate::net::Info;
use crate::op;
use crate::operators::elementwise::cast;
use crate::operators::number::{Number, with_number};
use crate::operators::{Lowered, axis_of, checked_len};
use crate::step::{Call, Need, Step, typed_slice};

/// The longest range. Ranges are computed while compiling, and kept with the plan.
const MAX_RANGE: usize = 1 << 28;

pub(super) fn range(site: &mut Site) -> Lowered {
    let of = site.type_of(site.input(0));
    let result = if of.is_float() {
        let [start, limit, step] = bounds::<f64>(site)?;
        // In f64 for every type, as ONNX's reference counts. In f32 the last element can be lost.
        let len = ((limit - start) / step).ceil();
        ensure!(len.is_finite(), "the range from {start} to {limit} by {step} has no length");
        sequence(len as usize, |at| start + at as f64 * step)?
    } else {
        let [start, limit, step] = match of {
            ElementType::U64 => bounds::<u64>(site)?.map(i128::from),
            _ => bounds::<i64>(site)?.map(i128::from),
        };
        ensure!(step != 0, "the range from {start} to {limit} has a step of 0");
        let len = ((limit - start) * step.signum() + step.abs() - 1).max(0) / step.abs();
        sequence(usize::try_from(len)?, |at| (start + at as i128 * step) as i64)?
    };
    let result = site.net.push_value(result);
    let result = cast(site, result, of)?;
    site.finish(result)
}

fn bounds<T: Number>(site: &Site) -> Result<[T; 3], Fault> {
    match [site.scalar(0)?, site.scalar(1)?, site.scalar(2)?] {
        [Some(start), Some(limit), Some(step)] => Ok([start, limit, step]),
        _ => fail!("its start, limit and step must be scalars"),
    }
}

fn sequence<T: Number>(len: usize, element: impl Fn(usize) -> T) -> Result<Info, Fault> {
    ensure!(len <= MAX_RANGE, "the range has {len} elements; the limit is {MAX_RANGE}");
    let mut values = Buffer::zeroed(len)?;
    values.iter_mut().enumerate().for_each(|(at, value)| *value = element(at));
    Ok(Info::of(Tensor::from_buffer(values, Layout::row_major(&[len])?)?.into()))
}

pub(super) fn cumulative_sum(site: &mut Site, options: &op::CumSum) -> Lowered {
    let shape = site.shape(0);
    let Some(axis) = site.scalar::<i64>(1)? else { fail!("its axis is empty") };
    let step = CumSum { axis: axis_of(axis as isize, shape.len())?, options: options.clone() };
    site.finish_with(step, &[site.input(0)], &shape)
}

#[derive(Debug)]
struct CumSum {
    axis: usize,
    options: op::CumSum,
}

impl Step for CumSum {
    fn kind(&self) -> &'static str {
        "CumSum"
    }

    fn need(&self) -> Need {
        Need::RowMajor
    }

    fn run(&self, call: Call) -> Lowered {
        with_number!(call.inputs[0].element_type(), T => self.sum::<T>(call))
    }
}

impl CumSum {
    fn sum<T: Number>(&self, mut call: Call) -> Lowered {
        let shape = call.inputs[0].shape();
        let (size, inner) = (shape[self.axis], checked_len(&shape[self.axis + 1..])?);
        let start = |turn: usize| inner * if self.options.reverse { size - 1 - turn } else { turn };
        let planes = call.slice::<T>(0)?.chunks_exact(size * inner);
        for (sums, values) in call.output_slice::<T>()?.chunks_exact_mut(size * inner).zip(planes) {
            match self.options.exclusive {
                true => sums[start(0)..][..inner].fill(T::default()),
                false => sums[start(0)..][..inner].copy_from_slice(&values[start(0)..][..inner]),
            }
            for (before, here) in (1..size).map(|turn| (start(turn - 1), start(turn))) {
                let term = if self.options.exclusive { before } else { here };
                (0..inner)
                    .for_each(|at| sums[here + at] = sums[before + at].plus(values[term + at]));
            }
        }
        Ok(())
    }
}

pub(super) fn top_k(site: &mut Site, options: &op::TopK) -> Lowered {
    let mut shape = site.shape(0);
    let axis = axis_of(options.axis, shape.len())?;
    let (size, k) = (shape[axis], site.scalar::<i64>(1)?.unwrap_or(-1));
    ensure!((0..=size as i64).contains(&k), "k is {k}, but axis {axis} of {shape:?} has {size}");
    ensure!(u32::try_from(size).is_ok(), "axis {axis} has {size} elements; the limit is 2^32");
    shape[axis] = k as usize;
    let step = TopK { axis, size, largest: options.largest };
    let types = [site.type_of(site.input(0)), ElementType::I64];
    let results = site.emit_typed(step.into(), &[site.input(0)], &types, &shape)?;
    results.into_iter().try_for_each(|result| site.finish(result))
}

#[derive(Debug)]
struct TopK {
    axis: usize,
    size: usize,
    largest: bool,
}

impl Step for TopK {
    fn kind(&self) -> &'static str {
        "TopK"
    }

    fn need(&self) -> Need {
        Need::RowMajor
    }

    fn scratch_len(&self) -> usize {
        self.size
    }

    fn run(&self, call: Call) -> Lowered {
        with_number!(call.inputs[0].element_type(), T => self.choose::<T>(call))
    }
}

impl TopK {
    fn choose<T: Number>(&self, call: Call) -> Lowered {
        let data = call.slice::<T>(0)?;
        let [values, positions] = call.outputs else { fail!("it has two outputs") };
        let (k, inner) =
            (values.shape()[self.axis], checked_len(&values.shape()[self.axis + 1..])?);
        let (values, positions) = (typed_slice::<T>(values)?, typed_slice::<i64>(positions)?);
        let order: &mut [u32] = bytemuck::cast_slice_mut(call.scratch);
        for lane in 0..values.len() / k {
            let (outer, column) = (lane / inner, lane % inner);
            let value = |at: u32| data[(outer * self.size + at as usize) * inner + column];
            let better = |a: &u32, b: &u32| {
                let ascending = value(*a).rank(value(*b));
                if self.largest { ascending.reverse() } else { ascending }.then(a.cmp(b))
            };
            sort_best(order, k, &better);
            for (place, &at) in order[..k].iter().enumerate() {
                let to = (outer * k + place) * inner + column;
                (values[to], positions[to]) = (value(at), i64::from(at));
            }
        }
        Ok(())
    }
}

/// Puts the `k` best positions first, in order. It is not generic, since a sort is a lot of code.
fn sort_best(order: &mut [u32], k: usize, better: &dyn Fn(&u32, &u32) -> Ordering) {
    order.iter_mut().zip(0..).for_each(|(slot, at)| *slot = at);
    order.select_nth_unstable_by(k - 1, better);
    order[..k].sort_unstable_by(better);
}
