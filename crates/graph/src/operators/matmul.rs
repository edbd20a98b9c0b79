//! Matrix products.

use std::sync::Arc;

use bandwise_matmul::Packed;
use bandwise_storage::ElementType;
use bandwise_tensor::{Matmul, matmul_shape};

use crate::compile::Site;
use crate::epilogue::Epilogue;
use crate::error::Fault;
use crate::net::{Id, Net, Node, Shape};
use crate::op::Reduction;
use crate::operators::elementwise::{Binary, combine};
use crate::operators::{Lowered, checked_len, reduce};
use crate::prepare::Weights;
use crate::step::{Call, Step};

pub(super) fn matmul(site: &mut Site) -> Lowered {
    let left = site.input(0);
    if let Some(Weights::Matrix(packed)) = &site.node.weights {
        let shape = matmul_shape(&site.shape(0), &packed.shape())?;
        let step = MatMul { packed: Some(packed.clone()), epilogue: Epilogue::default() };
        return site.finish_with(step, &[left], &shape);
    }
    let (right, shape) = (site.input(1), matmul_shape(&site.shape(0), &site.shape(1))?);
    if site.type_of(left).is_float() {
        let step = MatMul { packed: None, epilogue: Epilogue::default() };
        return site.finish_with(step, &[left, right], &shape);
    }
    let sums = of_integers(site, left, right)?;
    let result = site.reshape(sums, &shape)?;
    site.finish(result)
}

/// Integer products are rare and small, so they are spelled out: `[.., rows, depth, 1]` times
/// `[.., 1, depth, columns]`, summed over the depth.
fn of_integers(site: &mut Site, left: Id, right: Id) -> Result<Id, Fault> {
    let (mut left_shape, mut right_shape): (Shape, Shape) =
        (site.shape_of(left), site.shape_of(right));
    left_shape.push(1);
    if right_shape.len() == 1 {
        right_shape.push(1);
    }
    right_shape.insert(right_shape.len() - 2, 1);
    let (left, right) = (site.reshape(left, &left_shape)?, site.reshape(right, &right_shape)?);
    let terms = combine(site, Binary::Mul, left, right)?;
    reduce::over(site, Reduction::Sum, terms, &[site.shape_of(terms).len() - 2])
}

/// Its inputs are the left operand, the right one unless that is packed, and the residuals.
#[derive(Clone, Debug)]
pub(crate) struct MatMul {
    pub(crate) packed: Option<Arc<Packed<f32>>>,
    pub(crate) epilogue: Epilogue,
}

impl Step for MatMul {
    fn kind(&self) -> &'static str {
        "MatMul"
    }

    fn multiply_adds(&self, net: &Net, node: &Node) -> u64 {
        let depth = net.shape(node.inputs[0]).last().copied().unwrap_or(0);
        (checked_len(net.shape(node.outputs[0])).unwrap_or(0) as u64).saturating_mul(depth as u64)
    }

    fn run(&self, mut call: Call) -> Lowered {
        let executor = call.executor;
        if call.inputs[0].element_type() == ElementType::F64 {
            executor.matmul(
                call.input::<f64>(0)?,
                call.input(1)?,
                &Matmul::new(),
                call.output()?,
            )?;
            return Ok(());
        }
        let [residual, residual_after] = self.epilogue.residual_views(&call)?;
        let mut options = Matmul::new();
        options =
            self.epilogue.bias.iter().fold(options, |options, bias| options.bias(bias.view()));
        options = residual.into_iter().fold(options, Matmul::residual);
        options = self.epilogue.activation.into_iter().fold(options, Matmul::activation);
        options = residual_after.into_iter().fold(options, Matmul::residual_after);
        match &self.packed {
            Some(packed) => executor.matmul(call.input(0)?, &**packed, &options, call.output()?),
            None => executor.matmul(call.input(0)?, call.input(1)?, &options, call.output()?),
        }?;
        Ok(())
    }
}
