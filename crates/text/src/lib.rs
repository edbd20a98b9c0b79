//! Turns text and chats into a language model's tokens, and tokens into text.
//!
//! It reads the `tokenizer.json` and the chat template that lie beside an exported model. The work
//! is done by the crates `tokenizers` and `minijinja`, with no C code. In the Bandwise stack this
//! crate stands on `bandwise-generate`, which takes and gives the tokens.
//!
//! ```no_run
//! use bandwise_generate::{GenerateOptions, Generator, ModelFolder};
//! use bandwise_text::{ChatTemplate, Message, Tokenizer};
//!
//! let folder = ModelFolder::new("smollm2");
//! let generator = Generator::load(folder.path("model.onnx"))?;
//! let tokenizer = Tokenizer::read(&folder)?;
//!
//! let chat = ChatTemplate::read(&folder)?.render(&[Message::user("Why is the sky blue?")])?;
//! let prompt = tokenizer.encode_verbatim(&chat)?;
//!
//! let mut text = tokenizer.stream(&prompt);
//! let mut sequence = generator.start()?;
//! for token in sequence.generate(&prompt, GenerateOptions::new().max_new_tokens(100))? {
//!     print!("{}", text.push(token?)?);
//! }
//! println!("{}", text.finish()?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod chat;
mod error;
mod tojson;
mod tokenizer;

pub use chat::{ChatTemplate, Message};
pub use error::Error;
pub use tokenizer::{TextStream, Tokenizer};
