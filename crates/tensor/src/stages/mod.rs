//! A [`Stage`](bandwise_band::Stage) for each operation, which eager methods and models both run.
//!
//! A stage says which part of its inputs a region of its output needs, what that region costs, and
//! how to compute it. [`Executor::run`](crate::Executor::run) plans a stage and runs it. Resizes
//! and pixel shuffles are not here, since [`bandwise_band`] has them as stages already.
//!
//! A stage trusts its caller to give it operands of the shapes that it documents, and may panic
//! otherwise. The other methods of [`Executor`](crate::Executor) check those shapes first.
//!
//! ```
//! use bandwise_tensor::stages::Function;
//! use bandwise_tensor::{Executor, Tensor, Unary};
//!
//! let input = Tensor::from([1, -2, 3]);
//! let mut output = Tensor::<i32>::zeros(&[3])?;
//! let inputs = &mut [Some(input.view().into())];
//! Executor::new().run(&Function::Map(Unary::Abs), inputs, &mut [output.view_mut().into()])?;
//! assert_eq!(output, Tensor::from([1, 2, 3]));
//! # Ok::<(), bandwise_tensor::Error>(())
//! ```

mod attention;
mod conv;
mod elementwise;
mod epilogue;
mod fused;
mod held;
mod indexing;
mod lookup;
mod low_precision;
mod matmul;
mod norm;
mod pad;
mod planes;
mod pool;
mod recurrent;
mod reduce;
mod simple;
mod sorting;
mod squeeze_excite;
mod volume;

pub use attention::{Adjustment, AdjustmentOperand, Attention};
pub use conv::{Conv, RuntimeWeights};
pub use elementwise::Function;
pub(crate) use elementwise::operand;
pub use epilogue::Epilogue;
pub use fused::{Fused, Part, Term, Value};
pub use held::Held;
pub use indexing::{gather, scatter};
pub use lookup::Lookup;
pub use low_precision::{Layer, LowPrecision, Scale};
pub use matmul::MatMul;
pub use norm::{LayerNorm, Softmax};
pub use pad::{Pad, PadValue};
pub use planes::Planes;
pub use pool::Pool;
pub use recurrent::{Cell, Gate, Recurrent, RecurrentDirection};
pub use reduce::{Fold, MergePartials, PartialReduce, Reduce, ReductionSplit};
pub use simple::Simple;
pub use sorting::{cumulative, top_k};
pub use squeeze_excite::{ConvWithRowMeans, GatedConv};
pub use volume::{VolumeConv, VolumeFilter, VolumeFrame, VolumeGeometry};
