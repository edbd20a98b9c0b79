//! Pools and resizes of volumes: plane by plane, and then along the depth.

use bandwise_storage::Element;

use super::layout_in_order_of;
use crate::executor::flat_volumes;
use crate::stages::Planes;
use crate::{AsView, Result, Tensor};

/// `planes` leaves planes of `size`, and `along_depth` is given an image whose rows are those.
pub(super) fn in_two_passes<T: Element>(
    input: &(impl AsView<T> + ?Sized),
    planes: &Planes,
    [rows, columns]: [usize; 2],
    along_depth: impl FnOnce(&Tensor<T>) -> Result<Tensor<T>>,
) -> Result<Tensor<T>> {
    let (executor, copy) = (input.executor(), &mut None);
    let flat = flat_volumes(input.as_view(), copy)?;
    let shape = [&flat.shape()[..3], &[rows.saturating_mul(columns)]].concat();
    let between = Tensor::computed(executor, layout_in_order_of(flat.layout(), &shape)?, |out| {
        match out.is_empty() {
            true => executor.copy(bandwise_view::View::scalar(&T::default()), out),
            false => executor.run(planes, &mut [Some(flat.into())], &mut [out.into()]),
        }
    })?;
    let result = along_depth(&between)?;
    result.reshape(&[&result.shape()[..3], &[rows, columns]].concat())
}
