//! `bandwise calibrate`.

mod arithmetic;
mod clock;
mod memory;
mod tasks;
mod threads;

use std::path::PathBuf;

use bandwise::Isa;
use bandwise::plan::Prices;
use clap::Args;

use crate::Result;

/// Measure this machine's prices for the planner, in a few seconds. Leave it idle meanwhile
#[derive(Args)]
#[command(after_help = "\
Examples:
  bandwise calibrate --output prices.toml
  bandwise plan unet.onnx --prices prices.toml")]
pub(crate) struct Calibrate {
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The instruction set: avx512, avx2, neon or portable
    #[arg(long, default_value_t = Isa::best())]
    isa: Isa,
}

impl Calibrate {
    pub(crate) fn execute(&self) -> Result<String> {
        let mut prices = Prices::default();
        memory::measure(self.isa, &mut prices)?;
        arithmetic::measure(self.isa, &mut prices)?;
        threads::measure(self.isa, &mut prices)?;
        prices.check()?;
        let Some(path) = &self.output else { return Ok(prices.to_string()) };
        bandwise::io::write_bytes(path, prices.to_string().as_bytes())?;
        // The prices went to the file, so there is nothing to print.
        Ok(String::new())
    }
}
