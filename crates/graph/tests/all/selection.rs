//! Top-k and suppression on long inputs, against a sort.

use bandwise_graph::Op;
use bandwise_graph::op::{BoxFormat, TopK};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::*;

fn numbers(tensor: &AnyTensor) -> Vec<f64> {
    tensor.cast(ElementType::F64).unwrap().into_typed().unwrap().to_vec()
}

#[test]
fn top_k_is_the_start_of_a_stable_sort() {
    let (random, size) = (&mut Random(4), 700);
    for (turn, k) in [1, 5, 40, 699, 700].repeat(4).into_iter().enumerate() {
        let (largest, inner) = (turn % 2 == 0, 1 + 2 * (turn / 10));
        let special = [f32::NAN, -0.0, f32::INFINITY, f32::NEG_INFINITY];
        let mut draw =
            |_| special.get(random.below(300)).copied().unwrap_or(random.below(200) as f32 - 100.0);
        let floats = AnyTensor::from(
            Tensor::from_vec((0..2 * size * inner).map(&mut draw).collect(), &[2, size, inner])
                .unwrap(),
        );
        for x in
            [ElementType::F32, ElementType::I64, ElementType::U8].map(|of| floats.cast(of).unwrap())
        {
            let op = Op::TopK(TopK::new().axis(1).largest(largest));
            let results = try_node(&op, &[x.clone(), list(&[k as i64]).into()], 1).unwrap();
            let (given, values, positions) =
                (numbers(&x), numbers(&results[0]), numbers(&results[1]));
            for (outer, column) in (0..2 * inner).map(|lane| (lane / inner, lane % inner)) {
                let value = |at: usize| given[(outer * size + at) * inner + column] + 0.0;
                let mut order = Vec::from_iter(0..size);
                order.sort_by(|&a, &b| {
                    if largest {
                        value(b).total_cmp(&value(a))
                    } else {
                        value(a).total_cmp(&value(b))
                    }
                });
                for (place, &at) in order[..k].iter().enumerate() {
                    let to = (outer * k + place) * inner + column;
                    assert_eq!(
                        (positions[to], (values[to] + 0.0).to_bits()),
                        (at as f64, value(at).to_bits())
                    );
                }
            }
        }
    }
}

#[test]
fn suppression_keeps_what_the_plain_rule_does() {
    let (centres, scores) = (noise(1, &[400, 2]).to_vec(), noise(2, &[1, 1, 400]));
    let boxes = Vec::from_iter(
        centres.chunks(2).flat_map(|at| [at[0], at[1], at[0] + 0.25, at[1] + 0.125]),
    );
    let overlaps = |a: usize, b: usize| {
        let side = |axis: usize| {
            (boxes[4 * a + axis + 2].min(boxes[4 * b + axis + 2])
                - boxes[4 * a + axis].max(boxes[4 * b + axis]))
            .max(0.0)
        };
        side(0) * side(1) / (0.0625 - side(0) * side(1)) > 0.3
    };
    let (mut order, mut kept) = (Vec::from_iter(0..400), Vec::new());
    order.sort_by(|&a, &b| scores[[0, 0, b]].total_cmp(&scores[[0, 0, a]]));
    for at in order {
        kept.extend(
            (kept.len() < 70 && !kept.iter().any(|&better| overlaps(better, at))).then_some(at),
        );
    }
    let inputs = [
        tensor(&boxes, &[1, 400, 4]).into(),
        scores.into(),
        list(&[70]).into(),
        Tensor::scalar(0.3f32).into(),
    ];
    let rows =
        numbers(&try_node(&Op::NonMaxSuppression(BoxFormat::Corners), &inputs, 2).unwrap()[0]);
    assert_eq!(Vec::from_iter(rows.chunks(3).map(|row| row[2] as usize)), kept);
}
