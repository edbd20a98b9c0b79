//! Matrix products. Nothing is packed ahead, for any contestant.

use std::fmt;

use bandwise_tensor::Executor;
use bandwise_tensor::prelude::*;

use crate::harness::{BANDWISE, Harness, noise};
use crate::rivals;

/// A function that multiplies its first two arguments into its third.
type Contestant = fn(View<'_, f32>, View<'_, f32>, ViewMut<'_, f32>);

const CONTESTANTS: [(&str, Contestant); 3] =
    [(BANDWISE, bandwise), ("gemm", rivals::gemm), ("matrixmultiply", rivals::matrixmultiply)];

/// The sizes of a product of a `rows × depth` matrix and a `depth × columns` one.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) rows: usize,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
}

impl Shape {
    pub(crate) const fn square(side: usize) -> Self {
        Self { rows: side, depth: side, columns: side }
    }

    pub(crate) fn multiply_adds(self) -> usize {
        self.rows * self.depth * self.columns
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}x{}x{}", self.rows, self.depth, self.columns)
    }
}

/// Which operand is stored transposed.
#[derive(Clone, Copy, PartialEq)]
enum Transposed {
    Neither,
    Left,
    Right,
}

pub(crate) fn run(harness: &mut Harness) {
    for side in [64, 128, 256, 512, 1024, 2048] {
        time_product(harness, "square", Shape::square(side), Transposed::Neither);
    }

    let oblong = [
        ("tall", Shape { rows: 16384, depth: 64, columns: 64 }),
        ("tall", Shape { rows: 3136, depth: 576, columns: 40 }),
        ("wide", Shape { rows: 64, depth: 64, columns: 16384 }),
        ("wide", Shape { rows: 40, depth: 576, columns: 3136 }),
        ("matrix-vector", Shape { rows: 2048, depth: 2048, columns: 1 }),
        ("vector-matrix", Shape { rows: 1, depth: 2048, columns: 2048 }),
    ];
    for (kind, shape) in oblong {
        time_product(harness, kind, shape, Transposed::Neither);
    }

    time_product(harness, "left transposed", Shape::square(512), Transposed::Left);
    time_product(harness, "right transposed", Shape::square(512), Transposed::Right);
}

/// Times every contestant, and checks one element of what each computed.
fn time_product(harness: &mut Harness, kind: &str, shape: Shape, transposed: Transposed) {
    let Shape { rows, depth, columns } = shape;
    let left = operand(rows, depth, transposed == Transposed::Left);
    let right = operand(depth, columns, transposed == Transposed::Right);
    let left = left.view();
    let right = right.view();

    let row = rows - 1;
    let column = columns / 2;
    let expected: f32 = (0..depth).map(|k| left[[row, k]] * right[[k, column]]).sum();

    let name = format!("{kind} {shape}");
    let mut case = harness.arithmetic("matmul", &name, shape.multiply_adds());
    for (contestant, multiply) in CONTESTANTS {
        let mut out = Tensor::zeros(&[rows, columns]).unwrap();
        let ran = case.time(contestant, || multiply(left.clone(), right.clone(), out.view_mut()));
        if ran {
            let error = (out.view()[[row, column]] - expected).abs();
            assert!(error < 1e-5 * depth as f32, "{contestant} is wrong on {name}");
        }
    }
}

fn operand(rows: usize, columns: usize, is_transposed: bool) -> Tensor<f32> {
    if is_transposed {
        noise(&[columns, rows]).permute(&[1, 0]).unwrap()
    } else {
        noise(&[rows, columns])
    }
}

fn bandwise(left: View<'_, f32>, right: View<'_, f32>, out: ViewMut<'_, f32>) {
    Executor::new().matmul(left, right, &Matmul::new(), out).unwrap();
}
