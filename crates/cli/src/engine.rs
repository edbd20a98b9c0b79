//! The options that say how a model is run.

use std::path::Path;

use bandwise::Isa;
use bandwise::Load;
use bandwise::graph::{Model, Options};
use clap::{Args, value_parser};

use crate::Result;

#[derive(Args)]
#[command(next_help_heading = "How to run (none of these changes a bit of the results)")]
pub(crate) struct Engine {
    /// The number of threads [default: one for each logical CPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,

    /// The instruction set: avx512, avx2, neon or portable
    #[arg(long, default_value_t = Isa::best())]
    pub(crate) isa: Isa,
}

impl Engine {
    /// Does the work on a thread of a new pool, so that no call has to enter the pool again.
    pub(crate) fn in_pool<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads.map_or(0, usize::from));
        pool.build().map_err(|cause| format!("cannot start the threads: {cause}"))?.install(work)
    }

    pub(crate) fn load(&self, path: &Path) -> Result<Model> {
        Ok(Model::load_with(path, Options::new().isa(self.isa))?)
    }
}
