//! The eager API and the executor, through the public interface.

mod conv;
mod display;
mod elementwise;
mod hashes;
mod indexing;
mod interop;
mod matmul;
mod norms;
mod planning;
mod pools;
mod preprocess;
mod random;
mod rearrange;
mod reduce;
mod sorting;
mod strided;
mod support;
mod values;
mod volumes;
