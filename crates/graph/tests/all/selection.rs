//! Top-k and non-maximum suppression on long inputs, against a sort.

use bandwise_graph::Op;
use bandwise_graph::op::{BoxFormat, TopK};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::support::{Random, list, noise, tensor, try_node};

fn to_f64(tensor: &AnyTensor) -> Tensor<f64> {
    tensor.cast(ElementType::F64).unwrap().into_typed().unwrap()
}

/// Whole numbers from -100 to 99, so with many ties, and a few special values among them.
fn numbers_with_ties(random: &mut Random, shape: &[usize]) -> AnyTensor {
    let special = [f32::NAN, -0.0, f32::INFINITY, f32::NEG_INFINITY];
    let mut values = Vec::new();
    for _ in 0..shape.iter().product() {
        let special_index = random.below(300);
        let ordinary = random.below(200) as f32 - 100.0;
        values.push(special.get(special_index).copied().unwrap_or(ordinary));
    }
    tensor(&values, shape).into()
}

/// Checks the top `k` along the middle axis of `input` against a stable sort of each lane.
#[track_caller]
fn assert_top_k_is_sorted(input: AnyTensor, k: usize, largest: bool) {
    let given = to_f64(&input);
    let op = Op::TopK(TopK::new().axis(1).largest(largest));
    let outputs = try_node(&op, &[input, list(&[k as i64]).into()], 1).unwrap();
    let values = to_f64(&outputs[0]);
    let positions = to_f64(&outputs[1]);

    let [outer_len, len, inner_len] = given.shape().try_into().unwrap();
    for outer in 0..outer_len {
        for inner in 0..inner_len {
            // Adding zero turns -0 into 0, which is its equal.
            let lane: Vec<f64> = (0..len).map(|index| given[[outer, index, inner]] + 0.0).collect();
            let mut order: Vec<usize> = (0..len).collect();
            order.sort_by(|&left, &right| {
                let ascending = lane[left].total_cmp(&lane[right]);
                if largest { ascending.reverse() } else { ascending }
            });
            for (rank, &position) in order[..k].iter().enumerate() {
                let value = values[[outer, rank, inner]] + 0.0;
                assert_eq!(positions[[outer, rank, inner]], position as f64);
                assert_eq!(value.to_bits(), lane[position].to_bits());
            }
        }
    }
}

#[test]
fn top_k_is_the_start_of_a_stable_sort() {
    let mut random = Random(4);
    let mut largest = true;
    for inner_len in [1, 3] {
        // The direction alternates, so going through five values twice gives each both directions.
        for k in [1, 5, 40, 699, 700].repeat(2) {
            let floats = numbers_with_ties(&mut random, &[2, 700, inner_len]);
            for element_type in [ElementType::F32, ElementType::I64, ElementType::U8] {
                assert_top_k_is_sorted(floats.cast(element_type).unwrap(), k, largest);
            }
            largest = !largest;
        }
    }
}

const BOX_WIDTH: f32 = 0.25;
const BOX_HEIGHT: f32 = 0.125;

/// The intersection over union of two boxes `[left, top, right, bottom]` of the one size above.
fn overlap(first: [f32; 4], second: [f32; 4]) -> f32 {
    let shared_len = |axis: usize| {
        let start = first[axis].max(second[axis]);
        let end = first[axis + 2].min(second[axis + 2]);
        (end - start).max(0.0)
    };
    let intersection = shared_len(0) * shared_len(1);
    intersection / (2.0 * BOX_WIDTH * BOX_HEIGHT - intersection)
}

#[test]
fn suppression_keeps_what_the_plain_rule_does() {
    const COUNT: usize = 400;
    const LIMIT: usize = 70;
    const MAX_OVERLAP: f32 = 0.3;
    let scores = noise(2, &[1, 1, COUNT]);
    let mut boxes = Vec::new();
    for corner in noise(1, &[COUNT, 2]).to_vec().chunks(2) {
        boxes.push([corner[0], corner[1], corner[0] + BOX_WIDTH, corner[1] + BOX_HEIGHT]);
    }

    let mut best_first: Vec<usize> = (0..COUNT).collect();
    best_first.sort_by(|&left, &right| scores[[0, 0, right]].total_cmp(&scores[[0, 0, left]]));
    let mut expected = Vec::new();
    for candidate in best_first {
        let suppresses = |&better: &usize| overlap(boxes[better], boxes[candidate]) > MAX_OVERLAP;
        if expected.len() < LIMIT && !expected.iter().any(suppresses) {
            expected.push(candidate);
        }
    }

    let inputs = [
        tensor(boxes.as_flattened(), &[1, COUNT, 4]).into(),
        scores.into(),
        list(&[LIMIT as i64]).into(),
        Tensor::scalar(MAX_OVERLAP).into(),
    ];
    let outputs = try_node(&Op::NonMaxSuppression(BoxFormat::Corners), &inputs, 2).unwrap();
    // Each row is `[image, class, box]`.
    let rows = to_f64(&outputs[0]).to_vec();
    let kept: Vec<usize> = rows.chunks(3).map(|row| row[2] as usize).collect();
    assert_eq!(kept, expected);
}
