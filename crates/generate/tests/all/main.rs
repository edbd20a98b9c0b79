//! Tests of generation, on the tiny decoders that `fixtures/generate.py` writes.

mod config;
mod sampling;
mod sequences;
