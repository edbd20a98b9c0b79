//! The table of the operators in the domain `com.microsoft`, which ONNX Runtime's tools write.
//!
//! Most are fusions of standard operators. They are taken apart here, and compiling fuses them
//! again in its own way. The domain has one version, so they are the same in every opset.

mod attention;
mod blocks;
mod decoder;
mod fused;
mod layer_norm;
mod qlinear;
mod quantized_weights;

use bandwise_graph::Op;
use bandwise_simd::Activation;

use super::{Operator, activation, quantize, row, sampling};
use crate::recipe::direct;

/// ONNX Runtime's operators, sorted by the bytes of their names.
#[rustfmt::skip]
pub(super) static TABLE: &[Operator] = &[
    row("Attention", 1, attention::attention),
    row("BiasGelu", 1, |_| fused::bias_and_activation(Activation::Gelu)),
    row("DequantizeLinear", 1, quantize::dequantize_linear),
    row("DynamicQuantizeLSTM", 1, quantized_weights::lstm),
    row("DynamicQuantizeMatMul", 1, quantized_weights::dynamic_matmul),
    row("EmbedLayerNormalization", 1, layer_norm::embed_layer_norm),
    row("FastGelu", 1, |_| fused::bias_and_activation(Activation::GeluTanh)),
    row("FusedConv", 1, fused::conv),
    row("FusedGemm", 1, fused::gemm),
    row("FusedMatMul", 1, fused::matmul),
    row("GatherBlockQuantized", 1, blocks::gather_block_quantized),
    row("Gelu", 1, |_| direct(Activation::Gelu)),
    row("GridSample", 1, sampling::grid_sample),
    row("GroupQueryAttention", 1, decoder::group_query_attention),
    row("Inverse", 1, |_| direct(Op::Inverse)),
    row("MatMulBnb4", 1, blocks::matmul_bnb4),
    row("MatMulIntegerToFloat", 1, quantized_weights::matmul_to_float),
    row("MatMulNBits", 1, blocks::matmul_n_bits),
    row("MultiHeadAttention", 1, attention::multi_head_attention),
    row("NhwcMaxPool", 1, qlinear::channels_last_max_pool),
    row("QAttention", 1, attention::quantized_attention),
    row("QEmbedLayerNormalization", 1, layer_norm::quantized_embed_layer_norm),
    row("QGemm", 1, qlinear::gemm),
    row("QLinearAdd", 1, |_| qlinear::binary(Op::Add)),
    row("QLinearAveragePool", 1, qlinear::average_pool),
    row("QLinearConcat", 1, qlinear::concat),
    row("QLinearConv", 1, super::qlinear::conv),
    row("QLinearGlobalAveragePool", 1, qlinear::global_average_pool),
    row("QLinearLeakyRelu", 1, qlinear::leaky_relu),
    row("QLinearMul", 1, |_| qlinear::binary(Op::Mul)),
    row("QLinearSigmoid", 1, qlinear::sigmoid),
    row("QLinearSoftmax", 1, qlinear::softmax),
    row("QLinearWhere", 1, qlinear::select),
    row("QuantizeLinear", 1, quantize::quantize_linear),
    row("QuickGelu", 1, activation::quick_gelu),
    row("RotaryEmbedding", 1, decoder::rotary_embedding),
    row("SkipLayerNormalization", 1, layer_norm::skip_layer_norm),
    row("SkipSimplifiedLayerNormalization", 1, layer_norm::skip_rms_norm),
    row("TransposeMatMul", 1, fused::matmul),
];
