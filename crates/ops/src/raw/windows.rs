//! Windows over any number of axes, one at a time. Operands are row-major stacks of planes.

use bandwise_view::{DynView, DynViewMut, Shape, Window};
use smallvec::{SmallVec, smallvec};

use super::gather::{elements, elements_mut, product};
use crate::Result;
use crate::number::{Arithmetic, with_number};

/// Windows that slide over a plane of `size`, and stop at `places` positions.
#[derive(Clone, Debug)]
pub struct Sliding {
    pub windows: Vec<Window>,
    pub size: Shape,
    pub places: Shape,
}

impl Sliding {
    /// Calls `visit` with the number and the position of each tap that lies inside the plane.
    fn taps(&self, mut place: usize, visit: &mut dyn FnMut(usize, usize)) {
        let mut starts: SmallVec<[isize; 4]> = smallvec![0; self.size.len()];
        for (axis, window) in self.windows.iter().enumerate().rev() {
            let start = place % self.places[axis] * window.stride;
            (starts[axis], place) =
                (start as isize - window.pad_before as isize, place / self.places[axis]);
        }
        self.descend(&starts, 0, [0, 0], visit);
    }

    fn descend(
        &self,
        starts: &[isize],
        axis: usize,
        [tap, at]: [usize; 2],
        visit: &mut dyn FnMut(usize, usize),
    ) {
        let (Window { size, dilation, .. }, len) = (self.windows[axis], self.size[axis]);
        let inside =
            |position: isize| ((position - starts[axis]).max(0) as usize).div_ceil(dilation);
        for own in inside(0)..inside(len as isize).min(size) {
            let position = (starts[axis] + (own * dilation) as isize) as usize;
            let [tap, at] = [tap.wrapping_mul(size).wrapping_add(own), at * len + position];
            match axis + 1 == starts.len() {
                true => visit(tap, at),
                false => self.descend(starts, axis + 1, [tap, at], visit),
            }
        }
    }

    /// For the planes from `first` on, writes where in all of `input` each window's first largest
    /// element is. NaN wins, and a window that holds only padding gives -1.
    pub fn argmax(
        &self,
        input: &DynView<'_>,
        first: usize,
        column_major: bool,
        output: &mut [i64],
    ) -> Result<()> {
        let (len, places) = (product(&self.size), product(&self.places));
        let renumbered = |at: usize| match column_major {
            true => {
                self.size
                    .iter()
                    .rev()
                    .fold((0, at), |(to, at), &size| (to * size + at % size, at / size))
                    .0
            }
            false => at,
        };
        let key: &dyn Fn(usize) -> u64 = with_number!(input.element_type(), T => {
            let values = elements::<T>(input)?;
            &move |at| super::top::key(values[at])
        });
        for (positions, plane) in output.chunks_exact_mut(places).zip(first..) {
            for (place, position) in positions.iter_mut().enumerate() {
                let mut best: Option<(usize, u64)> = None;
                self.taps(place, &mut |_, at| {
                    let key = key(plane * len + at);
                    best = best.filter(|best| best.1 >= key).or(Some((at, key)));
                });
                *position = best.map_or(-1, |(at, _)| (plane * len + renumbered(at)) as i64);
            }
        }
        Ok(())
    }

    /// Sums columns `[planes, taps, places]` back into the planes from `first` on.
    pub fn fold(&self, columns: &DynView<'_>, first: usize, output: DynViewMut<'_>) -> Result<()> {
        let (places, each) = (product(&self.places), product(&columns.shape()[1..]));
        let (len, planes) = (product(&self.size), output.layout().len() / product(&self.size));
        // Gives the position of each sum and of its next term.
        let walk = |add: &mut dyn FnMut(usize, usize)| {
            for (plane, place) in (0..planes * places).map(|at| (at / places, at % places)) {
                let start = (first + plane) * each + place;
                self.taps(place, &mut |tap, at| add(plane * len + at, start + tap * places));
            }
        };
        with_number!(columns.element_type(), T => {
            let (sums, terms) = (elements_mut::<T>(output)?, elements::<T>(columns)?);
            sums.fill(T::default());
            walk(&mut |sum, term| sums[sum] = sums[sum].plus(terms[term]));
        });
        Ok(())
    }
}
