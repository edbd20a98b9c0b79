//! The gradient of a matrix product.

use bandwise_graph::{Op, Value};

use super::attention::SpelledOutAttention;
use super::context::{RuleContext, required_input};
use crate::error::Result;
use crate::node::Node;
use crate::positions::operand::{LEFT, RIGHT};

/// For `Y = A B`, `dA = dY Bᵀ` and `dB = Aᵀ dY`. Each is summed over the batch axes along which its
/// operand was broadcast.
pub(super) fn matmul(cx: &mut RuleContext, node: &Node, output_grad: Value) -> Result<()> {
    if let Some(attention) = SpelledOutAttention::ending_in(cx, node) {
        return attention.add_gradients(cx, output_grad);
    }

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
        let products = if is_transposed_matrix(cx, required_input(node, RIGHT)) {
            // The gradient is about to be transposed back. Computed as `(dYᵀ A)ᵀ`, it is then written
            // row by row.
            let transposed_grad = cx.transposed_matmul(output_grad, left)?;
            cx.matrix_transpose(transposed_grad)?
        } else {
            cx.transposed_matmul(left, output_grad)?
        };
        let right_grad = cx.sum_to(products, &matrices.right)?;
        cx.reshape(right_grad, &right_shape)
    })
}

/// Whether a value is the transpose of one matrix, as the weights of a linear layer usually are.
fn is_transposed_matrix(cx: &RuleContext, value: Value) -> bool {
    let transposes = |node: &Node| match &node.op {
        Op::MatrixTranspose => true,
        Op::Transpose(order) => order[..] != [0, 1],
        _ => false,
    };
    cx.rank(value) == 2 && cx.producer(value).is_some_and(transposes)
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
