//! Operators that users add.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bandwise_band::{Call, Error, Load, Stage, WHOLE_AXIS};
use bandwise_graph::op::{Conv, Custom, CustomOperator, OperandLayout};
use bandwise_graph::{Op, Options};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};
use bandwise_view::runs;

use crate::support::{Sketch, assert_mentions, list, noise, outputs_of, ramp, tensor, try_node};

/// Divides `i64` elements by `u8` ones. It gives the `i64` quotients, and whether each is exact.
#[derive(Clone, Copy, Debug)]
struct Divide;

impl CustomOperator for Divide {
    fn name(&self) -> &'static str {
        "Divide"
    }

    fn output_types(&self, input_types: &[ElementType]) -> Result<Vec<ElementType>, Error> {
        if input_types != [ElementType::I64, ElementType::U8] {
            return Err(Error::invalid("Divide", "it takes i64 and u8"));
        }
        Ok(vec![ElementType::I64, ElementType::Bool])
    }

    fn output_shape(&self, input_shapes: &[&[usize]]) -> Result<Vec<usize>, Error> {
        if input_shapes[0] != input_shapes[1] {
            return Err(Error::invalid("Divide", "the shapes differ"));
        }
        Ok(input_shapes[0].to_vec())
    }

    fn stage(&self, _: &[ElementType], _: &[&[usize]]) -> Result<Arc<dyn Stage>, Error> {
        Ok(Arc::new(*self))
    }
}

impl Stage for Divide {
    fn name(&self) -> &'static str {
        "Divide"
    }

    fn needs(&self, _input: usize, _axis: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(100.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let dividends = call.input::<i64>(0)?;
        let divisors = call.input::<u8>(1)?;
        let quotients = call.output::<i64>()?;
        let are_exact = call.output::<bool>()?;
        if divisors.iter().any(|&divisor| divisor == 0) {
            return Err(Error::invalid("Divide", "a divisor is zero"));
        }

        for (quotients, are_exact, dividends, divisors) in
            runs((quotients, are_exact, dividends, divisors))?
        {
            let outputs = quotients.zip(are_exact);
            let inputs = dividends.zip(divisors);
            for ((quotient, is_exact), (&dividend, &divisor)) in outputs.zip(inputs) {
                *quotient = dividend / i64::from(divisor);
                *is_exact = dividend % i64::from(divisor) == 0;
            }
        }
        Ok(())
    }
}

/// Copies one `f32` input in a single region, and fails if an operand lies otherwise than it asked.
/// Its answers are fields, so that tests can spoil them.
#[derive(Clone, Debug)]
struct Probe {
    output_types: Vec<ElementType>,
    /// The shape that it claims for its result, in place of the input's.
    output_shape: Option<Vec<usize>>,
    granularity: Option<usize>,
    layout: OperandLayout,
}

impl Probe {
    fn new() -> Self {
        Self {
            output_types: vec![ElementType::F32],
            output_shape: None,
            granularity: None,
            layout: OperandLayout::RowMajor,
        }
    }
}

impl CustomOperator for Probe {
    fn name(&self) -> &'static str {
        "Probe"
    }

    fn output_types(&self, _: &[ElementType]) -> Result<Vec<ElementType>, Error> {
        Ok(self.output_types.clone())
    }

    fn output_shape(&self, input_shapes: &[&[usize]]) -> Result<Vec<usize>, Error> {
        Ok(self.output_shape.clone().unwrap_or_else(|| input_shapes[0].to_vec()))
    }

    fn stage(&self, _: &[ElementType], _: &[&[usize]]) -> Result<Arc<dyn Stage>, Error> {
        Ok(Arc::new(self.clone()))
    }

    fn operand_layout(&self) -> OperandLayout {
        self.layout
    }
}

impl Stage for Probe {
    fn name(&self) -> &'static str {
        "Probe"
    }

    fn needs(&self, _input: usize, _axis: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn granularity(&self, _axis: usize) -> Option<usize> {
        self.granularity
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().multiply_adds(3.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let input = call.input::<f32>(0)?;
        let output = call.output::<f32>()?;
        for layout in [input.layout(), output.layout()] {
            let is_as_asked = match self.layout {
                OperandLayout::RowMajor => layout.is_row_major(),
                OperandLayout::LastAxisContiguous => layout.strides().last() == Some(&1),
                _ => true,
            };
            if !is_as_asked {
                return Err(Error::invalid("Probe", format!("an operand lies as {layout:?}")));
            }
        }
        Ok(bandwise_ops::copy(call.isa(), input, output)?)
    }
}

/// Fills its output with the number of input elements that it is shown. It needs only the first,
/// until it is made greedy.
#[derive(Clone, Debug, Default)]
struct Fickle {
    is_greedy: Arc<AtomicBool>,
}

impl CustomOperator for Fickle {
    fn name(&self) -> &'static str {
        "Fickle"
    }

    fn output_types(&self, _: &[ElementType]) -> Result<Vec<ElementType>, Error> {
        Ok(vec![ElementType::F32])
    }

    fn output_shape(&self, _: &[&[usize]]) -> Result<Vec<usize>, Error> {
        Ok(vec![1])
    }

    fn stage(&self, _: &[ElementType], _: &[&[usize]]) -> Result<Arc<dyn Stage>, Error> {
        Ok(Arc::new(self.clone()))
    }
}

impl Stage for Fickle {
    fn name(&self) -> &'static str {
        "Fickle"
    }

    fn needs(&self, _input: usize, _axis: usize, _outputs: Range<usize>) -> Range<usize> {
        if self.is_greedy.load(Ordering::Relaxed) { WHOLE_AXIS } else { 0..1 }
    }

    fn load(&self, _size: &[usize]) -> Load {
        Load::new()
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let shown = call.input::<f32>(0)?.len();
        call.output::<f32>()?.fill(shown as f32);
        Ok(())
    }
}

fn custom(operator: impl CustomOperator + 'static) -> Op {
    Op::Custom(Custom::new(operator))
}

fn divisors(values: &[u8]) -> AnyTensor {
    tensor(values, &[values.len()]).into()
}

#[test]
fn an_operator_has_several_outputs_of_any_types() {
    let outputs = outputs_of(custom(Divide), &[list(&[7, -9, 200]).into(), divisors(&[2, 3, 200])]);
    let expected: [AnyTensor; 2] =
        [list(&[3, -3, 1]).into(), tensor(&[false, true, true], &[3]).into()];
    assert_eq!(outputs, expected);
}

#[test]
fn empty_inputs_give_empty_outputs() {
    let outputs = outputs_of(custom(Divide), &[list(&[]).into(), divisors(&[])]);
    let expected: [AnyTensor; 2] = [list(&[]).into(), tensor::<bool>(&[], &[0]).into()];
    assert_eq!(outputs, expected);
}

#[test]
fn a_large_result_is_right_on_several_threads() {
    const LEN: usize = 100_000;
    let dividends: Vec<i64> = (0..LEN as i64).collect();
    let inputs = [list(&dividends).into(), divisors(&vec![7; LEN])];

    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let outputs = pool.install(|| try_node(&custom(Divide), &inputs, 2)).unwrap();
    let quotients: Vec<i64> = dividends.iter().map(|dividend| dividend / 7).collect();
    let are_exact: Vec<bool> = dividends.iter().map(|dividend| dividend % 7 == 0).collect();
    assert_eq!(outputs[0].typed::<i64>().unwrap().to_vec(), quotients);
    assert_eq!(outputs[1].typed::<bool>().unwrap().to_vec(), are_exact);
}

#[test]
fn operands_lie_as_the_operator_asks() {
    for layout in [OperandLayout::RowMajor, OperandLayout::LastAxisContiguous, OperandLayout::Any] {
        // A convolution would rather write its channels last, and the transposes are mere views.
        let mut sketch = Sketch::default();
        let image = sketch.input(noise(1, &[1, 4, 5, 6]));
        let features = sketch.with(Op::Conv(Conv::new()), image, noise(2, &[8, 4, 1, 1]));
        let transposed = sketch.transpose(features, &[0, 1, 3, 2]);
        let copied = sketch.op(custom(Probe { layout, ..Probe::new() }), &[transposed]);
        let restored = sketch.transpose(copied, &[0, 1, 3, 2]);
        assert_eq!(sketch.run(restored), sketch.run(features), "{layout:?}");
    }
}

#[test]
fn a_plan_shows_the_name_and_the_multiply_adds() {
    let mut sketch = Sketch::default();
    let x = sketch.input(ramp(&[2, 5]));
    let y = sketch.op(custom(Probe::new()), &[x]);
    let model = sketch.model(&[y], Options::new()).unwrap();

    let summary = model.compile([("x0", [2, 5])]).unwrap();
    let [step] = summary.steps() else { panic!("{:?}", summary.steps()) };
    assert_eq!(step.kind(), "Probe");
    assert_eq!(step.multiply_adds(), 30);
}

#[test]
fn refusals_name_the_node_and_the_operator() {
    let dividends = || AnyTensor::from(list(&[1, 2]));
    let cases = [
        (vec![], "needs 1"),
        (vec![dividends(), dividends()], "it takes i64 and u8"),
        (vec![dividends(), divisors(&[1, 2, 3])], "the shapes differ"),
        (vec![dividends(), divisors(&[1, 0])], "a divisor is zero"),
    ];
    for (inputs, cause) in cases {
        for fed in 0..=inputs.len() {
            assert_mentions(try_node(&custom(Divide), &inputs, fed), &["tested", "Divide", cause]);
        }
    }

    let mut sketch = Sketch::default();
    let x = sketch.input(dividends());
    let with_a_gap = sketch.graph.node("tested", custom(Divide), &[Some(x), None]);
    assert_mentions(with_a_gap, &["input 1 is missing"]);
}

#[test]
fn bad_answers_are_errors() {
    let cases = [
        (Probe { output_types: Vec::new(), ..Probe::new() }, "0 outputs"),
        (Probe { output_types: vec![ElementType::U8], ..Probe::new() }, "u8"),
        (Probe { output_shape: Some(vec![1; 65]), ..Probe::new() }, "65 axes"),
        (Probe { output_shape: Some(vec![usize::MAX, 2]), ..Probe::new() }, "too large"),
        (Probe { granularity: Some(0), ..Probe::new() }, "granularity of 0"),
    ];
    let inputs = [Tensor::from([1.0f32, 2.0]).into()];
    for (probe, cause) in cases {
        let op = custom(probe);
        for fed in 0..=inputs.len() {
            assert_mentions(try_node(&op, &inputs, fed), &["tested", "Probe", cause]);
        }
    }
}

#[test]
fn a_stage_is_shown_no_more_than_it_first_asked_for() {
    let operator = Fickle::default();
    let mut sketch = Sketch::default();
    let x = sketch.input(ramp(&[8]));
    let y = sketch.op(custom(operator.clone()), &[x]);
    let model = sketch.model(&[y], Options::new()).unwrap();
    let shown = || model.run(sketch.feed()).unwrap().tensor::<f32>("y0").unwrap().to_vec();

    assert_eq!(shown(), [1.0]);
    operator.is_greedy.store(true, Ordering::Relaxed);
    assert_eq!(shown(), [1.0]);
}
