//! Generates tokens with language and speech decoders.
//!
//! A [`Generator`] holds a decoder, as Optimum, ONNX Runtime GenAI or another tool exported it. Each
//! [`Sequence`] of it has a KV cache of its own, and gives the model its masks and positions.
//! [`Sampling`] chooses the tokens.
//!
//! In the Bandwise stack this crate stands on `bandwise-graph`, whose sessions carry the caches. It
//! knows the names of a decoder's inputs, and nothing of its layers. It knows no text either:
//! `bandwise-text` turns that into tokens.
//!
//! ```no_run
//! use bandwise_generate::{GenerateOptions, Generator, Sampling};
//!
//! let generator = Generator::load("smollm2/model.onnx")?;
//! let sampling = Sampling::with_temperature(0.8).top_p(0.9).seed(1);
//! let options = GenerateOptions::new().max_new_tokens(20).sampling(sampling);
//! for token in generator.start()?.generate(&[504, 4626, 8739], options)? {
//!     println!("{}", token?);
//! }
//! # Ok::<(), bandwise_generate::Error>(())
//! ```

#![forbid(unsafe_code)]

mod caches;
mod config;
mod constants;
mod decoder;
mod error;
mod folder;
mod generator;
mod sampling;
mod sequence;
mod step_inputs;

pub use config::Config;
pub use error::Error;
pub use folder::ModelFolder;
pub use generator::Generator;
pub use sampling::Sampling;
pub use sequence::{Finish, GenerateOptions, Sequence, Tokens};
