//! The models of `fixtures/families/generate.py`, against the outputs that it saved.

use std::path::Path;

use bandwise_graph::{Model, Options};
use bandwise_onnx::Load;
use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

fn numbers(tensor: &AnyTensor) -> Vec<f64> {
    tensor.cast(ElementType::F64).unwrap().into_typed::<f64>().unwrap().to_vec()
}

fn bits(tensor: &AnyTensor) -> Vec<u64> {
    numbers(tensor).into_iter().map(f64::to_bits).collect()
}

/// Floats must be close to the expected ones, and all other elements equal.
fn assert_matches(name: &str, actual: &AnyTensor, expected: &AnyTensor) {
    assert_eq!(actual.shape(), expected.shape(), "{name}");
    assert_eq!(actual.element_type(), expected.element_type(), "{name}");
    let tolerance = if expected.element_type().is_float() { 1e-4 } else { 0.0 };
    for (actual, expected) in numbers(actual).into_iter().zip(numbers(expected)) {
        let is_close = (actual - expected).abs() <= tolerance * (1.0 + expected.abs());
        assert!(is_close, "{name}: {actual}, not {expected}");
    }
}

/// The plans and instruction sets that must all give the same bits.
fn equivalent_options() -> Vec<Options> {
    let mut all = vec![Options::new().layerwise(true), Options::new().band_rows(1), Options::new()];
    for isa in Isa::available() {
        all.push(Options::new().isa(isa));
    }
    all
}

/// Checks a family's model against its saved outputs, and that every way to run it gives the same
/// bits.
fn check(family: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/families").join(family);
    let arrays = bandwise_io::read(path.with_extension("npz")).unwrap();
    let (inputs, expected_outputs): (Vec<_>, Vec<_>) =
        arrays.iter().partition(|(name, _)| name.ends_with("_in"));
    let run = |options: Options, threads: usize| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let model = Model::load_with(path.with_extension("onnx"), options).unwrap();
        pool.install(|| model.run(inputs.iter().map(|(name, tensor)| (name, tensor)))).unwrap()
    };

    let outputs = run(Options::new(), 1);
    assert_eq!(outputs.iter().len(), expected_outputs.len());
    for (name, expected) in expected_outputs {
        assert_matches(name, outputs.get(name).unwrap(), expected);
    }

    let thread_counts = [2, 3].into_iter().cycle();
    for (options, threads) in equivalent_options().into_iter().zip(thread_counts) {
        for (name, other) in run(options.clone(), threads).iter() {
            assert_eq!(bits(other), bits(outputs.get(name).unwrap()), "{name} with {options:?}");
        }
    }
}

#[test]
fn volumes() {
    check("volumes");
}

#[test]
fn recurrent() {
    check("recurrent");
}

#[test]
fn sampling() {
    check("sampling");
}

#[test]
fn selection() {
    check("selection");
}

#[test]
fn attention() {
    check("attention");
}

#[test]
fn decoders() {
    check("decoders");
}

#[test]
fn audio() {
    check("audio");
}

#[test]
fn control() {
    check("control");
}

#[test]
fn fusions() {
    check("fusions");
}

#[test]
fn quantized() {
    check("quantized");
}

#[test]
fn qlinear() {
    check("qlinear");
}

#[test]
fn masks() {
    check("masks");
}

#[test]
fn extensions() {
    check("extensions");
}

#[test]
fn scales() {
    check("scales");
}
