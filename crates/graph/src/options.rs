//! How a model is prepared and run.

use bandwise_plan::Prices;
use bandwise_simd::Isa;
use bandwise_tensor::Executor;

use crate::error::{Error, Result};

/// The numbers that a model's float layers multiply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// `f32` throughout.
    #[default]
    F32,
    /// Large weights are rounded to `bf16`, about three digits, and take half their memory. Sums stay
    /// in `f32`.
    ///
    /// A matrix product with constant weights of at least 256 rows and columns also rounds its other
    /// operand, and is faster on CPUs where AVX-512's `bf16` instruction is. A convolution rounds only
    /// its filter, if that has at least 2¹⁸ weights. All CPUs give the same bits.
    Bf16,
}

/// The options of a [`Model`](crate::Model). Only [`winograd`](Self::winograd),
/// [`precision`](Self::precision) and [`seed`](Self::seed) change any bit of a result.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) isa: Isa,
    pub(crate) prices: Prices,
    pub(crate) winograd: bool,
    pub(crate) precision: Precision,
    pub(crate) memory_limit: Option<usize>,
    pub(crate) layerwise: bool,
    pub(crate) band_rows: Option<usize>,
    pub(crate) seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            isa: Isa::best(),
            prices: Prices::DEFAULT,
            winograd: true,
            precision: Precision::F32,
            memory_limit: None,
            layerwise: false,
            band_rows: None,
            seed: 0,
        }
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

    /// Says whether convolutions may use Winograd's method. It is faster, and rounds more coarsely:
    /// see [`Conv::winograd`](bandwise_tensor::Conv::winograd).
    pub fn winograd(self, winograd: bool) -> Self {
        Self { winograd, ..self }
    }

    /// Chooses the precision of products; `f32` by default.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Chooses the seed of random operators; 0 by default. Each run of a model draws new numbers,
    /// and the whole series of runs follows from the seed.
    /// [`RunOptions::run_number`](crate::RunOptions::run_number) repeats one run of that series.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Limits the memory of each run: its intermediate results, and the constants and tables that
    /// are made for its shapes. Shapes for which no plan keeps within it are refused when they are
    /// compiled, with [`Error::MemoryLimit`].
    ///
    /// Two parts of a graph are compiled in the middle of a run: a loop's body, and the nodes after
    /// one whose shape depends on data. They are never refused: if they cannot meet the limit, they
    /// take their leanest plans.
    ///
    /// The limit does not count the weights, the inputs or the outputs. Nor does it count the
    /// values that pass between separately compiled parts, or from one iteration of a loop to the
    /// next, or a session's state. [Cached plans](crate::Model::plan_bytes) get what the workspace
    /// leaves of the limit.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Computes each layer over the whole image before the next, for comparison.
    pub fn layerwise(self, layerwise: bool) -> Self {
        Self { layerwise, ..self }
    }

    /// Makes every chain as long as it can be, with bands of this many rows, for comparison. A
    /// kernel that works on taller tiles rounds the number up.
    pub fn band_rows(self, rows: usize) -> Self {
        Self { band_rows: Some(rows), ..self }
    }

    /// The instruction set that [`isa`](Self::isa) chose, or the default one.
    pub fn chosen_isa(&self) -> Isa {
        self.isa
    }

    /// The seed that [`seed`](Self::seed) chose, or the default one.
    pub fn chosen_seed(&self) -> u64 {
        self.seed
    }
}

/// What a model is compiled for: its checked options, and an executor with the same settings.
#[derive(Debug)]
pub(crate) struct Target {
    pub(crate) options: Options,
    pub(crate) executor: Executor,
    /// The bytes of all the model's weights. It is zero until they have been prepared.
    pub(crate) weight_bytes: usize,
}

impl Target {
    pub(crate) fn new(options: Options) -> Result<Self> {
        if options.band_rows == Some(0) {
            return Err(Error::Options("a band must have at least one row".to_owned()));
        }
        if options.precision == Precision::Bf16 && !cfg!(feature = "quantized") {
            return Err(Error::Options("bf16 needs the Cargo feature `quantized`".to_owned()));
        }
        let executor = Executor::new()
            .with_isa(options.isa)
            .with_prices(options.prices.clone())
            .map_err(|error| Error::Options(error.to_string()))?;
        Ok(Self { options, executor, weight_bytes: 0 })
    }
}
