//! Gradients against finite differences and plain loops, and training against PyTorch.

mod attention;
mod branches;
mod checkpoints;
mod convolutions;
mod fixtures;
mod optimizer;
mod roles;
mod rules;
mod support;
mod trainer;
