//! The gradients of attention against a plain loop, as one operator and as exporters spell it out.

use bandwise_graph::{Graph, Model, Op, Options, Value, op};
use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use crate::support::{Function, bits, on_threads};

const BATCH: usize = 2;
/// The score that [`Masking::Filled`] gives to a hidden key.
const FILL: f32 = -1e9;

/// How a graph hides keys from queries.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Masking {
    None,
    /// A query sees so many keys before and after its own position.
    Window {
        before: Option<usize>,
        after: usize,
    },
    /// A mask of `bool`, with a row for each query. One query sees no key.
    Boolean,
    /// The keys of [`Masking::Boolean`] are hidden by a finite score.
    Filled,
    /// An addend for each key of a sequence, which is minus infinity for the padding at both ends.
    Padding,
    /// An addend for each head, query and key.
    Bias,
}

const CAUSAL: Masking = Masking::Window { before: None, after: 0 };

#[derive(Clone, Copy, Debug)]
struct Case {
    query_heads: usize,
    key_heads: usize,
    queries: usize,
    keys: usize,
    depth: usize,
    width: usize,
    masking: Masking,
}

/// The place of one score.
#[derive(Clone, Copy)]
struct Place {
    sequence: usize,
    head: usize,
    query: usize,
    key: usize,
}

/// A tensor whose elements follow from their places. An axis of one element has the index 0.
fn tabulate<T: bandwise_storage::Element>(
    shape: [usize; 4],
    element: impl Fn(Place) -> T,
) -> Tensor<T> {
    let mut elements = Vec::new();
    for sequence in 0..shape[0] {
        for head in 0..shape[1] {
            for query in 0..shape[2] {
                for key in 0..shape[3] {
                    elements.push(element(Place { sequence, head, query, key }));
                }
            }
        }
    }
    Tensor::from_vec(elements, &shape).unwrap()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

/// Computes `total += factor * vector`.
fn add_multiple(total: &mut [f64], factor: f64, vector: &[f64]) {
    for (total, element) in total.iter_mut().zip(vector) {
        *total += factor * element;
    }
}

/// A tensor's rows along its last axis.
fn rows_of(tensor: &Tensor) -> Vec<Vec<f64>> {
    let elements: Vec<f64> = tensor.iter().map(|&element| f64::from(element)).collect();
    elements.chunks(*tensor.shape().last().unwrap()).map(<[f64]>::to_vec).collect()
}

/// The softmax of some scores, or zeros if all are minus infinity.
fn softmax(scores: &[f64]) -> Vec<f64> {
    let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    if largest == f64::NEG_INFINITY {
        return vec![0.0; scores.len()];
    }
    let total: f64 = scores.iter().map(|score| (score - largest).exp()).sum();
    scores.iter().map(|score| (score - largest).exp() / total).collect()
}

impl Case {
    fn small(masking: Masking) -> Self {
        Self { query_heads: 4, key_heads: 2, queries: 21, keys: 53, depth: 5, width: 18, masking }
    }

    /// A head that takes several blocks of queries.
    fn long(masking: Masking) -> Self {
        Self { query_heads: 1, key_heads: 1, queries: 330, keys: 310, depth: 4, width: 3, masking }
    }

    fn scale(&self) -> f32 {
        1.0 / (self.depth as f32).sqrt()
    }

    fn input_shapes(&self) -> [[usize; 4]; 3] {
        [
            [BATCH, self.query_heads, self.queries, self.depth],
            [BATCH, self.key_heads, self.keys, self.depth],
            [BATCH, self.key_heads, self.keys, self.width],
        ]
    }

    fn output_shape(&self) -> [usize; 4] {
        [BATCH, self.query_heads, self.queries, self.width]
    }

    fn is_seen(&self, Place { sequence, query, key, .. }: Place) -> bool {
        match self.masking {
            Masking::None | Masking::Bias => true,
            Masking::Window { before, after } => {
                key <= query + after && before.is_none_or(|before| key + before >= query)
            }
            Masking::Boolean | Masking::Filled => query != 3 && (3 * query + key) % 5 != 0,
            Masking::Padding => (17 * sequence..self.keys - 19).contains(&key),
        }
    }

    /// What an additive mask has at a place.
    fn addend(&self, place: Place) -> f32 {
        if !self.is_seen(place) {
            f32::NEG_INFINITY
        } else if self.masking == Masking::Bias {
            ((7 * place.head + 3 * place.query + place.key) % 11) as f32 / 4.0
        } else {
            0.0
        }
    }

    fn additive_mask(&self, graph: &mut Graph) -> Value {
        let shape = match self.masking {
            Masking::Padding => [BATCH, 1, 1, self.keys],
            Masking::Bias => [1, self.query_heads, self.queries, self.keys],
            _ => [1, 1, self.queries, self.keys],
        };
        graph.constant(tabulate(shape, |place| self.addend(place)))
    }

    fn boolean_mask(&self, graph: &mut Graph) -> Value {
        graph.constant(tabulate([1, 1, self.queries, self.keys], |place| self.is_seen(place)))
    }

    fn as_operator(&self) -> Function {
        Function::new(3, |graph, inputs| {
            let mut inputs = inputs.to_vec();
            let mut options = op::Attention::new();
            match self.masking {
                Masking::None => {}
                Masking::Window { before, after } => options = options.before(before).after(after),
                Masking::Boolean => inputs.push(self.boolean_mask(graph)),
                Masking::Padding | Masking::Bias => inputs.push(self.additive_mask(graph)),
                Masking::Filled => unreachable!("the operator has no such mask"),
            }
            graph.apply(Op::Attention(options), &inputs).unwrap()
        })
    }

    /// The nodes that PyTorch exports, with a scale on the queries and a guard against NaN.
    fn spelled_out(&self) -> Function {
        Function::new(3, |graph, inputs| {
            let &[queries, keys, values] = inputs else { unreachable!() };
            let keys = self.repeat_heads(graph, keys, self.depth);
            let values = self.repeat_heads(graph, values, self.width);
            let scale = graph.constant(Tensor::scalar(self.scale()));
            let queries = graph.apply(Op::Mul, &[queries, scale]).unwrap();
            let keys = graph.apply(Op::Transpose(vec![0, 1, 3, 2]), &[keys]).unwrap();
            let products = graph.apply(Op::MatMul, &[queries, keys]).unwrap();

            let scores = match self.masking {
                Masking::None => products,
                Masking::Boolean | Masking::Filled => {
                    let is_filled = self.masking == Masking::Filled;
                    let hidden_score = if is_filled { FILL } else { f32::NEG_INFINITY };
                    let hidden_score = graph.constant(Tensor::scalar(hidden_score));
                    let mask = self.boolean_mask(graph);
                    graph.apply(Op::Where, &[mask, products, hidden_score]).unwrap()
                }
                Masking::Window { .. } | Masking::Padding | Masking::Bias => {
                    let mask = self.additive_mask(graph);
                    graph.add(products, mask).unwrap()
                }
            };
            let weights = graph.apply(Op::Softmax { axis: -1 }, &[scores]).unwrap();
            let is_nan = graph.apply(Op::IsNan, &[weights]).unwrap();
            let zero = graph.constant(Tensor::scalar(0.0f32));
            let guarded = graph.apply(Op::Where, &[is_nan, zero, weights]).unwrap();
            graph.apply(Op::MatMul, &[guarded, values]).unwrap()
        })
    }

    /// Repeats each head of the keys or the values for the query heads that share it.
    fn repeat_heads(&self, graph: &mut Graph, mut heads: Value, features: usize) -> Value {
        let group = self.query_heads / self.key_heads;
        let reshape = Op::Reshape { zero_copies: false };
        let steps = [
            (reshape.clone(), vec![BATCH, self.key_heads, 1, self.keys, features]),
            (Op::Expand, vec![BATCH, self.key_heads, group, self.keys, features]),
            (reshape, vec![BATCH, self.query_heads, self.keys, features]),
        ];
        for (op, shape) in steps {
            let sizes: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
            let sizes = graph.constant(Tensor::from_vec(sizes, &[shape.len()]).unwrap());
            heads = graph.apply(op, &[heads, sizes]).unwrap();
        }
        heads
    }

    /// The gradients of the queries, the keys and the values, computed one query at a time.
    fn reference_gradients(&self, inputs: &[Tensor; 3], output_grad: &Tensor) -> [Vec<f64>; 3] {
        let [queries, keys, values] = inputs.each_ref().map(rows_of);
        let output_grad = rows_of(output_grad);
        let mut queries_grad = vec![vec![0.0; self.depth]; queries.len()];
        let mut keys_grad = vec![vec![0.0; self.depth]; keys.len()];
        let mut values_grad = vec![vec![0.0; self.width]; values.len()];
        let scale = f64::from(self.scale());

        for row in 0..queries.len() {
            let query = row % self.queries;
            let head = row / self.queries % self.query_heads;
            let sequence = row / self.queries / self.query_heads;
            let key_head = head / (self.query_heads / self.key_heads);
            let first_key = (sequence * self.key_heads + key_head) * self.keys;
            let place = |key| Place { sequence, head, query, key };
            let is_filled = |key| self.masking == Masking::Filled && !self.is_seen(place(key));

            let mut scores = Vec::new();
            let mut weights_grad = Vec::new();
            for key in 0..self.keys {
                let product = dot(&queries[row], &keys[first_key + key]);
                let score = scale * product + f64::from(self.addend(place(key)));
                scores.push(if is_filled(key) { f64::from(FILL) } else { score });
                weights_grad.push(dot(&output_grad[row], &values[first_key + key]));
            }
            let weights = softmax(&scores);
            let expected_grad = dot(&weights, &weights_grad);

            for key in 0..self.keys {
                add_multiple(&mut values_grad[first_key + key], weights[key], &output_grad[row]);
                if !is_filled(key) {
                    let product_grad = scale * weights[key] * (weights_grad[key] - expected_grad);
                    add_multiple(&mut queries_grad[row], product_grad, &keys[first_key + key]);
                    add_multiple(&mut keys_grad[first_key + key], product_grad, &queries[row]);
                }
            }
        }
        [queries_grad.concat(), keys_grad.concat(), values_grad.concat()]
    }

    /// Checks a function's gradients against the reference, and that they have the same bits on more
    /// threads and on every instruction set.
    fn check(&self, function: &Function) {
        let shapes = self.input_shapes();
        let inputs = [0, 1, 2].map(|index| Tensor::randn(&shapes[index], index as u64).unwrap());
        let output_grad = Tensor::randn(&self.output_shape(), 7).unwrap();

        let gradients = on_threads(1, || function.gradients(&inputs, &output_grad, Options::new()));
        let reference = self.reference_gradients(&inputs, &output_grad);
        for (gradient, expected) in gradients.iter().zip(reference) {
            assert_eq!(gradient.len(), expected.len());
            let largest = expected.iter().map(|value| value.abs()).fold(1.0, f64::max);
            for (&found, expected) in gradient.iter().zip(expected) {
                let error = (f64::from(found) - expected).abs();
                assert!(error < 1e-5 * largest, "{self:?}: {found} for {expected}");
            }
        }

        for isa in Isa::available() {
            let options = Options::new().isa(isa);
            let again = on_threads(5, || function.gradients(&inputs, &output_grad, options));
            assert!(again.iter().map(bits).eq(gradients.iter().map(bits)), "{self:?} on {isa}");
        }
    }

    /// The bytes that the function's gradients take for intermediate results, on one thread.
    fn workspace_bytes(&self, function: &Function) -> usize {
        let [queries, keys, values] = self.input_shapes();
        let shapes = [&queries[..], &keys, &values, &self.output_shape()];
        let graph = function.gradient_graph(&shapes, &Options::new());
        let model = Model::new(graph, Options::new()).unwrap();
        let named_shapes = model.inputs().iter().map(|port| port.name()).zip(shapes);
        on_threads(1, || model.compile(named_shapes.collect::<Vec<_>>())).unwrap().workspace_bytes()
    }
}

const MASKINGS: [Masking; 6] = [
    Masking::None,
    CAUSAL,
    Masking::Window { before: Some(9), after: 2 },
    Masking::Boolean,
    Masking::Padding,
    Masking::Bias,
];

#[test]
fn the_operator_with_each_kind_of_mask() {
    for masking in MASKINGS {
        for case in [Case::small(masking), Case::long(masking)] {
            case.check(&case.as_operator());
        }
    }
}

#[test]
fn spelled_out_attention_with_each_kind_of_mask() {
    for masking in MASKINGS.into_iter().chain([Masking::Filled]) {
        for case in [Case::small(masking), Case::long(masking)] {
            case.check(&case.spelled_out());
        }
    }
}

#[test]
fn a_window_and_a_mask_together() {
    let case = Case::long(Masking::Window { before: Some(40), after: 0 });
    // The mask hides the later keys, and the window the earlier ones.
    let causal = Case { masking: CAUSAL, ..case };
    case.check(&Function::new(3, |graph, inputs| {
        let inputs = [inputs, &[causal.boolean_mask(graph)]].concat();
        graph.apply(Op::Attention(op::Attention::new().before(40)), &inputs).unwrap()
    }));
}

#[test]
fn one_query_one_key_or_one_feature() {
    let small = Case::small(Masking::None);
    for case in [
        Case { queries: 1, ..small },
        Case { keys: 1, ..small },
        Case { depth: 1, width: 1, key_heads: 1, ..small },
    ] {
        case.check(&case.as_operator());
        case.check(&case.spelled_out());
    }
}

#[test]
fn the_scores_never_exist_whole() {
    let case = Case { queries: 2048, keys: 2048, ..Case::small(Masking::Padding) };
    let one_heads_scores = case.queries * case.keys * ElementType::F32.size();
    for function in [case.as_operator(), case.spelled_out()] {
        let bytes = case.workspace_bytes(&function);
        assert!(bytes < one_heads_scores, "{bytes} bytes");
    }
}
