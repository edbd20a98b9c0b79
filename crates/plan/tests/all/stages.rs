//! Stages for the planner to price. They are described as the library's own stages are.

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Stage, WHOLE_AXIS};
use bandwise_plan::{Conv, Operand, Operation, StageOperation};
use bandwise_view::Window;

/// A stage whose `f32` inputs and output all have one layout.
pub(crate) struct Fixture<'a, S> {
    stage: S,
    pub(crate) inputs: Vec<Operand<'a>>,
    output: Operand<'a>,
}

impl<'a, S: Stage> Fixture<'a, S> {
    pub(crate) fn new(
        stage: S,
        input_count: usize,
        shape: &'a [usize],
        strides: &'a [isize],
    ) -> Self {
        let output = Operand { index: 0, element_size: 4, shape, strides, is_assembled: false };
        let inputs = (0..input_count).map(|index| Operand { index, ..output }).collect();
        Self { stage, inputs, output }
    }

    pub(crate) fn operation(&self) -> StageOperation<'_> {
        StageOperation { stage: &self.stage, inputs: &self.inputs, output: self.output }
    }
}

/// The sum of two tensors with this layout.
pub(crate) fn add<'a>(shape: &'a [usize], strides: &'a [isize]) -> Fixture<'a, Add> {
    Fixture::new(Add, 2, shape, strides)
}

fn never_computed() -> ! {
    panic!("the planner must not run a stage")
}

/// An elementwise sum.
pub(crate) struct Add;

impl Stage for Add {
    fn name(&self) -> &'static str {
        "add"
    }

    fn needs(&self, _input: usize, _axis: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(1.0).for_each(size)
    }

    fn compute(&self, _call: Call<'_>) -> Result<(), Error> {
        never_computed()
    }
}

/// A softmax, whose axis cannot be cut.
pub(crate) struct Softmax {
    pub(crate) axis: usize,
}

impl Stage for Softmax {
    fn name(&self) -> &'static str {
        "softmax"
    }

    fn needs(&self, _input: usize, _axis: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        if axis == self.axis { None } else { Some(1) }
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().activations(1.0).for_each(size)
    }

    fn compute(&self, _call: Call<'_>) -> Result<(), Error> {
        never_computed()
    }
}

/// A pool down the rows of a matrix.
pub(crate) struct Pool {
    pub(crate) rows: Window,
}

impl Stage for Pool {
    fn name(&self) -> &'static str {
        "pool"
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if axis == 0 { self.rows.input_range(outputs, usize::MAX) } else { outputs }
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(self.rows.size as f64).for_each(size)
    }

    fn compute(&self, _call: Call<'_>) -> Result<(), Error> {
        never_computed()
    }
}

/// A direct 3×3 convolution that keeps the size of its images, and takes its load from a [`Conv`].
pub(crate) struct Conv3x3(pub(crate) Conv);

impl Stage for Conv3x3 {
    fn name(&self) -> &'static str {
        "conv2d"
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match axis {
            0 => outputs,
            1 => WHOLE_AXIS,
            _ => outputs.start.saturating_sub(1)..outputs.end + 1,
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        self.0.multiple(axis)
    }

    fn load(&self, size: &[usize]) -> Load {
        self.0.kernel_load(size.try_into().unwrap())
    }

    fn compute(&self, _call: Call<'_>) -> Result<(), Error> {
        never_computed()
    }
}
