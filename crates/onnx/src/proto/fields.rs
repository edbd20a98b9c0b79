//! The field numbers and enum values of `onnx.proto`, with a module for each message or enum.

/// The fields of `ModelProto`.
pub(crate) mod model {
    pub(crate) const IR_VERSION: u64 = 1;
    pub(crate) const PRODUCER_NAME: u64 = 2;
    pub(crate) const PRODUCER_VERSION: u64 = 3;
    pub(crate) const DOMAIN: u64 = 4;
    pub(crate) const MODEL_VERSION: u64 = 5;
    pub(crate) const DOC_STRING: u64 = 6;
    pub(crate) const GRAPH: u64 = 7;
    pub(crate) const OPSET_IMPORT: u64 = 8;
    pub(crate) const METADATA_PROPS: u64 = 14;
    #[cfg(feature = "write")]
    pub(crate) const TRAINING_INFO: u64 = 20;
    pub(crate) const FUNCTIONS: u64 = 25;
}

/// The fields of `OperatorSetIdProto`.
pub(crate) mod opset {
    pub(crate) const DOMAIN: u64 = 1;
    pub(crate) const VERSION: u64 = 2;
}

/// The fields of `StringStringEntryProto`.
pub(crate) mod key_value {
    pub(crate) const KEY: u64 = 1;
    pub(crate) const VALUE: u64 = 2;
}

/// The fields of `GraphProto`.
pub(crate) mod graph {
    pub(crate) const NODE: u64 = 1;
    pub(crate) const NAME: u64 = 2;
    pub(crate) const INITIALIZER: u64 = 5;
    pub(crate) const DOC_STRING: u64 = 10;
    pub(crate) const INPUT: u64 = 11;
    pub(crate) const OUTPUT: u64 = 12;
    pub(crate) const SPARSE_INITIALIZER: u64 = 15;
}

/// The fields of `FunctionProto`.
pub(crate) mod function {
    pub(crate) const NAME: u64 = 1;
    pub(crate) const INPUT: u64 = 4;
    pub(crate) const OUTPUT: u64 = 5;
    pub(crate) const NODE: u64 = 7;
    pub(crate) const OPSET_IMPORT: u64 = 9;
    pub(crate) const DOMAIN: u64 = 10;
    pub(crate) const ATTRIBUTE_PROTO: u64 = 11;
    pub(crate) const OVERLOAD: u64 = 13;
}

/// The fields of `NodeProto`.
pub(crate) mod node {
    pub(crate) const INPUT: u64 = 1;
    pub(crate) const OUTPUT: u64 = 2;
    pub(crate) const NAME: u64 = 3;
    pub(crate) const OP_TYPE: u64 = 4;
    pub(crate) const ATTRIBUTE: u64 = 5;
    pub(crate) const DOMAIN: u64 = 7;
    pub(crate) const OVERLOAD: u64 = 8;
}

/// The fields of `AttributeProto`.
pub(crate) mod attribute {
    pub(crate) const NAME: u64 = 1;
    pub(crate) const FLOAT: u64 = 2;
    pub(crate) const INT: u64 = 3;
    pub(crate) const STRING: u64 = 4;
    pub(crate) const TENSOR: u64 = 5;
    pub(crate) const GRAPH: u64 = 6;
    pub(crate) const FLOATS: u64 = 7;
    pub(crate) const INTS: u64 = 8;
    pub(crate) const STRINGS: u64 = 9;
    pub(crate) const TYPE_PROTO: u64 = 14;
    pub(crate) const TYPE: u64 = 20;
    pub(crate) const REF_ATTR_NAME: u64 = 21;
    pub(crate) const SPARSE_TENSOR: u64 = 22;
}

/// The values of `AttributeProto.AttributeType`.
pub(crate) mod attribute_type {
    pub(crate) const FLOAT: i64 = 1;
    pub(crate) const INT: i64 = 2;
    pub(crate) const STRING: i64 = 3;
    pub(crate) const TENSOR: i64 = 4;
    pub(crate) const GRAPH: i64 = 5;
    pub(crate) const FLOATS: i64 = 6;
    pub(crate) const INTS: i64 = 7;
    pub(crate) const STRINGS: i64 = 8;
    pub(crate) const SPARSE_TENSOR: i64 = 11;
    pub(crate) const TYPE_PROTO: i64 = 13;
}

/// The fields of `TensorProto`.
pub(crate) mod tensor {
    pub(crate) const DIMS: u64 = 1;
    pub(crate) const DATA_TYPE: u64 = 2;
    pub(crate) const FLOAT_DATA: u64 = 4;
    pub(crate) const INT32_DATA: u64 = 5;
    pub(crate) const INT64_DATA: u64 = 7;
    pub(crate) const NAME: u64 = 8;
    pub(crate) const RAW_DATA: u64 = 9;
    pub(crate) const DOUBLE_DATA: u64 = 10;
    pub(crate) const UINT64_DATA: u64 = 11;
    pub(crate) const EXTERNAL_DATA: u64 = 13;
    pub(crate) const DATA_LOCATION: u64 = 14;
}

/// The values of `TensorProto.DataLocation`.
pub(crate) mod data_location {
    pub(crate) const EXTERNAL: i64 = 1;
}

/// The fields of `SparseTensorProto`.
pub(crate) mod sparse_tensor {
    pub(crate) const VALUES: u64 = 1;
    pub(crate) const INDICES: u64 = 2;
    pub(crate) const DIMS: u64 = 3;
}

/// The fields of `ValueInfoProto`.
pub(crate) mod value_info {
    pub(crate) const NAME: u64 = 1;
    pub(crate) const TYPE: u64 = 2;
}

/// The fields of `TypeProto`.
pub(crate) mod value_type {
    pub(crate) const TENSOR: u64 = 1;
    pub(crate) const SEQUENCE: u64 = 4;
    pub(crate) const MAP: u64 = 5;
    pub(crate) const OPAQUE: u64 = 7;
    pub(crate) const SPARSE_TENSOR: u64 = 8;
    pub(crate) const OPTIONAL: u64 = 9;
}

/// The fields of `TypeProto.Sequence` and of `TypeProto.Optional`.
pub(crate) mod container_type {
    pub(crate) const ELEM_TYPE: u64 = 1;
}

/// The fields of `TypeProto.Tensor`.
pub(crate) mod tensor_type {
    pub(crate) const ELEM_TYPE: u64 = 1;
    pub(crate) const SHAPE: u64 = 2;
}

/// The fields of `TensorShapeProto`.
pub(crate) mod shape {
    pub(crate) const DIM: u64 = 1;
}

/// The fields of `TensorShapeProto.Dimension`.
pub(crate) mod dimension {
    pub(crate) const VALUE: u64 = 1;
    pub(crate) const PARAM: u64 = 2;
}
