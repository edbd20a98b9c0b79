//! `OrtSession`: a loaded model, with the threads that it runs on.
#![allow(unsafe_code)]

use std::ffi::c_char;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, iter};

use bandwise::onnx::{ReadOptions, WriteOptions};
use bandwise::{Graph, Model, Options, Threads};

use crate::allocator::Allocator;
use crate::boundary::{Array, Out, OutArray};
use crate::environment::{Environment, start_threads};
use crate::identity_model;
use crate::ignored::Placeholder;
use crate::memory_info::{self, MemoryInfo};
use crate::ports::Ports;
use crate::session_options::{SessionOptions, Settings};
use crate::status::{Error, Result};
use crate::type_info::TypeInfo;

/// Bindings and asynchronous runs share a session, so the caller may release it before them.
pub(crate) type Session = Arc<LoadedModel>;

pub(crate) struct LoadedModel {
    pub(crate) model: Model,
    pub(crate) threads: Threads,
    pub(crate) inputs: Ports,
    pub(crate) outputs: Ports,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    File(&'a Path),
    Bytes(&'a [u8]),
}

impl Source<'_> {
    fn read(self, settings: &Settings) -> Result<Graph> {
        // Replacing a weight must not also switch a model's dropouts and batch norms.
        let mut options = ReadOptions::new().evaluation_mode(false);
        for (name, tensor) in &settings.weights {
            options = options.weight(name, tensor.clone());
        }
        match self {
            Self::File(path) => Ok(options.defer_weights(true).read(path)?),
            Self::Bytes(bytes) if identity_model::is_ort_format(bytes) => {
                identity_model::read(bytes)
            }
            Self::Bytes(bytes) => Ok(options.read_bytes(bytes)?),
        }
    }

    /// Writes the model where a program expects an optimised one, which it may go on to load.
    fn save(self, destination: &Path, settings: &Settings) -> Result {
        let original = match self {
            Self::File(path) => path,
            Self::Bytes(bytes) => {
                let written = fs::write(destination, bytes);
                written.map_err(|cause| Error::from(cause).within(destination.display()))?;
                if settings.weights.is_empty() {
                    return Ok(());
                }
                destination
            }
        };
        Ok(WriteOptions::new().weights(settings.weights.clone()).write(original, destination)?)
    }
}

fn choose_threads(environment: &Environment, settings: &Settings) -> Result<Threads> {
    if !settings.uses_global_threads {
        return start_threads(settings.thread_count);
    }
    environment.global_threads.clone().ok_or_else(|| {
        Error::invalid("the session is to use the environment's threads, but that has none")
    })
}

fn load(
    environment: &Environment,
    source: Source<'_>,
    options: Option<&SessionOptions>,
    out: Out<Box<Session>>,
) -> Result {
    let defaults = SessionOptions::default();
    let options = options.unwrap_or(&defaults);
    let settings = &options.settings;
    settings.check()?;

    let threads = choose_threads(environment, settings)?;
    let loaded = threads.install(|| -> Result<LoadedModel> {
        let graph = source.read(settings)?;
        options.check_not_cancelled()?;
        let model = Model::new(graph, Options::new())?;
        options.check_not_cancelled()?;
        if let Some(destination) = &settings.copy_path {
            source.save(destination, settings)?;
        }
        let inputs = Ports::inputs(&model, &settings.axis_sizes);
        let outputs = Ports::outputs(&model, &settings.axis_sizes);
        Ok(LoadedModel { model, threads: threads.clone(), inputs, outputs })
    })??;
    out.write(Box::new(Arc::new(loaded)));
    Ok(())
}

pub(crate) fn from_file(
    environment: &Environment,
    path: PathBuf,
    options: Option<&SessionOptions>,
    out: Out<Box<Session>>,
) -> Result {
    load(environment, Source::File(&path), options, out)
}

pub(crate) fn from_bytes(
    environment: &Environment,
    bytes: Array<u8>,
    len: usize,
    options: Option<&SessionOptions>,
    out: Out<Box<Session>>,
) -> Result {
    // SAFETY: `len` is the array's length.
    let bytes = unsafe { bytes.slice(len, "the model") }?;
    load(environment, Source::Bytes(bytes), options, out)
}

pub(crate) fn from_file_with_container(
    environment: &Environment,
    path: PathBuf,
    options: Option<&SessionOptions>,
    _container: Option<&Placeholder>,
    out: Out<Box<Session>>,
) -> Result {
    from_file(environment, path, options, out)
}

pub(crate) fn from_bytes_with_container(
    environment: &Environment,
    bytes: Array<u8>,
    len: usize,
    options: Option<&SessionOptions>,
    _container: Option<&Placeholder>,
    out: Out<Box<Session>>,
) -> Result {
    from_bytes(environment, bytes, len, options, out)
}

/// The ports that a function of the API is about.
pub(crate) trait Side {
    fn of(session: &Session) -> &Ports;
}

pub(crate) struct Inputs;
pub(crate) struct Outputs;

impl Side for Inputs {
    fn of(session: &Session) -> &Ports {
        &session.inputs
    }
}

impl Side for Outputs {
    fn of(session: &Session) -> &Ports {
        &session.outputs
    }
}

pub(crate) fn port_count<S: Side>(session: &Session, out: Out<usize>) -> Result {
    out.write(S::of(session).all().len());
    Ok(())
}

pub(crate) fn port_name<S: Side>(
    session: &Session,
    position: usize,
    allocator: Allocator,
    out: Out<*mut c_char>,
) -> Result {
    allocator.give_text(S::of(session).get(position)?.port.name(), out)
}

pub(crate) fn port_type<S: Side>(
    session: &Session,
    position: usize,
    out: Out<Box<TypeInfo>>,
) -> Result {
    out.write(Box::new(S::of(session).get(position)?.type_info.clone()));
    Ok(())
}

pub(crate) fn port_memories<S: Side>(
    session: &Session,
    out: OutArray<&'static MemoryInfo>,
    len: usize,
) -> Result {
    let count = S::of(session).all().len();
    if len != count {
        return Err(Error::invalid(format!("the array has {len} places, but needs {count}")));
    }
    // SAFETY: `len` is the array's length.
    unsafe { out.fill(len, "the array", iter::repeat(&memory_info::CPU)) }
}

/// All initializers are constants, so a run can override none.
pub(crate) fn overridable_count(_session: &Session, out: Out<usize>) -> Result {
    out.write(0);
    Ok(())
}

/// Profiling cannot be enabled. These two answer as ONNX Runtime does when it is off.
pub(crate) fn end_profiling(
    _session: &Session,
    allocator: Allocator,
    out: Out<*mut c_char>,
) -> Result {
    allocator.give_text("", out)
}

pub(crate) fn profiling_start(_session: &Session, out: Out<u64>) -> Result {
    out.write(0);
    Ok(())
}
