//! What a program on the `ort` crate does.

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fs, thread};

use ort::ErrorCode;
use ort::environment::{Environment, GlobalThreadPoolOptions};
use ort::memory::MemoryInfo;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};
use ort::session::{OutputSelector, RunOptions, Session};
use ort::value::{DynValue, Sequence, Tensor, TensorRef, TensorValueType, ValueType};

use crate::fixture;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// `ort` allows one environment in a process.
static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    ort::set_api(bandwise_ort::api());
    let threads = GlobalThreadPoolOptions::default().with_intra_threads(2).unwrap();
    ort::init().with_global_thread_pool(threads).build().unwrap()
});

fn builder() -> SessionBuilder {
    Session::builder(&ENVIRONMENT).unwrap()
}

fn load(name: &str) -> Session {
    builder().commit_from_file(fixture(name)).unwrap()
}

/// A tensor of shape `[n, 2]`.
fn pairs(numbers: &[f32]) -> Tensor<f32> {
    Tensor::from_array(([numbers.len() / 2, 2], numbers.to_vec())).unwrap()
}

fn numbers(value: &DynValue) -> Vec<f32> {
    value.try_extract_tensor::<f32>().unwrap().1.to_vec()
}

#[test]
fn ports_and_metadata_are_described() -> Result {
    let session = load("affine");
    let names: Vec<_> = session.outputs().iter().map(|output| output.name()).collect();
    assert_eq!(names, ["y", "z"]);
    assert_eq!(session.inputs()[0].dtype().to_string(), "Tensor<f32>(n, 2)");

    let metadata = session.metadata()?;
    assert_eq!(metadata.producer().as_deref(), Some("tests"));
    assert_eq!(metadata.name().as_deref(), Some("affine"));
    assert_eq!(metadata.domain().as_deref(), Some("org.example"));
    assert_eq!(metadata.description().as_deref(), Some("A small model"));
    assert_eq!(metadata.version(), Some(7));
    assert_eq!(metadata.custom_keys()?, ["classes", "stride"]);
    assert_eq!(metadata.custom("stride").as_deref(), Some("32"));
    assert_eq!(metadata.custom("other"), None);
    Ok(())
}

#[test]
fn a_result_outlives_its_session() -> Result {
    let mut session = builder().commit_from_memory(&fs::read(fixture("affine"))?)?;
    let x = TensorRef::from_array_view(([2, 2], &[1.0f32, 2.0, 3.0, 4.0][..]))?;
    let y = session.run(ort::inputs![x])?.remove("y").unwrap();
    drop(session);
    assert_eq!(numbers(&y), [2.0, 4.0, 4.0, 6.0]);
    Ok(())
}

#[test]
fn options_take_effect_or_are_accepted() -> Result {
    let folder = tempfile::tempdir()?;
    let saved = folder.path().join("saved.onnx");
    let mut builder = builder()
        .with_independent_thread_pool()?
        .with_intra_threads(3)?
        .with_optimization_level(GraphOptimizationLevel::Level1)?
        .with_config_entry("session.intra_op.allow_spinning", "0")?
        .with_execution_providers([ort::ep::CPU::default().build().error_on_failure()])?
        .with_dimension_override("n", 1)?
        .with_optimized_model_path(&saved)?;
    let bias = Tensor::from_array(([2], vec![10.0f32, 20.0]))?;
    builder = builder.with_initializer("bias", Arc::new(bias.into_dyn()))?;

    let first = builder.commit_from_file(fixture("affine"))?;
    assert_eq!(first.outputs()[0].dtype().to_string(), "Tensor<f32>(1, 2)");
    for mut session in [first, self::builder().commit_from_file(&saved)?] {
        assert_eq!(numbers(&session.run(ort::inputs![pairs(&[1.0, 2.0])])?["y"]), [11.0, 22.0]);
    }
    Ok(())
}

#[test]
fn what_cannot_be_honoured_is_refused() -> Result {
    let error = builder().with_operator_library("operators.so").err().unwrap();
    assert_eq!(error.code(), ErrorCode::NotImplemented);
    assert!(error.to_string().contains("RegisterCustomOpsLibrary_V2"), "{error}");

    let mut no_cpu = builder().with_config_entry("session.disable_cpu_ep_fallback", "1")?;
    assert!(no_cpu.commit_from_file(fixture("affine")).is_err());

    let mut cancelled = builder();
    cancelled.canceler().cancel()?;
    let error = cancelled.commit_from_file(fixture("affine")).unwrap_err();
    assert!(error.to_string().contains("cancelled"), "{error}");

    let error = builder().commit_from_memory(b"no model").unwrap_err();
    assert_eq!(error.code(), ErrorCode::InvalidProtobuf);
    let error = builder().commit_from_memory(b"\xff\xff\xff\x7fORTM").unwrap_err();
    assert!(error.to_string().contains(".ort format"), "{error}");
    Ok(())
}

#[test]
fn outputs_are_selected_and_preallocated() -> Result {
    let mut session = load("affine");
    let selection = OutputSelector::no_default().with("z").preallocate("z", pairs(&[0.0; 2]));
    let options = RunOptions::new()?.with_outputs(selection);
    let outputs = session.run_with_options(ort::inputs![pairs(&[1.0, 2.0])], &options)?;
    assert_eq!(outputs.len(), 1);
    assert_eq!(numbers(&outputs["z"]), [-1.0, -2.0]);
    Ok(())
}

#[test]
fn a_binding_follows_its_inputs() -> Result {
    let mut session = load("affine");
    let mut binding = session.create_binding()?;
    binding.bind_output_to_device("z", &MemoryInfo::default())?;
    for x in [&[1.0, 2.0][..], &[3.0, 4.0, 5.0, 6.0]] {
        binding.bind_input("x", &pairs(x))?;
        let negated: Vec<f32> = x.iter().map(|number| -number).collect();
        assert_eq!(numbers(&session.run_binding(&binding)?["z"]), negated);
    }

    binding.bind_output("y", Tensor::<f32>::new(session.allocator(), [2usize, 2])?)?;
    assert_eq!(numbers(&session.run_binding(&binding)?["y"]), [4.0, 6.0, 6.0, 8.0]);
    assert!(load("affine").run_binding(&binding).is_err());
    binding.clear_inputs();
    assert!(session.run_binding(&binding).is_err());
    Ok(())
}

/// `ort` copies a tensor by running a model in the `.ort` format.
#[test]
fn tensors_are_cloned_and_copied() -> Result {
    LazyLock::force(&ENVIRONMENT);
    let mut original = Tensor::from_array(([3], vec![1i64, 2, 3]))?;
    let clone = original.clone();
    original.extract_tensor_mut().1[0] = 9;
    assert_eq!(clone.extract_tensor().1, [1, 2, 3]);

    let mut target = pairs(&[0.0; 2]);
    pairs(&[5.0, 6.0]).copy_into(&mut target)?;
    assert_eq!(target.extract_tensor().1, [5.0, 6.0]);
    Ok(())
}

#[test]
fn sequences_and_optional_values_pass_through() -> Result {
    let mut session = load("containers");
    assert!(matches!(session.inputs()[0].dtype(), ValueType::Sequence(_)));
    assert!(matches!(session.inputs()[1].dtype(), ValueType::Optional(_)));

    let vector = |numbers: &[f32]| Tensor::from_array(([numbers.len()], numbers.to_vec())).unwrap();
    let list = Sequence::new([vector(&[1.0]), vector(&[2.0, 3.0])])?;
    let outputs = session.run(ort::inputs!["list" => &list, "maybe" => vector(&[4.0])])?;
    let tensors = outputs["list2"].try_extract_sequence::<TensorValueType<f32>>()?;
    let elements: Vec<_> = tensors.iter().map(|tensor| tensor.extract_tensor().1).collect();
    assert_eq!(elements, [&[1.0][..], &[2.0, 3.0]]);
    assert_eq!(numbers(&outputs["maybe2"]), [4.0]);
    drop(outputs);

    assert!(!session.run(ort::inputs!["list" => &list])?["maybe2"].is_tensor());
    Ok(())
}

#[test]
fn another_thread_terminates_a_run() -> Result {
    let mut session = load("counter");
    let count = |count: i64| Tensor::from_array(((), vec![count])).unwrap();
    let options = Arc::new(RunOptions::new()?);
    let stopper = thread::spawn({
        let options = Arc::clone(&options);
        move || {
            thread::sleep(Duration::from_millis(20));
            options.terminate().unwrap();
        }
    });
    let error = session.run_with_options(ort::inputs![count(1 << 62)], &options).unwrap_err();
    assert!(error.to_string().contains("cancelled"), "{error}");
    stopper.join().unwrap();

    options.unterminate()?;
    assert_eq!(numbers(&session.run_with_options(ort::inputs![count(3)], &options)?[0]), [3.0]);
    Ok(())
}

fn wait_for<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
        thread::yield_now();
    }
}

#[test]
fn an_asynchronous_run_gives_its_outputs_or_its_error() -> Result {
    let mut session = load("affine");
    let options = RunOptions::new()?;
    let outputs = wait_for(session.run_async(ort::inputs![pairs(&[1.0, 2.0])], &options)?)?;
    assert_eq!(numbers(&outputs["y"]), [2.0, 4.0]);
    drop(outputs);

    let wrong = Tensor::from_array(([3], vec![0.0f32; 3]))?;
    let error = wait_for(session.run_async(ort::inputs![wrong], &options)?).unwrap_err();
    assert_eq!(error.code(), ErrorCode::InvalidArgument);
    Ok(())
}
