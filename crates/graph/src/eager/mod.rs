//! Layers that run one of a graph's operators on the spot, as methods of tensors and views.
//!
//! They have PyTorch's names and meanings. An operand that is a view is copied first.

mod audio;
mod einsum;
mod layers;
mod operator;
mod suppression;

pub use self::audio::{Audio, MelFilters, MelScale, Stft};
pub use self::einsum::einsum;
pub use self::layers::{AttentionOptions, Layers};
