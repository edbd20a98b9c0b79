//! Operations that pick elements by index.

use bandwise_storage::{Element, ElementType, with_element_type};

use crate::compile::Site;
use crate::error::{Fault, ensure, fail};
use crate::net::{Id, Shape};
use crate::operators::elementwise::cast;
use crate::operators::{Lowered, axis_of};
use crate::step::{Call, Need, Step};

/// The position that `index` means on an axis of `size`.
fn position(index: i64, size: usize) -> Result<usize, Fault> {
    match usize::try_from(if index < 0 { index + size as i64 } else { index }) {
        Ok(position) if position < size => Ok(position),
        _ => fail!("index {index} is out of range for an axis of size {size}"),
    }
}

pub(super) fn indices(site: &mut Site) -> Result<Id, Fault> {
    cast(site, site.input(1), ElementType::I64)
}

pub(super) fn product(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

pub(super) fn gather(site: &mut Site, axis: isize) -> Lowered {
    let (data, picks) = (site.shape(0), site.shape(1));
    let axis = axis_of(axis, data.len())?;
    let shape: Shape =
        data[..axis].iter().chain(&picks).chain(&data[axis + 1..]).copied().collect();
    let are_known = site.net.values[site.input(1)].constant.is_some();
    if are_known && product(&picks) <= 1 << 16 && !shape.contains(&0) {
        let known = site.integers(1)?.into_iter().map(|index| position(index, data[axis]));
        let known = known.collect::<Result<Vec<_>, _>>()?;
        // Neighbouring positions are a slice, which needs no copy.
        if known.windows(2).all(|pair| pair[1] == pair[0] + 1) {
            let slice = site.slice(site.input(0), axis, known[0], 1, known.len())?;
            let result = site.reshape(slice, &shape)?;
            return site.finish(result);
        }
    }
    let inputs = [site.input(0), indices(site)?];
    site.finish_with(Gather { axis }, &inputs, &shape)
}

#[derive(Debug)]
struct Gather {
    axis: usize,
}

impl Gather {
    fn pick<T: Element>(&self, mut call: Call) -> Lowered {
        let shape = call.inputs[0].shape();
        let (size, inner) = (shape[self.axis], product(&shape[self.axis + 1..]));
        let (data, indices) = (call.slice::<T>(0)?, call.slice::<i64>(1)?);
        let planes = call.output_slice::<T>()?.chunks_exact_mut(indices.len() * inner);
        for (outer, plane) in planes.enumerate() {
            for (row, &index) in plane.chunks_exact_mut(inner).zip(indices) {
                let from = &data[(outer * size + position(index, size)?) * inner..][..inner];
                match row {
                    [only] => *only = from[0],
                    _ => row.copy_from_slice(from),
                }
            }
        }
        Ok(())
    }
}

/// Implements [`Step`] for a type whose method `pick` works on row-major elements of any type.
macro_rules! step_that_picks {
    ($step:ty, $kind:literal) => {
        impl Step for $step {
            fn kind(&self) -> &'static str {
                $kind
            }

            fn need(&self) -> Need {
                Need::RowMajor
            }

            fn run(&self, call: Call) -> Lowered {
                with_element_type!(call.inputs[0].element_type(), T => self.pick::<T>(call))
            }
        }
    };
}

step_that_picks!(Gather, "Gather");
step_that_picks!(GatherElements, "GatherElements");
step_that_picks!(GatherNd, "GatherNd");
step_that_picks!(Triangle, "Triangle");

pub(super) fn gather_elements(site: &mut Site, axis: isize) -> Lowered {
    let (data, picks) = (site.shape(0), site.shape(1));
    let axis = axis_of(axis, data.len())?;
    let within = |other: usize| other == axis || picks[other] <= data[other];
    ensure!(
        picks.len() == data.len() && (0..data.len()).all(within),
        "indices {picks:?} do not fit data {data:?} on the axes other than {axis}"
    );
    let mut source = site.input(0);
    for other in (0..data.len()).filter(|&other| other != axis) {
        source = site.slice(source, other, 0, 1, picks[other])?;
    }
    let inputs = [source, indices(site)?];
    site.finish_with(GatherElements { axis }, &inputs, &picks)
}

/// The data and the indices agree on every axis but this one.
#[derive(Debug)]
struct GatherElements {
    axis: usize,
}

impl GatherElements {
    fn pick<T: Element>(&self, mut call: Call) -> Lowered {
        let shape = call.inputs[0].shape();
        let (size, inner) = (shape[self.axis], product(&shape[self.axis + 1..]));
        let picks = call.inputs[1].shape()[self.axis];
        let (data, indices) = (call.slice::<T>(0)?, call.slice::<i64>(1)?);
        let rows =
            call.output_slice::<T>()?.chunks_exact_mut(inner).zip(indices.chunks_exact(inner));
        for (row, (results, indices)) in rows.enumerate() {
            let plane = &data[row / picks * size * inner..];
            for (column, (result, &index)) in results.iter_mut().zip(indices).enumerate() {
                *result = plane[position(index, size)? * inner + column];
            }
        }
        Ok(())
    }
}

/// The shape of the slices that `picks` selects from `data`, with the axes of `picks` before it.
pub(super) fn selected_shape(
    data: &[usize],
    picks: &[usize],
    batch_axes: usize,
) -> Result<Shape, Fault> {
    let Some((&depth, leading)) = picks.split_last() else { fail!("the indices have no axes") };
    let shared = batch_axes <= leading.len() && data.starts_with(&leading[..batch_axes]);
    ensure!(
        shared && depth <= data.len() - batch_axes,
        "indices {picks:?} do not fit data {data:?} with {batch_axes} shared axes"
    );
    Ok(leading.iter().chain(&data[batch_axes + depth..]).copied().collect())
}

/// The row-major position of `coordinates` among `sizes`.
pub(super) fn flat_position(coordinates: &[i64], sizes: &[usize]) -> Result<usize, Fault> {
    let mut axes = coordinates.iter().zip(sizes);
    axes.try_fold(0, |flat, (&index, &size)| Ok(flat * size + position(index, size)?))
}

pub(super) fn gather_nd(site: &mut Site, batch_axes: usize) -> Lowered {
    let shape = selected_shape(&site.shape(0), &site.shape(1), batch_axes)?;
    let inputs = [site.input(0), indices(site)?];
    site.finish_with(GatherNd { batch_axes }, &inputs, &shape)
}

#[derive(Debug)]
struct GatherNd {
    batch_axes: usize,
}

impl GatherNd {
    fn pick<T: Element>(&self, mut call: Call) -> Lowered {
        let (shape, picks) = (&call.inputs[0].shape()[self.batch_axes..], call.inputs[1].shape());
        let depth = picks[picks.len() - 1];
        let per_batch = product(&picks[self.batch_axes..picks.len() - 1]);
        let (inner, batch_len) = (product(&shape[depth..]), product(shape));
        let (data, indices) = (call.slice::<T>(0)?, call.slice::<i64>(1)?);
        for (at, slice) in call.output_slice::<T>()?.chunks_exact_mut(inner).enumerate() {
            let start = flat_position(&indices[at * depth..][..depth], shape)? * inner;
            slice.copy_from_slice(&data[at / per_batch * batch_len + start..][..inner]);
        }
        Ok(())
    }
}

pub(super) fn triangle(site: &mut Site, upper: bool) -> Lowered {
    let shape = site.shape(0);
    ensure!(shape.len() >= 2, "its input has shape {shape:?}, but must hold matrices");
    let diagonal = site.scalar(1)?.unwrap_or(0);
    site.finish_with(Triangle { upper, diagonal }, &[site.input(0)], &shape)
}

#[derive(Debug)]
struct Triangle {
    upper: bool,
    diagonal: i64,
}

impl Triangle {
    fn pick<T: Element>(&self, mut call: Call) -> Lowered {
        let &[.., rows, columns] = call.inputs[0].shape() else { fail!("it needs matrices") };
        let data = call.slice::<T>(0)?;
        let result = call.output_slice::<T>()?;
        result.copy_from_slice(data);
        for (row, values) in result.chunks_exact_mut(columns).enumerate() {
            let edge = self.diagonal.saturating_add((row % rows + usize::from(!self.upper)) as i64);
            let (before, after) = values.split_at_mut(edge.clamp(0, columns as i64) as usize);
            if self.upper { before } else { after }.fill(T::default());
        }
        Ok(())
    }
}
