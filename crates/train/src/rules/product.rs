//! The gradient of a matrix product.

use bandwise_graph::Value;

use super::context::RuleContext;
use crate::error::Result;
use crate::node::Node;
use crate::positions::operand::{LEFT, RIGHT};

/// For `Y = A B`, `dA = dY Bᵀ` and `dB = Aᵀ dY`. Each is summed over the batch axes along which its
/// operand was broadcast.
pub(super) fn matmul(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    let left_shape = cx.input_shape(node, LEFT);
    let right_shape = cx.input_shape(node, RIGHT);
    let matrices = MatrixShapes::new(&left_shape, &right_shape, cx.shape(output_grad));
    let output_grad = cx.reshape(output_grad, &matrices.output)?;

    cx.add_gradient(node.input(LEFT), |cx| {
        let right = cx.saved_input(node, RIGHT)?;
        let right = cx.reshape(right, &matrices.right)?;
        let right_transposed = cx.matrix_transpose(right)?;
        let products = cx.matmul(output_grad, right_transposed)?;
        let left_grad = cx.sum_to(products, &matrices.left)?;
        cx.reshape(left_grad, &left_shape)
    })?;
    cx.add_gradient(node.input(RIGHT), |cx| {
        let left = cx.saved_input(node, LEFT)?;
        let left = cx.reshape(left, &matrices.left)?;
        let left_transposed = cx.matrix_transpose(left)?;
        let products = cx.matmul(left_transposed, output_grad)?;
        let right_grad = cx.sum_to(products, &matrices.right)?;
        cx.reshape(right_grad, &right_shape)
    })
}

/// The shapes of a product's operands and output, when each is seen as a matrix or a batch of them.
struct MatrixShapes {
    left: Vec<usize>,
    right: Vec<usize>,
    output: Vec<usize>,
}

impl MatrixShapes {
    fn new(left: &[usize], right: &[usize], output: &[usize]) -> Self {
        let mut left = left.to_vec();
        let mut right = right.to_vec();
        let mut output = output.to_vec();

        // A vector is a column on the right, and a row on the left.
        if right.len() == 1 {
            right.push(1);
            output.push(1);
        }
        if left.len() == 1 {
            left.insert(0, 1);
            output.insert(output.len() - 1, 1);
        }

        // Against a single matrix, a batch is just more rows.
        if let [depth, columns] = right[..] {
            let rows = output[..output.len() - 1].iter().product();
            left = vec![rows, depth];
            output = vec![rows, columns];
        }
        Self { left, right, output }
    }
}
