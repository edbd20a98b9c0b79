//! How a model is prepared and run.

use bandwise_plan::Prices;
use bandwise_simd::Isa;
use bandwise_tensor::Executor;

use crate::error::{Error, Result};

/// The options of a [`Model`](crate::Model). Only [`winograd`](Self::winograd) changes any bit of
/// a result.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) isa: Isa,
    pub(crate) prices: Prices,
    pub(crate) winograd: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { isa: Isa::best(), prices: Prices::DEFAULT, winograd: true }
    }
}

impl Options {
    /// This CPU's best instruction set, the default prices, and Winograd convolution.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the instruction set.
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa, ..self }
    }

    /// Chooses the prices by which work is divided.
    pub fn prices(self, prices: Prices) -> Self {
        Self { prices, ..self }
    }

    /// Says whether 3×3 convolutions may use Winograd's method. It is faster, but rounds
    /// differently from a plain sum and spreads a NaN over its tile.
    pub fn winograd(self, winograd: bool) -> Self {
        Self { winograd, ..self }
    }
}

/// The options, and the executor that follows from them.
#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) options: Options,
    pub(crate) executor: Executor,
}

impl Target {
    pub(crate) fn new(options: Options) -> Result<Self> {
        let executor = Executor::new().with_isa(options.isa).with_prices(options.prices.clone());
        Ok(Self { executor: executor.map_err(|error| Error::Options(error.to_string()))?, options })
    }
}
