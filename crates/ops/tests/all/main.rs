//! Each kernel against a plain loop, over random layouts and every instruction set.

mod arrays;
mod attention;
mod copy;
mod dynamic;
mod elementwise;
mod fourier;
mod indexing;
mod integer;
mod normalise;
mod pipeline;
mod quantization;
mod random;
mod reduce;
mod sampling;
mod scan;
mod selection;
mod sliding;
mod strided;
mod windows;
