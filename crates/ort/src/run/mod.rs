//! `Run` and `RunAsync`.
#![allow(unsafe_code)]

mod request;

use std::ffi::{c_char, c_void};
use std::thread;

pub(crate) use self::request::{Input, Output, Request};
use crate::boundary::{Argument, Array, OutArray, catch_panic, status_of};
use crate::run_options::RunOptions;
use crate::session::Session;
use crate::status::{Error, Result, Status};
use crate::value::Value;

/// # Safety
/// `count` must be the length of both arrays.
unsafe fn read_inputs(
    session: &Session,
    names: &Array<*const c_char>,
    values: &Array<*const Value>,
    count: usize,
) -> Result<Vec<Input>> {
    // SAFETY: the caller's promise is passed on.
    let names: Vec<&str> = unsafe { names.convert(count, "the input names") }?;
    // SAFETY: as above.
    let values: Vec<&Value> = unsafe { values.convert(count, "the inputs") }?;

    let mut inputs = Vec::with_capacity(count);
    for (name, value) in names.into_iter().zip(values) {
        inputs.push(Input { port: session.inputs.position(name)?, value: value.clone() });
    }
    Ok(inputs)
}

/// The caller's array of outputs. Each place holds a tensor to write into, or null to get a new value.
struct OutputPlaces {
    array: OutArray<*const Value>,
    /// The length that the caller gave.
    count: usize,
}

impl OutputPlaces {
    /// # Safety
    /// `names` must be as long as the array of places.
    unsafe fn read(&self, session: &Session, names: &Array<*const c_char>) -> Result<Vec<Output>> {
        // SAFETY: the caller's promise is passed on.
        let names: Vec<&str> = unsafe { names.convert(self.count, "the output names") }?;
        // SAFETY: `count` is the array's length.
        let values: Vec<Option<&Value>> =
            unsafe { self.array.as_array().convert(self.count, "the outputs") }?;

        let mut outputs = Vec::with_capacity(self.count);
        for (name, value) in names.into_iter().zip(values) {
            let destination = value.map(Value::tensor).transpose();
            let destination =
                destination.map_err(|error| error.within(format!("output {name:?}")))?;
            let port = session.outputs.position(name)?;
            outputs.push(Output { port, destination: destination.cloned() });
        }
        Ok(outputs)
    }

    /// Puts the results in the places that are null. [`read`](Self::read) must have succeeded.
    fn fill(&self, results: Vec<Value>) {
        for (position, result) in results.into_iter().take(self.count).enumerate() {
            // SAFETY: `read` has checked the array, and the caller keeps it until the run is over.
            let place = unsafe { &mut *self.array.as_ptr().add(position) };
            if place.is_null() {
                *place = Box::into_raw(Box::new(result));
            }
        }
    }
}

#[expect(clippy::too_many_arguments, reason = "the API fixes them")]
pub(crate) fn run(
    session: &Session,
    options: Option<&RunOptions>,
    input_names: Array<*const c_char>,
    inputs: Array<*const Value>,
    input_count: usize,
    output_names: Array<*const c_char>,
    output_count: usize,
    outputs: OutArray<*const Value>,
) -> Result {
    let places = OutputPlaces { array: outputs, count: output_count };
    // SAFETY: `input_count` is the length of both arrays.
    let inputs = unsafe { read_inputs(session, &input_names, &inputs, input_count) }?;
    // SAFETY: there is a name for each place.
    let outputs = unsafe { places.read(session, &output_names) }?;
    places.fill(Request::new(session, options, inputs, outputs).run()?);
    Ok(())
}

type RawCallback = unsafe extern "C" fn(*mut c_void, *mut *const Value, usize, Status);

/// `RunAsyncCallbackFn`
pub(crate) struct Callback(RawCallback);

impl Argument for Callback {
    type Raw = Option<RawCallback>;

    unsafe fn from_raw(raw: Self::Raw) -> Result<Self> {
        raw.map(Self).ok_or_else(|| Error::invalid("the callback is null"))
    }
}

/// How the caller hears that an asynchronous run is over.
struct Completion {
    places: OutputPlaces,
    callback: Callback,
    user_data: *mut c_void,
}

// SAFETY: the API says that the callback is called on another thread, with these pointers.
unsafe impl Send for Completion {}

impl Completion {
    fn finish(self, outcome: Result<Vec<Value>>) {
        let count = outcome.as_ref().map_or(0, Vec::len);
        let status = status_of("RunAsync", outcome.map(|results| self.places.fill(results)));
        // SAFETY: the callback gets the caller's own pointers, and a status that it must release.
        unsafe { self.callback.0(self.user_data, self.places.array.as_ptr(), count, status) };
    }
}

/// Starts a thread for the run. The callback is called once if this succeeds, and else not at all.
#[expect(clippy::too_many_arguments, reason = "the API fixes them")]
pub(crate) fn run_async(
    session: &Session,
    options: Option<&RunOptions>,
    input_names: Array<*const c_char>,
    inputs: Array<*const Value>,
    input_count: usize,
    output_names: Array<*const c_char>,
    output_count: usize,
    outputs: OutArray<*const Value>,
    callback: Callback,
    user_data: *mut c_void,
) -> Result {
    let places = OutputPlaces { array: outputs, count: output_count };
    // SAFETY: `input_count` is the length of both arrays.
    let inputs = unsafe { read_inputs(session, &input_names, &inputs, input_count) }?;
    // SAFETY: there is a name for each place.
    let outputs = unsafe { places.read(session, &output_names) }?;
    let request = Request::new(session, options, inputs, outputs);

    let completion = Completion { places, callback, user_data };
    thread::Builder::new().name("bandwise-run".to_owned()).spawn(move || {
        // The request is dropped before the callback, which may free its values' allocators.
        let outcome = catch_panic(move || request.run());
        completion.finish(outcome);
    })?;
    Ok(())
}
