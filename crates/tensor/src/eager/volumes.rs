//! Pools and resizes of volumes: plane by plane, and then along the depth.

use bandwise_storage::Element;
use bandwise_view::View;

use crate::result_layout::layout_in_order_of;
use crate::stages::Planes;
use crate::{AsView, Result, Tensor};

/// Applies a separable operation to a batch of volumes.
///
/// First `planes` takes each plane to `plane_size`, which is `[rows, columns]`. Then `along_depth`
/// is given each volume as an image whose rows are those planes.
pub(super) fn by_planes_then_depth<T: Element>(
    input: &(impl AsView<T> + ?Sized),
    planes: &Planes,
    plane_size: [usize; 2],
    along_depth: impl FnOnce(&Tensor<T>) -> Result<Tensor<T>>,
) -> Result<Tensor<T>> {
    let executor = input.executor();
    let flat = executor.flat_volumes(input.as_view())?;
    let flat = flat.view();

    let [rows, columns] = plane_size;
    let shape = with_plane_axes(flat.shape(), &[rows.saturating_mul(columns)]);
    let layout = layout_in_order_of(flat.layout(), &shape)?;
    let after_planes = Tensor::computed(executor, layout, |out| {
        if out.is_empty() {
            // The stage divides by the width of a plane, which may be zero. An empty output needs
            // no work, so a copy that writes nothing supplies the plan.
            return executor.copy(View::scalar(&T::default()), out);
        }
        executor.run(planes, &mut [Some(flat.into())], &mut [out.into()])
    })?;

    let result = along_depth(&after_planes)?;
    result.reshape(&with_plane_axes(result.shape(), &plane_size))
}

/// The batch, channels and depth of `volumes`, followed by `plane`.
fn with_plane_axes(volumes: &[usize], plane: &[usize]) -> Vec<usize> {
    [&volumes[..3], plane].concat()
}
