//! Matrix products. Nothing is packed ahead, for any contestant.

use bandwise_tensor::Executor;
use bandwise_tensor::prelude::*;

use crate::harness::{Harness, US, noise};
use crate::rivals;

type Contestant = fn(View<'_, f32>, View<'_, f32>, ViewMut<'_, f32>);

const CONTESTANTS: [(&str, Contestant); 3] =
    [(US, bandwise), ("gemm", rivals::gemm), ("matrixmultiply", rivals::matrixmultiply)];

/// A kind, the rows, depth and columns, and whether each operand is stored transposed.
const SHAPES: [(&str, [usize; 3], [bool; 2]); 14] = [
    ("square", [64; 3], [false; 2]),
    ("square", [128; 3], [false; 2]),
    ("square", [256; 3], [false; 2]),
    ("square", [512; 3], [false; 2]),
    ("square", [1024; 3], [false; 2]),
    ("square", [2048; 3], [false; 2]),
    ("tall", [16384, 64, 64], [false; 2]),
    ("tall", [3136, 576, 40], [false; 2]),
    ("wide", [64, 64, 16384], [false; 2]),
    ("wide", [40, 576, 3136], [false; 2]),
    ("matrix-vector", [2048, 2048, 1], [false; 2]),
    ("vector-matrix", [1, 2048, 2048], [false; 2]),
    ("left transposed", [512; 3], [true, false]),
    ("right transposed", [512; 3], [false, true]),
];

fn bandwise(left: View<'_, f32>, right: View<'_, f32>, out: ViewMut<'_, f32>) {
    Executor::new().matmul(left, right, &Matmul::new(), out).unwrap();
}

fn operand(rows: usize, columns: usize, transposed: bool) -> Tensor<f32> {
    if transposed {
        noise(&[columns, rows]).permute(&[1, 0]).unwrap()
    } else {
        noise(&[rows, columns])
    }
}

pub(crate) fn run(harness: &mut Harness) {
    for (kind, [rows, depth, columns], transposed) in SHAPES {
        let (left, right) =
            (operand(rows, depth, transposed[0]), operand(depth, columns, transposed[1]));
        let (left, right) = (left.view(), right.view());
        let name = format!("{kind} {rows}x{depth}x{columns}");
        let mut case = harness.arithmetic("matmul", &name, rows * depth * columns);
        for (contestant, multiply) in CONTESTANTS {
            let mut out = Tensor::zeros(&[rows, columns]).unwrap();
            if case.time(contestant, || multiply(left.clone(), right.clone(), out.view_mut())) {
                let [row, column] = [rows - 1, columns / 2];
                let expected: f32 = (0..depth).map(|k| left[[row, k]] * right[[k, column]]).sum();
                let error = (out.view()[[row, column]] - expected).abs();
                assert!(error < 1e-5 * depth as f32, "{contestant} is wrong on {name}");
            }
        }
    }
}
