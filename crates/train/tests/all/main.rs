//! Gradients against finite differences and plain loops, and training against PyTorch.

mod branches;
mod convolutions;
mod roles;
mod rules;
mod support;
mod trainer;
