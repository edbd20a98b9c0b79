//! Convolutions against a plain loop, and regions against the whole.

mod case;
mod direct;
mod half_precision;
mod interface;
mod low_precision;
mod missing_data;
mod regions;
mod runtime_weights;
mod strategies;
#[cfg(feature = "train")]
mod weight_gradient;
mod winograd;
mod winograd_error;
