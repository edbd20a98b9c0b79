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

fn check(family: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/families").join(family);
    let arrays = bandwise_io::read(path.with_extension("npz")).unwrap();
    let (inputs, expected): (Vec<_>, Vec<_>) = arrays.iter().partition(|it| it.0.ends_with("_in"));
    let run = |options: Options, threads: usize| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let model = Model::load_with(path.with_extension("onnx"), options).unwrap();
        pool.install(|| model.run(inputs.iter().map(|(name, tensor)| (name, tensor)))).unwrap()
    };
    let outputs = run(Options::new(), 1);
    assert_eq!(outputs.iter().len(), expected.len());
    for (name, want) in expected {
        let got = outputs.get(name).unwrap();
        assert_eq!(
            (got.shape(), got.element_type()),
            (want.shape(), want.element_type()),
            "{name}"
        );
        let slack = if want.element_type().is_float() { 1e-4 } else { 0.0 };
        for (got, want) in numbers(got).into_iter().zip(numbers(want)) {
            assert!((got - want).abs() <= slack * (1.0 + want.abs()), "{name}: {got}, not {want}");
        }
    }
    let plans = [Options::new().layerwise(true), Options::new().band_rows(1), Options::new()];
    let others = plans.into_iter().chain(Isa::available().map(|isa| Options::new().isa(isa)));
    for (options, threads) in others.zip([2, 3].into_iter().cycle()) {
        for (name, other) in run(options.clone(), threads).iter() {
            let bits = |tensor| numbers(tensor).into_iter().map(f64::to_bits).collect::<Vec<_>>();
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
