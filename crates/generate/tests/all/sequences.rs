//! Sequences of each form of decoder, against the results of NumPy.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use bandwise_generate::{Error, Finish, GenerateOptions, Generator, ModelFolder, Sequence};
use bandwise_graph::{Model, Options, RunOptions};
use bandwise_onnx::Load;
use bandwise_tensor::Tensor;

const DECODER_ONLY: [&str; 5] = ["separate", "fused", "genai/half", "static", "uncached"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn expected(key: &str) -> serde_json::Value {
    ModelFolder::new(fixture("")).read_json("expected.json").unwrap().unwrap()[key].clone()
}

fn expected_tokens(key: &str) -> Vec<u32> {
    serde_json::from_value(expected(key)).unwrap()
}

fn load(name: &str) -> Generator {
    Generator::load(fixture(&format!("{name}.onnx"))).unwrap()
}

fn generate(sequence: &mut Sequence, prompt: &[u32], count: usize) -> Vec<u32> {
    let options = GenerateOptions::new().max_new_tokens(count).stop_tokens([]);
    sequence.generate(prompt, options).unwrap().map(Result::unwrap).collect()
}

fn logit_bits(sequence: &mut Sequence) -> Vec<u32> {
    sequence.logits().unwrap().iter().map(|logit| logit.to_bits()).collect()
}

fn long_prompt(len: u32) -> Vec<u32> {
    (0..len).map(|position| position * position % 31).collect()
}

#[test]
fn every_form_of_decoder_gives_the_tokens_of_numpy() {
    for name in DECODER_ONLY {
        let tokens = generate(&mut load(name).start().unwrap(), &expected_tokens("prompt"), 12);
        assert_eq!(tokens, expected_tokens("continuation"), "{name}");
    }
}

#[test]
fn the_logits_are_those_of_the_last_token() {
    let mut sequence = load("separate").start().unwrap();
    sequence.push(&expected_tokens("prompt")).unwrap();
    let wanted: Vec<f32> = serde_json::from_value(expected("logits")).unwrap();
    let logits = sequence.logits().unwrap();
    assert_eq!(logits.len(), wanted.len());
    for (logit, wanted) in logits.iter().zip(wanted) {
        assert!((logit - wanted).abs() < 1e-4, "{logit} is not {wanted}");
    }
}

#[test]
fn a_cancelled_prompt_can_be_run_again() {
    let mut sequence = load("separate").start().unwrap();
    sequence.push(&expected_tokens("prompt")).unwrap();
    let cancelling = RunOptions::new().progress(|_| ControlFlow::Break(()));
    let refusal = sequence.logits_with(&cancelling).unwrap_err();
    assert!(matches!(refusal, Error::Graph(bandwise_graph::Error::Cancelled)));
    assert_eq!(generate(&mut sequence, &[], 12), expected_tokens("continuation"));
}

#[test]
fn a_prompt_multiplies_one_row_by_the_vocabulary() {
    let generator = load("uncached");
    let shapes = ["input_ids", "attention_mask", "position_ids"].map(|name| (name, [1, 50]));
    let summary = generator.model().compile(shapes).unwrap();
    let steps = summary.steps().iter().filter(|step| step.shape().last() == Some(&32));
    assert_eq!(steps.map(|step| step.shape().iter().product()).max(), Some(32usize));
}

#[test]
fn a_merged_decoder_keeps_the_keys_of_its_encoder() {
    let encoder = Model::load(fixture("encoder_model.onnx")).unwrap();
    let source = expected_tokens("prompt");
    let source = Tensor::from_slice(&source, &[1, source.len()]).unwrap();
    let generator = load("merged");
    let mut sequence = generator.start_with_encoder(&encoder, [("input_ids", source)]).unwrap();

    let translation = expected_tokens("translation");
    assert_eq!(generate(&mut sequence, &[0], 12), translation);
    sequence.truncate(4).unwrap();
    assert_eq!(generate(&mut sequence, &translation[3..6], 6), translation[6..]);
}

#[test]
fn chunks_under_a_memory_limit_change_no_bit() {
    let prompt = long_prompt(600);
    let mut whole = load("uncached").start().unwrap();
    whole.push(&prompt).unwrap();

    let limit = Options::new().memory_limit(96 << 10);
    let mut too_large =
        Generator::load_with(fixture("uncached.onnx"), limit.clone()).unwrap().start().unwrap();
    too_large.push(&prompt).unwrap();
    let refusal = too_large.logits().unwrap_err();
    assert!(
        matches!(refusal, Error::Graph(bandwise_graph::Error::MemoryLimit { .. })),
        "{refusal}"
    );

    for options in [Options::new(), limit] {
        let generator = Generator::load_with(fixture("separate.onnx"), options).unwrap();
        let mut chunked = generator.start().unwrap();
        chunked.push(&prompt).unwrap();
        assert_eq!(logit_bits(&mut chunked), logit_bits(&mut whole));
    }
}

#[test]
fn a_clone_or_a_prefix_continues_as_a_new_sequence_would() {
    let prompt = expected_tokens("prompt");
    let continuation = expected_tokens("continuation");
    for name in DECODER_ONLY {
        let mut original = load(name).start().unwrap();
        generate(&mut original, &prompt, 3);
        let mut clone = original.clone();
        generate(&mut original, &[5, 6], 2);
        assert_eq!(generate(&mut clone, &[], 9), continuation[3..], "{name}");

        original.truncate(prompt.len() + 1).unwrap();
        assert_eq!(generate(&mut original, &[], 11), continuation[1..], "{name}");
        original.truncate(0).unwrap();
        assert_eq!(generate(&mut original, &prompt, 12), continuation, "{name}");
    }
}

#[test]
fn generation_says_why_it_ended() {
    let prompt = expected_tokens("prompt");
    let continuation = expected_tokens("continuation");
    let never_stop = GenerateOptions::new().stop_tokens([]);
    let cases = [
        (never_stop.clone().stop_tokens([continuation[0]]), 1, Finish::StopToken),
        (never_stop.clone().max_new_tokens(0), 0, Finish::MaxNewTokens),
        (never_stop.clone().max_new_tokens(5), 5, Finish::MaxNewTokens),
        // The mask of this model has 24 positions, and the last new token needs none.
        (never_stop, 25 - prompt.len(), Finish::ContextFull),
    ];
    for (options, count, finish) in cases {
        let mut sequence = load("static").start().unwrap();
        let mut tokens = sequence.generate(&prompt, options).unwrap();
        assert_eq!(tokens.by_ref().map(Result::unwrap).count(), count);
        assert_eq!(tokens.finish(), Some(finish));
        assert_eq!(sequence.tokens().len(), prompt.len() + count);
    }
}

#[test]
fn bad_prompts_are_refused_and_change_nothing() {
    let mut sequence = load("separate").start().unwrap();
    let message = |error: Error| error.to_string();
    assert!(message(sequence.logits().unwrap_err()).contains("the prompt is empty"));
    assert_eq!(
        message(sequence.push(&[3, 32]).unwrap_err()),
        "token 32 is past the model's vocabulary of 32 tokens"
    );
    assert_eq!(
        message(sequence.push(&long_prompt(701)).unwrap_err()),
        "the prompt has 701 tokens, but the model's context holds only 700"
    );
    assert!(sequence.tokens().is_empty());
}

#[test]
fn missing_and_unknown_inputs_are_named() {
    let missing = load("merged").start().unwrap_err().to_string();
    assert!(missing.contains("needs the input encoder_hidden_states"), "{missing}");
    let unknown = load("separate").start_with([("pixels", Tensor::scalar(0f32))]).unwrap_err();
    assert!(unknown.to_string().contains("\"pixels\" is not an input"), "{unknown}");
}

#[test]
fn a_batch_of_encoder_states_is_refused() {
    let states = Tensor::<f32>::zeros(&[2, 3, 8]).unwrap();
    let refusal = load("merged").start_with([("encoder_hidden_states", states)]).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "\"encoder_hidden_states\" is [2, 3, 8], but a sequence takes a batch of 1"
    );
}
