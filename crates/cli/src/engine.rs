//! The options that say how a model is run.

use std::path::{Path, PathBuf};

use bandwise::graph::{Model, Options, Precision};
use bandwise::onnx::ReadOptions;
use bandwise::plan::Prices;
use bandwise::{AnyTensor, Isa, Load};
use clap::{Args, value_parser};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::in_file;
use crate::{Result, size, tensor_file, text_file};

const PRICES_LIMIT_MIB: u64 = 1;

#[derive(Args)]
#[command(next_help_heading = "How to run")]
pub(crate) struct Engine {
    /// The number of threads [default: one for each logical CPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// The instruction set: avx512, avx2, neon or portable. With -base after it, it has no dot-product
    /// extensions, such as VNNI; avx512-no-amx lacks only AMX
    #[arg(long, default_value_t = Isa::best())]
    pub(crate) isa: Isa,

    /// The most memory that a run takes besides its weights, inputs and outputs, as in 96MiB
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory_limit: Option<usize>,

    /// Compute each layer over the whole image before the next, for comparison
    #[arg(long)]
    layerwise: bool,

    /// Force the height of the bands, rounded up where a kernel needs it, for comparison
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    band_rows: Option<u32>,

    /// A file of this machine's prices, from `bandwise calibrate`
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,

    /// Compute every convolution as a plain sum. It is slower, and rounds less
    #[arg(long)]
    no_winograd: bool,

    /// The numbers that float layers multiply: f32, or bf16, which halves large weights and is faster on some CPUs
    #[arg(long, value_name = "TYPE", default_value = "f32", value_parser = ["f32", "bf16"])]
    precision: String,

    /// The seed of random operators, of drawn tokens, and of the order in which training takes samples
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) seed: u64,

    /// Compute this value in place of the model's outputs; may be an inner one, and may be repeated
    #[arg(long, value_name = "NAME")]
    compute: Vec<String>,

    /// A tensor file whose tensors replace the weights of the same names. Except in training, the
    /// model then runs in evaluation mode
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
}

impl Engine {
    /// Does the work on a thread of a new pool, so that no call has to enter the pool again.
    pub(crate) fn in_pool<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        thread_pool(self.threads.map(usize::from))?.install(work)
    }

    pub(crate) fn load(&self, path: &Path) -> Result<Model> {
        let options = self.options()?;
        let graph = self.read_options()?.defer_weights(true).read(path)?;
        Model::new(graph, options).map_err(|cause| in_file(path, cause))
    }

    /// Loads a model that serves the main one, so that `--compute` and `--weights` are not for it.
    pub(crate) fn load_auxiliary(&self, path: &Path) -> Result<Model> {
        Ok(Model::load_with(path, self.options()?)?)
    }

    pub(crate) fn options(&self) -> Result<Options> {
        let mut options = Options::new()
            .isa(self.isa)
            .layerwise(self.layerwise)
            .winograd(!self.no_winograd)
            .precision(if self.precision == "bf16" { Precision::Bf16 } else { Precision::F32 })
            .seed(self.seed);
        if let Some(bytes) = self.memory_limit {
            options = options.memory_limit(bytes);
        }
        if let Some(rows) = self.band_rows {
            options = options.band_rows(rows as usize);
        }
        if let Some(path) = &self.prices {
            let prices = read_prices(path).map_err(|cause| in_file(path, cause))?;
            options = options.prices(prices);
        }
        Ok(options)
    }

    pub(crate) fn read_options(&self) -> Result<ReadOptions> {
        let mut options = ReadOptions::new();
        if !self.compute.is_empty() {
            options = options.outputs(&self.compute);
        }
        for (name, tensor) in self.weights()? {
            options = options.weight(name, tensor);
        }
        Ok(options)
    }

    /// The tensors of `--weights`.
    pub(crate) fn weights(&self) -> Result<Vec<(String, AnyTensor)>> {
        let Some(path) = &self.weights else { return Ok(Vec::new()) };
        let mut file = tensor_file::open(path)?;
        let mut weights = Vec::new();
        for entry in file.entries().to_vec() {
            weights.push((entry.name().to_owned(), file.read(entry.name())?));
        }
        Ok(weights)
    }
}

fn read_prices(path: &Path) -> Result<Prices> {
    Ok(text_file::read(path, PRICES_LIMIT_MIB)?.parse()?)
}

/// A pool with the given number of threads. The default is one for each logical CPU.
pub(crate) fn thread_pool(threads: Option<usize>) -> Result<ThreadPool> {
    let mut builder = ThreadPoolBuilder::new();
    if let Some(threads) = threads {
        builder = builder.num_threads(threads);
    }
    builder.build().map_err(|cause| format!("cannot start the threads: {cause}").into())
}
