//! Gradients against finite differences and plain loops, and training against PyTorch.

mod convolutions;
mod rules;
mod support;
mod trainer;
