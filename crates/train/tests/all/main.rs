//! Gradients against finite differences and plain loops, and training against PyTorch.

mod branches;
mod checkpoints;
mod convolutions;
mod fixtures;
mod optimizer;
mod roles;
mod rules;
mod support;
mod trainer;
