//! `OrtApi`: every function of the API, in the order of `onnxruntime_c_api.h`.
//!
//! The table is declared here, and not taken from `ort-sys`, so that it has the same entries whichever
//! version and features of that crate a program needs. A test holds the two together.

use std::ffi::c_int;

use crate::binding::{self, Binding};
use crate::boundary::{self, Entry, Name, create_status, not_implemented, release};
use crate::environment::{self, Environment, ThreadingOptions};
use crate::ignored::{self, Placeholder, Unread};
use crate::key_values::{self, KeyValues};
use crate::memory_info::{self, MemoryInfo};
use crate::metadata::{self, Metadata};
use crate::run_options::{self, RunOptions};
use crate::session::{self, Inputs, Outputs, Session};
use crate::session_options::{self, SessionOptions};
use crate::status::{self, Error};
use crate::type_info::{self, TensorInfo, TypeInfo};
use crate::value::{self, Value};
use crate::{allocator, run, version};

/// Declares a type that stands for a name.
macro_rules! declare_name {
    ($type:ident = $name:ident) => {
        struct $type;
        impl Name for $type {
            const NAME: &str = stringify!($name);
        }
    };
}

/// An entry that returns a status, for a Rust function that returns a `Result`.
macro_rules! checked {
    ($name:ident, $function:path) => {{
        declare_name!(This = $name);
        boundary::checked::<This, _, _>($function)
    }};
}

/// An entry for a function that already has C's signature.
macro_rules! direct {
    ($name:ident, $function:path) => {
        Entry($function as *const ())
    };
}

/// An entry that returns "not implemented" with its name. Where `ort-sys` spells that differently,
/// the row gives the header's spelling.
macro_rules! missing {
    ($name:ident) => {{
        declare_name!(This = $name);
        Entry(not_implemented::<This> as *const ())
    }};
    ($name:ident, $spelling:ident) => {
        missing!($spelling)
    };
}

/// Names the entry that asks a device for its memory capacity.
struct DeviceMemoryCapacity;

impl Name for DeviceMemoryCapacity {
    const NAME: &str = "the query of a device's memory capacity";
}

macro_rules! table {
    ($($name:ident: $kind:ident $(($($detail:tt)*))?,)*) => {
        #[repr(C)]
        #[expect(non_snake_case, reason = "these are the header's names")]
        pub(crate) struct Table {
            $($name: Entry,)*
            /// The one entry that version 32 of the API adds, which `ort-sys` does not have yet.
            device_memory_capacity: Entry,
        }

        pub(crate) static TABLE: Table = Table {
            $($name: $kind!($name $(, $($detail)*)?),)*
            device_memory_capacity: Entry(not_implemented::<DeviceMemoryCapacity> as *const ()),
        };

        #[test]
        fn every_entry_is_where_ort_sys_has_it() {
            use std::mem::offset_of;

            assert_eq!(offset_of!(Table, device_memory_capacity), size_of::<ort_sys::OrtApi>());
            $(assert_eq!(
                offset_of!(Table, $name),
                offset_of!(ort_sys::OrtApi, $name),
                stringify!($name),
            );)*
        }
    };
}

table! {
    CreateStatus: direct(create_status),
    GetErrorCode: direct(status::code),
    GetErrorMessage: direct(status::message),
    CreateEnv: checked(environment::create),
    CreateEnvWithCustomLogger: checked(environment::create_with_logger),
    EnableTelemetryEvents: checked(ignored::call::<Environment>),
    DisableTelemetryEvents: checked(ignored::call::<Environment>),
    CreateSession: checked(session::from_file),
    CreateSessionFromArray: checked(session::from_bytes),
    Run: checked(run::run),
    CreateSessionOptions: checked(session_options::create),
    SetOptimizedModelFilePath: checked(session_options::set_copy_path),
    CloneSessionOptions: checked(session_options::copy),
    SetSessionExecutionMode: checked(session_options::set_execution_mode),
    EnableProfiling: missing,
    DisableProfiling: checked(ignored::call::<SessionOptions>),
    EnableMemPattern: checked(session_options::set_memory_pattern::<true>),
    DisableMemPattern: checked(session_options::set_memory_pattern::<false>),
    EnableCpuMemArena: checked(ignored::call::<SessionOptions>),
    DisableCpuMemArena: checked(ignored::call::<SessionOptions>),
    SetSessionLogId: checked(ignored::setting::<SessionOptions, Unread>),
    SetSessionLogVerbosityLevel: checked(ignored::setting::<SessionOptions, c_int>),
    SetSessionLogSeverityLevel: checked(ignored::setting::<SessionOptions, c_int>),
    SetSessionGraphOptimizationLevel: checked(ignored::setting::<SessionOptions, c_int>),
    SetIntraOpNumThreads: checked(session_options::set_thread_count),
    SetInterOpNumThreads: checked(ignored::setting::<SessionOptions, c_int>),
    CreateCustomOpDomain: missing,
    CustomOpDomain_Add: missing,
    AddCustomOpDomain: missing,
    RegisterCustomOpsLibrary: missing,
    SessionGetInputCount: checked(session::port_count::<Inputs>),
    SessionGetOutputCount: checked(session::port_count::<Outputs>),
    SessionGetOverridableInitializerCount: checked(session::overridable_count),
    SessionGetInputTypeInfo: checked(session::port_type::<Inputs>),
    SessionGetOutputTypeInfo: checked(session::port_type::<Outputs>),
    SessionGetOverridableInitializerTypeInfo: missing,
    SessionGetInputName: checked(session::port_name::<Inputs>),
    SessionGetOutputName: checked(session::port_name::<Outputs>),
    SessionGetOverridableInitializerName: missing,
    CreateRunOptions: checked(run_options::create),
    RunOptionsSetRunLogVerbosityLevel: checked(run_options::set_log_verbosity),
    RunOptionsSetRunLogSeverityLevel: checked(run_options::set_log_severity),
    RunOptionsSetRunTag: checked(run_options::set_tag),
    RunOptionsGetRunLogVerbosityLevel: checked(run_options::log_verbosity),
    RunOptionsGetRunLogSeverityLevel: checked(run_options::log_severity),
    RunOptionsGetRunTag: checked(run_options::tag),
    RunOptionsSetTerminate: checked(run_options::set_terminated::<true>),
    RunOptionsUnsetTerminate: checked(run_options::set_terminated::<false>),
    CreateTensorAsOrtValue: checked(value::create_tensor),
    CreateTensorWithDataAsOrtValue: checked(value::create_tensor_with_data),
    IsTensor: checked(value::is_tensor),
    GetTensorMutableData: checked(value::data),
    FillStringTensor: missing,
    GetStringTensorDataLength: missing,
    GetStringTensorContent: missing,
    CastTypeInfoToTensorInfo: checked(type_info::as_tensor),
    GetOnnxTypeFromTypeInfo: checked(type_info::kind),
    CreateTensorTypeAndShapeInfo: checked(type_info::create_tensor_info),
    SetTensorElementType: checked(type_info::set_element_type),
    SetDimensions: checked(type_info::set_sizes),
    GetTensorElementType: checked(type_info::element_type),
    GetDimensionsCount: checked(type_info::rank),
    GetDimensions: checked(type_info::sizes),
    GetSymbolicDimensions: checked(type_info::names),
    GetTensorShapeElementCount: checked(type_info::element_count),
    GetTensorTypeAndShape: checked(value::tensor_info),
    GetTypeInfo: checked(value::type_info),
    GetValueType: checked(value::value_kind),
    CreateMemoryInfo: checked(memory_info::create_by_name),
    CreateCpuMemoryInfo: checked(memory_info::create_for_cpu),
    CompareMemoryInfo: checked(memory_info::compare),
    MemoryInfoGetName: checked(memory_info::name),
    MemoryInfoGetId: checked(memory_info::device_id),
    MemoryInfoGetMemType: checked(memory_info::memory_type),
    MemoryInfoGetType: checked(memory_info::allocator_type),
    AllocatorAlloc: checked(allocator::allocate),
    AllocatorFree: checked(allocator::free),
    AllocatorGetInfo: checked(allocator::info),
    GetAllocatorWithDefaultOptions: checked(allocator::get_default),
    AddFreeDimensionOverride: checked(ignored::two_settings::<SessionOptions, Unread, i64>),
    GetValue: checked(value::sequence_element),
    GetValueCount: checked(value::sequence_len),
    CreateValue: checked(value::create_sequence),
    CreateOpaqueValue: missing,
    GetOpaqueValue: missing,
    KernelInfoGetAttribute_float: missing,
    KernelInfoGetAttribute_int64: missing,
    KernelInfoGetAttribute_string: missing,
    KernelContext_GetInputCount: missing,
    KernelContext_GetOutputCount: missing,
    KernelContext_GetInput: missing,
    KernelContext_GetOutput: missing,
    ReleaseEnv: direct(release::<Environment>),
    ReleaseStatus: direct(release::<Error>),
    ReleaseMemoryInfo: direct(release::<MemoryInfo>),
    ReleaseSession: direct(release::<Session>),
    ReleaseValue: direct(release::<Value>),
    ReleaseRunOptions: direct(release::<RunOptions>),
    ReleaseTypeInfo: direct(release::<TypeInfo>),
    ReleaseTensorTypeAndShapeInfo: direct(release::<TensorInfo>),
    ReleaseSessionOptions: direct(release::<SessionOptions>),
    ReleaseCustomOpDomain: direct(ignored::nothing),
    GetDenotationFromTypeInfo: missing,
    CastTypeInfoToMapTypeInfo: checked(type_info::as_map),
    CastTypeInfoToSequenceTypeInfo: checked(type_info::as_sequence),
    GetMapKeyType: missing,
    GetMapValueType: missing,
    GetSequenceElementType: checked(type_info::copy),
    ReleaseMapTypeInfo: direct(ignored::nothing),
    ReleaseSequenceTypeInfo: direct(ignored::nothing),
    SessionEndProfiling: checked(session::end_profiling),
    SessionGetModelMetadata: checked(metadata::of_session),
    ModelMetadataGetProducerName: checked(metadata::producer),
    ModelMetadataGetGraphName: checked(metadata::graph_name),
    ModelMetadataGetDomain: checked(metadata::domain),
    ModelMetadataGetDescription: checked(metadata::description),
    ModelMetadataLookupCustomMetadataMap: checked(metadata::entry),
    ModelMetadataGetVersion: checked(metadata::version),
    ReleaseModelMetadata: direct(release::<Metadata>),
    CreateEnvWithGlobalThreadPools: checked(environment::create_with_threads),
    DisablePerSessionThreads: checked(session_options::use_global_threads),
    CreateThreadingOptions: checked(environment::create_threading_options),
    ReleaseThreadingOptions: direct(release::<ThreadingOptions>),
    ModelMetadataGetCustomMetadataMapKeys: checked(metadata::keys),
    AddFreeDimensionOverrideByName: checked(session_options::set_axis_size),
    GetAvailableProviders: checked(environment::available_providers),
    ReleaseAvailableProviders: direct(environment::release_providers),
    GetStringTensorElementLength: missing,
    GetStringTensorElement: missing,
    FillStringTensorElement: missing,
    AddSessionConfigEntry: checked(session_options::add_entry),
    CreateAllocator: checked(allocator::get_of::<Session>),
    ReleaseAllocator: direct(ignored::nothing),
    RunWithBinding: checked(binding::run),
    CreateIoBinding: checked(binding::create),
    ReleaseIoBinding: direct(release::<Binding>),
    BindInput: checked(binding::bind_input),
    BindOutput: checked(binding::bind_output),
    BindOutputToDevice: checked(binding::bind_output_to_device),
    GetBoundOutputNames: checked(binding::output_names),
    GetBoundOutputValues: checked(binding::output_values),
    ClearBoundInputs: direct(binding::clear_inputs),
    ClearBoundOutputs: direct(binding::clear_outputs),
    TensorAt: checked(value::element_at),
    CreateAndRegisterAllocator: checked(ignored::two_settings::<Environment, Unread, Unread>),
    SetLanguageProjection: checked(ignored::setting::<Environment, c_int>),
    SessionGetProfilingStartTimeNs: checked(session::profiling_start),
    SetGlobalIntraOpNumThreads: checked(environment::set_global_thread_count),
    SetGlobalInterOpNumThreads: checked(ignored::setting::<ThreadingOptions, c_int>),
    SetGlobalSpinControl: checked(ignored::setting::<ThreadingOptions, c_int>),
    AddInitializer: checked(session_options::add_weight),
    CreateEnvWithCustomLoggerAndGlobalThreadPools: checked(environment::create_with_logger_and_threads),
    SessionOptionsAppendExecutionProvider_CUDA: missing,
    SessionOptionsAppendExecutionProvider_ROCM: missing,
    SessionOptionsAppendExecutionProvider_OpenVINO: missing,
    SetGlobalDenormalAsZero: checked(ignored::call::<ThreadingOptions>),
    CreateArenaCfg: checked(ignored::create_arena),
    ReleaseArenaCfg: direct(release::<Placeholder>),
    ModelMetadataGetGraphDescription: checked(metadata::graph_description),
    SessionOptionsAppendExecutionProvider_TensorRT: missing,
    SetCurrentGpuDeviceId: missing,
    GetCurrentGpuDeviceId: missing,
    KernelInfoGetAttributeArray_float: missing,
    KernelInfoGetAttributeArray_int64: missing,
    CreateArenaCfgV2: checked(ignored::create_arena_from_keys),
    AddRunConfigEntry: checked(run_options::add_entry),
    CreatePrepackedWeightsContainer: checked(ignored::create_placeholder),
    ReleasePrepackedWeightsContainer: direct(release::<Placeholder>),
    CreateSessionWithPrepackedWeightsContainer: checked(session::from_file_with_container),
    CreateSessionFromArrayWithPrepackedWeightsContainer: checked(session::from_bytes_with_container),
    SessionOptionsAppendExecutionProvider_TensorRT_V2: missing,
    CreateTensorRTProviderOptions: missing,
    UpdateTensorRTProviderOptions: missing,
    GetTensorRTProviderOptionsAsString: missing,
    ReleaseTensorRTProviderOptions: direct(ignored::nothing),
    EnableOrtCustomOps: missing,
    RegisterAllocator: missing,
    UnregisterAllocator: checked(ignored::setting::<Environment, Unread>),
    IsSparseTensor: checked(value::is_sparse),
    CreateSparseTensorAsOrtValue: missing,
    FillSparseTensorCoo: missing,
    FillSparseTensorCsr: missing,
    FillSparseTensorBlockSparse: missing,
    CreateSparseTensorWithValuesAsOrtValue: missing,
    UseCooIndices: missing,
    UseCsrIndices: missing,
    UseBlockSparseIndices: missing,
    GetSparseTensorFormat: missing,
    GetSparseTensorValuesTypeAndShape: missing,
    GetSparseTensorValues: missing,
    GetSparseTensorIndicesTypeShape: missing,
    GetSparseTensorIndices: missing,
    HasValue: checked(value::is_present),
    KernelContext_GetGPUComputeStream: missing,
    GetTensorMemoryInfo: checked(value::memory_info),
    GetExecutionProviderApi: missing,
    SessionOptionsSetCustomCreateThreadFn: missing,
    SessionOptionsSetCustomThreadCreationOptions: missing,
    SessionOptionsSetCustomJoinThreadFn: missing,
    SetGlobalCustomCreateThreadFn: missing,
    SetGlobalCustomThreadCreationOptions: missing,
    SetGlobalCustomJoinThreadFn: missing,
    SynchronizeBoundInputs: checked(ignored::call::<Binding>),
    SynchronizeBoundOutputs: checked(ignored::call::<Binding>),
    SessionOptionsAppendExecutionProvider_CUDA_V2: missing,
    CreateCUDAProviderOptions: missing,
    UpdateCUDAProviderOptions: missing,
    GetCUDAProviderOptionsAsString: missing,
    ReleaseCUDAProviderOptions: direct(ignored::nothing),
    SessionOptionsAppendExecutionProvider_MIGraphX: missing,
    AddExternalInitializers: checked(session_options::add_weights),
    CreateOpAttr: missing,
    ReleaseOpAttr: direct(ignored::nothing),
    CreateOp: missing,
    InvokeOp: missing,
    ReleaseOp: direct(ignored::nothing),
    SessionOptionsAppendExecutionProvider: checked(session_options::append_provider),
    CopyKernelInfo: missing,
    ReleaseKernelInfo: direct(ignored::nothing),
    GetTrainingApi: direct(ignored::null),
    SessionOptionsAppendExecutionProvider_CANN: missing,
    CreateCANNProviderOptions: missing,
    UpdateCANNProviderOptions: missing,
    GetCANNProviderOptionsAsString: missing,
    ReleaseCANNProviderOptions: direct(ignored::nothing),
    MemoryInfoGetDeviceType: direct(memory_info::device_type),
    UpdateEnvWithCustomLogLevel: checked(ignored::setting::<Environment, c_int>),
    SetGlobalIntraOpThreadAffinity: checked(ignored::setting::<ThreadingOptions, Unread>),
    RegisterCustomOpsLibrary_V2: missing,
    RegisterCustomOpsUsingFunction: missing,
    KernelInfo_GetInputCount: missing,
    KernelInfo_GetOutputCount: missing,
    KernelInfo_GetInputName: missing,
    KernelInfo_GetOutputName: missing,
    KernelInfo_GetInputTypeInfo: missing,
    KernelInfo_GetOutputTypeInfo: missing,
    KernelInfoGetAttribute_tensor: missing,
    HasSessionConfigEntry: checked(session_options::has_entry),
    GetSessionConfigEntry: checked(session_options::entry),
    SessionOptionsAppendExecutionProvider_Dnnl: missing,
    CreateDnnlProviderOptions: missing,
    UpdateDnnlProviderOptions: missing,
    GetDnnlProviderOptionsAsString: missing,
    ReleaseDnnlProviderOptions: direct(ignored::nothing),
    KernelInfo_GetNodeName: missing,
    KernelInfo_GetLogger: missing,
    KernelContext_GetLogger: missing,
    Logger_LogMessage: missing,
    Logger_GetLoggingSeverityLevel: missing,
    KernelInfoGetConstantInput_tensor: missing,
    CastTypeInfoToOptionalTypeInfo: checked(type_info::as_optional),
    GetOptionalContainedTypeInfo: checked(type_info::copy),
    GetResizedStringTensorElementBuffer: missing,
    KernelContext_GetAllocator: missing,
    GetBuildInfoString: direct(version::build_info),
    CreateROCMProviderOptions: missing,
    UpdateROCMProviderOptions: missing,
    GetROCMProviderOptionsAsString: missing,
    ReleaseROCMProviderOptions: direct(ignored::nothing),
    CreateAndRegisterAllocatorV2: missing,
    RunAsync: checked(run::run_async),
    UpdateTensorRTProviderOptionsWithValue: missing,
    GetTensorRTProviderOptionsByName: missing,
    UpdateCUDAProviderOptionsWithValue: missing,
    GetCUDAProviderOptionsByName: missing,
    KernelContext_GetResource: missing,
    SetUserLoggingFunction: checked(ignored::two_settings::<SessionOptions, Unread, Unread>),
    ShapeInferContext_GetInputCount: missing,
    ShapeInferContext_GetInputTypeShape: missing,
    ShapeInferContext_GetAttribute: missing,
    ShapeInferContext_SetOutputTypeShape: missing,
    SetSymbolicDimensions: checked(type_info::set_names),
    ReadOpAttr: missing,
    SetDeterministicCompute: checked(ignored::setting::<SessionOptions, bool>),
    KernelContext_ParallelFor: missing,
    SessionOptionsAppendExecutionProvider_OpenVINO_V2: missing,

    // From version 18 of the API.
    SessionOptionsAppendExecutionProvider_VitisAI: missing,
    KernelContext_GetScratchBuffer: missing,
    KernelInfoGetAllocator: missing,
    AddExternalInitializersFromMemory: missing(AddExternalInitializersFromFilesInMemory),

    // From version 20 of the API.
    CreateLoraAdapter: missing,
    CreateLoraAdapterFromArray: missing,
    ReleaseLoraAdapter: direct(ignored::nothing),
    RunOptionsAddActiveLoraAdapter: missing,
    SetEpDynamicOptions: checked(ignored::keyed_settings::<Session>),

    // From version 22 of the API.
    ReleaseValueInfo: direct(ignored::nothing),
    ReleaseNode: direct(ignored::nothing),
    ReleaseGraph: direct(ignored::nothing),
    ReleaseModel: direct(ignored::nothing),
    GetValueInfoName: missing,
    GetValueInfoTypeInfo: missing,
    GetModelEditorApi: direct(ignored::null),
    CreateTensorWithDataAndDeleterAsOrtValue: checked(value::create_tensor_with_deleter),
    SessionOptionsSetLoadCancellationFlag: checked(session_options::set_load_cancelled),
    GetCompileApi: direct(ignored::null),
    CreateKeyValuePairs: direct(key_values::create),
    AddKeyValuePair: direct(key_values::add),
    GetKeyValue: direct(key_values::get),
    GetKeyValuePairs: direct(key_values::get_all),
    RemoveKeyValuePair: direct(key_values::remove),
    ReleaseKeyValuePairs: direct(release::<KeyValues>),
    RegisterExecutionProviderLibrary: missing,
    UnregisterExecutionProviderLibrary: missing,
    GetEpDevices: missing,
    SessionOptionsAppendExecutionProvider_V2: missing,
    SessionOptionsSetEpSelectionPolicy: checked(ignored::setting::<SessionOptions, c_int>),
    SessionOptionsSetEpSelectionPolicyDelegate: missing,
    HardwareDevice_Type: direct(ignored::zero::<c_int>),
    HardwareDevice_VendorId: direct(ignored::zero::<u32>),
    HardwareDevice_Vendor: direct(ignored::empty_text),
    HardwareDevice_DeviceId: direct(ignored::zero::<u32>),
    HardwareDevice_Metadata: direct(ignored::null),
    EpDevice_EpName: direct(ignored::empty_text),
    EpDevice_EpVendor: direct(ignored::empty_text),
    EpDevice_EpMetadata: direct(ignored::null),
    EpDevice_EpOptions: direct(ignored::null),
    EpDevice_Device: direct(ignored::null),
    GetEpApi: direct(ignored::null),

    // From version 23 of the API.
    GetTensorSizeInBytes: checked(value::byte_count),
    AllocatorGetStats: missing,
    CreateMemoryInfo_V2: checked(memory_info::create_by_device),
    MemoryInfoGetDeviceMemType: direct(memory_info::device_memory_type),
    MemoryInfoGetVendorId: direct(memory_info::vendor_id),
    ValueInfo_GetValueProducer: missing,
    ValueInfo_GetValueNumConsumers: missing,
    ValueInfo_GetValueConsumers: missing,
    ValueInfo_GetInitializerValue: missing,
    ValueInfo_GetExternalInitializerInfo: missing,
    ValueInfo_IsRequiredGraphInput: missing,
    ValueInfo_IsOptionalGraphInput: missing,
    ValueInfo_IsGraphOutput: missing,
    ValueInfo_IsConstantInitializer: missing,
    ValueInfo_IsFromOuterScope: missing,
    Graph_GetName: missing,
    Graph_GetModelPath: missing,
    Graph_GetOnnxIRVersion: missing,
    Graph_GetNumOperatorSets: missing,
    Graph_GetOperatorSets: missing,
    Graph_GetNumInputs: missing,
    Graph_GetInputs: missing,
    Graph_GetNumOutputs: missing,
    Graph_GetOutputs: missing,
    Graph_GetNumInitializers: missing,
    Graph_GetInitializers: missing,
    Graph_GetNumNodes: missing,
    Graph_GetNodes: missing,
    Graph_GetParentNode: missing,
    Graph_GetGraphView: missing,
    Node_GetId: missing,
    Node_GetName: missing,
    Node_GetOperatorType: missing,
    Node_GetDomain: missing,
    Node_GetSinceVersion: missing,
    Node_GetNumInputs: missing,
    Node_GetInputs: missing,
    Node_GetNumOutputs: missing,
    Node_GetOutputs: missing,
    Node_GetNumImplicitInputs: missing,
    Node_GetImplicitInputs: missing,
    Node_GetNumAttributes: missing,
    Node_GetAttributes: missing,
    Node_GetAttributeByName: missing,
    OpAttr_GetTensorAttributeAsOrtValue: missing,
    OpAttr_GetType: missing,
    OpAttr_GetName: missing,
    Node_GetNumSubgraphs: missing,
    Node_GetSubgraphs: missing,
    Node_GetGraph: missing,
    Node_GetEpName: missing,
    ReleaseExternalInitializerInfo: direct(ignored::nothing),
    ExternalInitializerInfo_GetFilePath: direct(ignored::null),
    ExternalInitializerInfo_GetFileOffset: direct(ignored::zero::<i64>),
    ExternalInitializerInfo_GetByteSize: direct(ignored::zero::<usize>),
    GetRunConfigEntry: direct(run_options::entry),
    EpDevice_MemoryInfo: direct(ignored::null),
    CreateSharedAllocator: missing,
    GetSharedAllocator: checked(allocator::get_of::<Environment>),
    ReleaseSharedAllocator: missing,
    GetTensorData: checked(value::data),
    GetSessionOptionsConfigEntries: checked(session_options::entries),
    SessionGetMemoryInfoForInputs: checked(session::port_memories::<Inputs>),
    SessionGetMemoryInfoForOutputs: checked(session::port_memories::<Outputs>),
    SessionGetEpDeviceForInputs: missing,
    CreateSyncStreamForEpDevice: missing,
    SyncStream_GetHandle: direct(ignored::null),
    ReleaseSyncStream: direct(ignored::nothing),
    CopyTensors: checked(value::copy_tensors),
    Graph_GetModelMetadata: missing,
    GetModelCompatibilityForEpDevices: missing,
    CreateExternalInitializerInfo: missing,

    // From version 24 of the API.
    TensorTypeAndShape_HasShape: direct(type_info::has_shape),
    KernelInfo_GetConfigEntries: missing,
    KernelInfo_GetOperatorDomain: missing,
    KernelInfo_GetOperatorType: missing,
    KernelInfo_GetOperatorSinceVersion: missing,
    GetInteropApi: direct(ignored::null),
    SessionGetEpDeviceForOutputs: missing,
    GetNumHardwareDevices: missing,
    GetHardwareDevices: missing,
    GetHardwareDeviceEpIncompatibilityDetails: missing,
    DeviceEpIncompatibilityDetails_GetReasonsBitmask: missing,
    DeviceEpIncompatibilityDetails_GetNotes: missing,
    DeviceEpIncompatibilityDetails_GetErrorCode: missing,
    ReleaseDeviceEpIncompatibilityDetails: direct(ignored::nothing),
    GetCompatibilityInfoFromModel: missing,
    GetCompatibilityInfoFromModelBytes: missing,
    CreateEnvWithOptions: checked(environment::create_with_options),
    Session_GetEpGraphAssignmentInfo: missing,
    EpAssignedSubgraph_GetEpName: missing,
    EpAssignedSubgraph_GetNodes: missing,
    EpAssignedNode_GetName: missing,
    EpAssignedNode_GetDomain: missing,
    EpAssignedNode_GetOperatorType: missing,
    RunOptionsSetSyncStream: direct(ignored::nothing),
    GetTensorElementTypeAndShapeDataReference: checked(value::type_and_shape),

    // From version 25 of the API.
    RunOptionsEnableProfiling: missing,
    RunOptionsDisableProfiling: checked(ignored::call::<RunOptions>),
    KernelInfoGetAttributeArray_string: missing,
    SetPerSessionThreadPoolCallbacks: missing,

    // From version 27 of the API.
    GetMemPatternEnabled: checked(session_options::memory_pattern),
    GetSessionExecutionMode: checked(session_options::execution_mode),
    SessionReleaseCapturedGraph: missing,

    // From version 28 of the API.
    GetExperimentalFunction: direct(ignored::null),
    KernelContext_GetSyncStream: missing,

    // From version 29 of the API.
    SessionOptionsSetWeightlessSourceModelBuffer: missing,

    // From version 30 of the API.
    KernelContext_GetPreallocatedOutput: missing,

    // From version 31 of the API.
    SessionOptionsSetEpContextDataReadFunc: missing,
    GetModelPackageApi: direct(ignored::null),
}
