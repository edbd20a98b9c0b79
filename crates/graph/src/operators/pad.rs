//! Padding.

use bandwise_band::PadMode;
use bandwise_storage::{Element, with_element_type};
use bandwise_tensor::{AnyTensor, Tensor};
use smallvec::{SmallVec, smallvec};

use crate::compile::Site;
use crate::error::{Fault, ensure};
use crate::operators::{Lowered, distinct_axes};
use crate::step::{Call, Order, Step};

pub(super) fn pad(site: &mut Site, mode: PadMode) -> Lowered {
    let (shape, pads) = (site.shape(0), site.integers(1)?);
    let axes = match site.optional_integers(3)? {
        Some(axes) => distinct_axes(&axes, shape.len())?,
        None => (0..shape.len()).collect(),
    };
    ensure!(
        pads.len() == 2 * axes.len(),
        "pads {pads:?} are not two for each of the axes {axes:?}"
    );
    let mut amounts: SmallVec<[_; 4]> = smallvec![(0, 0); shape.len()];
    for (at, &axis) in axes.iter().enumerate() {
        amounts[axis] = (isize::try_from(pads[at])?, isize::try_from(pads[axes.len() + at])?);
    }
    let input = site.input(0);
    if amounts.iter().all(|&amount| amount == (0, 0)) {
        return site.finish(input);
    }
    let value = with_element_type!(site.type_of(input), T => {
        Tensor::scalar(site.scalar::<T>(2)?.unwrap_or_default()).into()
    });
    let pad = bandwise_band::Pad::new(&shape, &amounts, mode)?;
    let shape = pad.output_shape();
    site.finish_with(Pad { pad, amounts, mode, value }, &[input], &shape)
}

#[derive(Debug)]
pub(crate) struct Pad {
    pub(crate) pad: bandwise_band::Pad,
    /// Before and after each axis.
    pub(crate) amounts: SmallVec<[(isize, isize); 4]>,
    pub(crate) mode: PadMode,
    /// A scalar of the input's type.
    pub(crate) value: AnyTensor,
}

impl Pad {
    pub(crate) fn value<T: Element>(&self) -> Result<T, Fault> {
        Ok(self.value.typed::<T>()?.get(&[]).copied().unwrap_or_default())
    }

    /// The amounts on rows and columns, if all that it does is put zeros around an image.
    pub(crate) fn zero_border(&self) -> Option<[(usize, usize); 2]> {
        let [(0, 0), (0, 0), rows, columns] = self.amounts[..] else { return None };
        let grown =
            |(before, after): (isize, isize)| before.try_into().ok().zip(after.try_into().ok());
        let is_zero = self.mode == PadMode::Constant && self.value::<f32>().ok()? == 0.0;
        is_zero.then_some([grown(rows)?, grown(columns)?])
    }
}

impl Step for Pad {
    fn kind(&self) -> &'static str {
        "Pad"
    }

    fn order(&self, _: usize) -> Order {
        Order::Like(0)
    }

    fn run(&self, mut call: Call) -> Lowered {
        let executor = call.executor;
        with_element_type!(call.inputs[0].element_type(), T => {
            executor.pad(call.input::<T>(0)?, &self.pad, self.value()?, call.output()?)?
        });
        Ok(())
    }
}
