//! The positions of operators' inputs. A position that only one rule needs is stated in that rule.

/// The tensor that an operator works on. Any other inputs are its weights, indices or settings.
pub(crate) const DATA: usize = 0;

/// The position of a batch norm's running mean among its inputs. The running variance follows it,
/// and the data, the gain and the bias come before it.
pub(crate) const FIRST_RUNNING_AVERAGE: usize = norm_input::RUNNING_MEAN;

/// The operands of a sum, a product or any other binary operator.
pub(crate) mod operand {
    pub(crate) const LEFT: usize = 0;
    pub(crate) const RIGHT: usize = 1;
}

/// The inputs of a convolution, after its data.
pub(crate) mod conv_input {
    pub(crate) const WEIGHTS: usize = 1;
    pub(crate) const BIAS: usize = 2;
}

/// The inputs of a norm, after its data. Only a batch norm has running averages.
pub(crate) mod norm_input {
    pub(crate) const GAIN: usize = 1;
    pub(crate) const BIAS: usize = 2;
    pub(crate) const RUNNING_MEAN: usize = 3;
    pub(crate) const RUNNING_VARIANCE: usize = 4;
}

/// The inputs of attention.
pub(crate) mod attention_input {
    pub(crate) const QUERIES: usize = 0;
    pub(crate) const KEYS: usize = 1;
    pub(crate) const VALUES: usize = 2;
    pub(crate) const MASK: usize = 3;
    pub(crate) const PAST_KEYS: usize = 4;
    pub(crate) const LENGTHS: usize = 6;
}

/// The inputs of a rotary embedding, after its data.
pub(crate) mod rotary_input {
    pub(crate) const COSINES: usize = 1;
    pub(crate) const SINES: usize = 2;
    pub(crate) const POSITIONS: usize = 3;
}

/// The inputs of a Where.
pub(crate) mod where_input {
    pub(crate) const CONDITION: usize = 0;
    pub(crate) const IF_TRUE: usize = 1;
    pub(crate) const IF_FALSE: usize = 2;
}

/// The inputs of a recurrent layer that are its parameters.
pub(crate) mod recurrent_input {
    pub(crate) const WEIGHTS: usize = 1;
    pub(crate) const BIAS: usize = 2;
    pub(crate) const PEEPHOLES: usize = 6;
}

/// The input of a PReLU, after its data.
pub(crate) mod prelu_input {
    pub(crate) const SLOPE: usize = 1;
}

/// The input of a dropout, after its data.
pub(crate) mod dropout_input {
    pub(crate) const RATIO: usize = 1;
}
