//! Tests of the public interface, against plain loops and known values.

mod attention;
mod bad_input;
mod blocks;
mod custom;
mod eager;
mod fusion;
mod half_precision;
mod images;
mod layers;
mod operators;
mod placement;
mod quantized;
mod ranges;
mod recurrent;
mod reference;
mod rewrites;
mod running;
mod segments;
mod selection;
mod spectrograms;
mod support;
mod through_views;
