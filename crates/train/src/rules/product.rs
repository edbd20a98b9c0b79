//! The gradient of a matrix product.

use bandwise_graph::{Op, Value};

use super::attention::SpelledOutAttention;
use super::context::{RuleContext, required_input};
use crate::builder::Builder;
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
            let transposed_grad = sum_over_rows(cx, output_grad, left)?;
            cx.matrix_transpose(transposed_grad)?
        } else {
            sum_over_rows(cx, left, output_grad)?
        };
        let right_grad = cx.sum_to(products, &matrices.right)?;
        cx.reshape(right_grad, &right_shape)
    })
}

/// Computes `leftᵀ right`, which sums over the rows of both.
///
/// The gradient of a linear layer's weights is a small result of many rows. Threads that shared out
/// that result would each read and pack a whole operand. So the rows are cut into equal parts, by the
/// shapes alone, and the parts' products are added up.
fn sum_over_rows(builder: &mut Builder, left: Value, right: Value) -> Result<Value> {
    /// With fewer rows in a part, adding up the parts would cost more than it saves.
    const MIN_PART_ROWS: usize = 768;
    /// The products of all parts have at most this many elements.
    const MAX_SUMS: usize = 1 << 20;

    let (&[rows, left_columns], &[_, right_columns]) = (builder.shape(left), builder.shape(right))
    else {
        return builder.transposed_matmul(left, right);
    };
    let result_len = left_columns.saturating_mul(right_columns).max(1);
    let max_parts = (rows / MIN_PART_ROWS).min(MAX_SUMS / result_len);
    // The number of parts is a power of two that divides the rows, which most pools share out evenly.
    let halvings = max_parts.max(1).ilog2().min(rows.trailing_zeros());
    let parts = 1 << halvings;
    if parts == 1 {
        return builder.transposed_matmul(left, right);
    }

    let left = builder.reshape(left, &[parts, rows / parts, left_columns])?;
    let right = builder.reshape(right, &[parts, rows / parts, right_columns])?;
    let products = builder.transposed_matmul(left, right)?;
    builder.sum_to(products, &[left_columns, right_columns])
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
