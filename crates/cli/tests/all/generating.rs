//! `bandwise generate`, on the tiny decoders of `bandwise-generate`.

use std::fs;
use std::path::Path;

use bandwise::Tensor;
use serde_json::{Value, json};

use crate::{Folder, assert_shows};

const FILES: [&str; 7] = [
    "separate.onnx",
    "merged.onnx",
    "encoder_model.onnx",
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "expected.json",
];

impl Folder {
    fn with_decoders() -> Self {
        let folder = Self::new();
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../generate/tests/fixtures");
        for name in FILES {
            fs::copy(fixtures.join(name), folder.path(name)).unwrap();
        }
        folder.write_tokens("prompt.npz", &[("input_ids", &folder.expected_tokens("prompt"))]);
        folder
    }

    fn expected(&self, key: &str) -> Value {
        let file = fs::read(self.path("expected.json")).unwrap();
        serde_json::from_slice::<Value>(&file).unwrap()[key].take()
    }

    fn expected_tokens(&self, key: &str) -> Vec<i64> {
        serde_json::from_value(self.expected(key)).unwrap()
    }

    fn write_tokens(&self, file: &str, rows: &[(&str, &[i64])]) {
        let tensors: Vec<_> = rows
            .iter()
            .map(|&(name, row)| (name, Tensor::from_slice(row, &[1, row.len()]).unwrap()))
            .collect();
        let tensors = tensors.iter().map(|(name, tensor)| (*name, tensor));
        bandwise::io::write(self.path(file), tensors).unwrap();
    }

    /// Generates 12 tokens. `texts` are further arguments, which may hold spaces.
    #[track_caller]
    fn generate(&self, arguments: &str, texts: &[&str]) -> String {
        let mut command = self.command(&format!("generate -n 12 --ignore-eos {arguments}"));
        let output = command.args(texts).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn generate_json(&self, arguments: &str, texts: &[&str]) -> Value {
        serde_json::from_str(&self.generate(&format!("--json {arguments}"), texts)).unwrap()
    }
}

#[test]
fn generate_reports_tokens_and_their_times() {
    let folder = Folder::with_decoders();
    let report = folder.generate_json("separate.onnx --input prompt.npz", &[]);
    assert_eq!(report["tokens"], folder.expected("continuation"));
    assert_eq!(report["finish"], "max_new_tokens");
    assert_eq!(report["steps_ms"].as_array().unwrap().len(), 11);
    assert!(report["prompt_ms"].is_f64());

    let printed = folder.generate("separate.onnx --input prompt.npz", &[]);
    let numbers: Vec<i64> = printed.split_whitespace().map(|word| word.parse().unwrap()).collect();
    assert_eq!(numbers, folder.expected_tokens("continuation"));
}

#[test]
fn generate_takes_text_chats_and_an_encoder() {
    let folder = Folder::with_decoders();
    let printed = folder.generate("separate.onnx --prompt", &["the cat sat"]);
    assert_eq!(printed.strip_suffix('\n').unwrap(), folder.expected("continuation_text"));

    let texts = ["--system", "be brief", "--prompt", " the café "];
    assert_eq!(
        folder.generate_json("separate.onnx --chat", &texts)["tokens"],
        folder.expected("answer")
    );

    let translation = folder.generate_json("merged.onnx --prompt", &["the cat sat"]);
    assert_eq!(translation["tokens"], folder.expected("translation"));
}

#[test]
fn generate_drops_the_padding_that_a_mask_marks() {
    let folder = Folder::with_decoders();
    let tokens = [vec![1, 1], folder.expected_tokens("prompt")].concat();
    let mut mask = vec![1; tokens.len()];
    mask[..2].fill(0);
    folder.write_tokens("padded.npz", &[("input_ids", &tokens), ("attention_mask", &mask)]);
    let report = folder.generate_json("separate.onnx --input padded.npz", &[]);
    assert_eq!(report["tokens"], folder.expected("continuation"));
}

#[test]
fn generate_stops_at_the_configured_token_unless_told_not_to() {
    let folder = Folder::with_decoders();
    let first = folder.expected_tokens("continuation")[0];
    fs::write(
        folder.path("generation_config.json"),
        json!({ "eos_token_id": [first] }).to_string(),
    )
    .unwrap();
    assert_eq!(folder.succeed("generate separate.onnx -i prompt.npz"), format!("{first}\n"));
    let report = folder.generate_json("separate.onnx -i prompt.npz", &[]);
    assert_eq!(report["tokens"], folder.expected("continuation"));
}

#[test]
fn generate_draws_by_its_seed_on_any_threads() {
    let folder = Folder::with_decoders();
    let draw = |options: &str| {
        folder.generate(&format!("separate.onnx -i prompt.npz --temperature 20 {options}"), &[])
    };
    assert_eq!(draw("--seed 1 --threads 1"), draw("--seed 1 --threads 3 --isa portable"));
    assert_ne!(draw("--seed 1"), draw("--seed 2"));
    assert_eq!(draw("--top-k 1"), folder.generate("separate.onnx -i prompt.npz", &[]));
}

#[test]
fn generate_names_what_is_wrong() {
    let folder = Folder::with_decoders();
    folder.write_tokens("long.npz", &[("input_ids", &[3; 701])]);
    folder.write_tokens("unknown.npz", &[("input_ids", &[3, 99])]);
    folder.write_tokens("negative.npz", &[("input_ids", &[-1])]);
    fs::remove_file(folder.path("encoder_model.onnx")).unwrap();
    let cases = [
        ("separate.onnx -i long.npz", "701 tokens, but the model's context holds only 700"),
        ("separate.onnx -i unknown.npz", "token 99 is past the model's vocabulary of 32"),
        ("separate.onnx -i negative.npz", "token -1 is outside the model's vocabulary"),
        ("separate.onnx -i input_ids=a.npy", "holds f32, but tokens are integers"),
        ("separate.onnx -i prompt.npz --top-p 2", "top-p is 2"),
        ("separate.onnx -i prompt.npz -p the", "both give"),
        ("merged.onnx -i prompt.npz", "needs \"encoder_hidden_states\""),
        ("absent/separate.onnx -p the", "separate.onnx: "),
        (". -p the", "it is a folder"),
        ("gray.onnx -i prompt.npz", "it has no input \"input_ids\""),
    ];
    for (arguments, cause) in cases {
        let output = folder.call(&format!("generate {arguments}"));
        assert_eq!(output.status.code(), Some(1), "{arguments}");
        assert_shows(&String::from_utf8_lossy(&output.stderr), &[cause]);
    }
}
