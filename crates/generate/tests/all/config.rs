//! Reading the files beside a model.

use std::fs;

use bandwise_generate::{Config, Error, ModelFolder};

fn read(files: &[(&str, &[u8])]) -> Result<Config, Error> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    Config::read(&ModelFolder::new(folder.path()))
}

#[test]
fn a_setting_comes_from_the_first_file_that_has_it() {
    assert_eq!(read(&[]).unwrap(), Config::default());
    let config = read(&[
        ("genai_config.json", br#"{"model": {"context_length": 64, "eos_token_id": null}}"#),
        ("generation_config.json", br#"{"eos_token_id": [7, 8]}"#),
        ("config.json", br#"{"eos_token_id": 2, "n_positions": 9, "n_embd": 48, "n_head": 4}"#),
    ])
    .unwrap();
    assert_eq!(config.context_len, Some(64));
    assert_eq!(config.stop_tokens, [7, 8]);
    assert_eq!(config.key_value_heads, Some(4));
    assert_eq!(config.head_size, Some(12));
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    let text = "\u{feff}{\r\n\t\"vocab_size\": 50.0,\r\n\t\"note\": \"é\"\r\n}\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        assert_eq!(read(&[("config.json", bytes)]).unwrap().vocabulary_size, Some(50));
    }
}

#[test]
fn infinities_and_sizes_for_each_layer_do_not_stop_the_reading() {
    let text = br#"{"time_step_limit": [NaN, Infinity], "n_head": 6, "num_kv_heads": [2, 3],
        "vocab_size": 9}"#;
    let config = read(&[("config.json", text)]).unwrap();
    assert_eq!(config.vocabulary_size, Some(9));
    assert_eq!(config.key_value_heads, None);
}

#[test]
fn a_folder_named_onnx_also_has_the_files_above_it() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config.json"), r#"{"vocab_size": 5}"#).unwrap();
    for (name, vocabulary_size) in [("onnx", Some(5)), ("other", None)] {
        fs::create_dir(folder.path().join(name)).unwrap();
        let beside = ModelFolder::beside(folder.path().join(name).join("model.onnx"));
        assert_eq!(Config::read(&beside).unwrap().vocabulary_size, vocabulary_size);
    }
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let cases: [(&[u8], &str); 5] = [
        (b"{\"vocab_size\": ", "line 1"),
        (b"[1]", "not hold a JSON object"),
        (b"{\"note\": \"\xe9\"}", "not valid UTF-8"),
        (br#"{"vocab_size": "many"}"#, r#""vocab_size" is "many""#),
        (br#"{"eos_token_id": [1.5]}"#, r#""eos_token_id" is [1.5]"#),
    ];
    for (bytes, cause) in cases {
        let message = read(&[("config.json", bytes)]).unwrap_err().to_string();
        assert!(message.contains("config.json: ") && message.contains(cause), "{message}");
    }
}
