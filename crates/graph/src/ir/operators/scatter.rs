//! Operations that place elements by index.

use crate::error::{ensure, fail};
use crate::ir::Lowering;
use crate::ir::op::Reduction;
use crate::ir::operators::index::{indices, selected_shape};
use crate::ir::operators::reduce::kernel_reduction;
use crate::ir::operators::{Lowered, serial};

pub(super) fn scatter_nd(cx: &mut Lowering, reduction: Option<Reduction>) -> Lowered {
    let (data, updates) = (cx.shape(0), cx.shape(2));
    let expected = selected_shape(&data, &cx.shape(1), 0)?;
    ensure!(updates == expected, "the updates have shape {updates:?}, but must have {expected:?}");
    let inputs = [cx.input(0), indices(cx)?, cx.input(2)];
    let reduction = match reduction {
        Some(Reduction::L2) => fail!("it cannot combine by L2"),
        other => other.map(kernel_reduction),
    };
    let step = serial("ScatterNd", 0, move |mut call| {
        let [data, indices, updates] = [0, 1, 2].map(|input| call.any_input(input));
        Ok(bandwise_ops::raw::scatter(reduction, [data?, indices?, updates?], call.any_output()?)?)
    });
    cx.finish_with(step, &inputs, &data)
}
