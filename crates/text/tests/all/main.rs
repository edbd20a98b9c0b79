//! Tests of tokenizers and chat templates, against the results of `transformers`. The files are
//! those beside the tiny decoders of `bandwise-generate`.

use std::fs;
use std::path::Path;

use bandwise_generate::ModelFolder;
use bandwise_text::{ChatTemplate, Message, Tokenizer};
use serde_json::{Value, json};

fn fixtures() -> ModelFolder {
    ModelFolder::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../generate/tests/fixtures"))
}

fn expected(key: &str) -> Value {
    fixtures().read_json("expected.json").unwrap().unwrap()[key].clone()
}

fn conversation() -> [Message; 2] {
    [Message::system("be brief"), Message::user(" the café ")]
}

fn render(template: &str) -> Result<String, bandwise_text::Error> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    ChatTemplate::read(&ModelFolder::new(folder.path()))?.render(&conversation())
}

#[test]
fn a_text_gets_its_special_tokens_and_is_not_truncated() {
    let tokenizer = Tokenizer::read(&fixtures()).unwrap();
    let tokens = tokenizer.encode("the cat sat").unwrap();
    assert_eq!(json!(tokens), expected("prompt"));
    assert_eq!(tokenizer.decode(&tokens).unwrap(), "the cat sat");
}

#[test]
fn a_chat_reads_alike_with_a_byte_order_mark_and_crlf() {
    let copy = tempfile::tempdir().unwrap();
    let mut config = fixtures().read_json("tokenizer_config.json").unwrap().unwrap();
    let template = config["chat_template"].take().as_str().unwrap().to_owned();
    let tokenizer = fixtures().read_json("tokenizer.json").unwrap().unwrap();
    let files = [
        ("chat_template.jinja", template),
        ("tokenizer_config.json", format!("{config:#}")),
        ("tokenizer.json", format!("{tokenizer:#}")),
    ];
    for (name, text) in files {
        fs::write(copy.path().join(name), format!("\u{feff}{}", text.replace('\n', "\r\n")))
            .unwrap();
    }

    for folder in [fixtures(), ModelFolder::new(copy.path())] {
        let chat = ChatTemplate::read(&folder).unwrap().render(&conversation()).unwrap();
        assert_eq!(chat, expected("chat"));
        let tokens = Tokenizer::read(&folder).unwrap().encode_verbatim(&chat).unwrap();
        assert_eq!(json!(tokens), expected("chat_tokens"));
    }
}

#[test]
fn a_stream_gives_whole_characters_only() {
    let tokenizer = Tokenizer::read(&fixtures()).unwrap();
    let mut stream = tokenizer.stream(&tokenizer.encode("the").unwrap());
    // `Ã` and `©` are the two bytes of `é`, and `Ġ` is a space.
    let pieces = ["f", "Ã", "©", "</s>", "Ġthe", "ĠÃ"]
        .map(|spelling| stream.push(tokenizer.token(spelling).unwrap()).unwrap());
    assert_eq!(pieces, ["f", "", "é", "", " the", ""]);
    assert_eq!(stream.finish().unwrap(), " ");
}

#[test]
fn a_template_may_ask_for_the_date() {
    let year: u32 = render("{{ strftime_now('%Y') }}").unwrap().parse().unwrap();
    assert!(year >= 1970);
}

#[test]
fn tojson_spells_as_python_does() {
    let cases = [
        ("tojson", r#"{"b": "<é>\n", "a": [1, null]}"#),
        ("tojson(ensure_ascii=False, separators=[',', ':'])", r#"{"b":"<é>\n","a":[1,null]}"#),
        ("tojson(indent=1)", "{\n \"b\": \"<é>\\n\",\n \"a\": [\n  1,\n  null\n ]\n}"),
    ];
    for (filter, expected) in cases {
        let value = r"{'b': '<é>\n', 'a': [1, none]}";
        assert_eq!(render(&format!("{{{{ {value} | {filter} }}}}")).unwrap(), expected);
    }
}

#[test]
fn iterables_and_sequences_are_those_of_python() {
    let cases = [
        ("tools is iterable", "no"),
        ("tools is iterable and tools | length > 0", "no"),
        ("messages is iterable", "yes"),
        ("tools is sequence", "no"),
        ("3 is sequence", "no"),
        ("messages is sequence", "yes"),
        ("messages[0] is sequence", "yes"),
        ("messages[0].content is sequence", "yes"),
    ];
    for (condition, expected) in cases {
        let template = format!("{{{{ 'yes' if {condition} else 'no' }}}}");
        assert_eq!(render(&template).unwrap(), expected, "{condition}");
    }
}

#[test]
fn generation_tags_leave_their_text() {
    let template = "a {%- generation -%} generation{%endgeneration%} b";
    assert_eq!(render(template).unwrap(), "ageneration b");
}

#[test]
fn failures_name_their_cause() {
    let empty = tempfile::tempdir().unwrap();
    let empty = ModelFolder::new(empty.path());
    let template = ChatTemplate::read(&fixtures()).unwrap();
    let cases = [
        (Tokenizer::read(&empty).unwrap_err(), "tokenizer.json: there is no such file"),
        (ChatTemplate::read(&empty).unwrap_err(), "the model has no chat template"),
        (template.render(&[Message::assistant("a")]).unwrap_err(), "the user must speak first"),
        (render("{% if %}").unwrap_err(), "syntax error"),
        (render("{{ strftime_now('%') }}").unwrap_err(), "not a format of dates"),
    ];
    for (error, cause) in cases {
        assert!(error.to_string().contains(cause), "{error}");
    }
}
