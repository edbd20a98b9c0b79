//! What `bandwise generate` prints: text or numbers as they come, or JSON at the end.

use std::io::{self, Write};

use bandwise::generate::Finish;
use bandwise_text::TextStream;
use serde_json::json;

use crate::Result;
use crate::measure::{mebibytes, peak_resident_bytes};

/// Where the new tokens go.
enum Destination {
    /// Standard output, as they come.
    Stream,
    /// Nowhere, since the reader of standard output, such as `head`, has seen enough.
    Closed,
    /// A report at the end, for which their text is gathered.
    Json { text: String },
}

/// The record of a generation.
pub(super) struct Output {
    destination: Destination,
    /// Gives the text of the tokens. Without it they are shown as numbers.
    text_stream: Option<TextStream>,
    tokens: Vec<u32>,
    /// The time that each token took. That of the first includes the prompt's.
    times_ms: Vec<f64>,
}

impl Output {
    pub(super) fn streamed(text_stream: Option<TextStream>) -> Self {
        Self::new(Destination::Stream, text_stream)
    }

    pub(super) fn json(text_stream: Option<TextStream>) -> Self {
        Self::new(Destination::Json { text: String::new() }, text_stream)
    }

    fn new(destination: Destination, text_stream: Option<TextStream>) -> Self {
        Self { destination, text_stream, tokens: Vec::new(), times_ms: Vec::new() }
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.destination, Destination::Closed)
    }

    /// Takes the next token, with the reason why it is the last, if it is.
    pub(super) fn record(&mut self, token: u32, ms: f64, finish: Option<Finish>) -> Result<()> {
        let piece = match &mut self.text_stream {
            // A stop token is no part of the text.
            Some(_) if finish == Some(Finish::StopToken) => String::new(),
            Some(stream) => stream.push(token)?,
            None if self.tokens.is_empty() => token.to_string(),
            None => format!(" {token}"),
        };
        self.tokens.push(token);
        self.times_ms.push(ms);

        match &mut self.destination {
            Destination::Stream => match print_now(&piece) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    self.destination = Destination::Closed;
                }
                result => result?,
            },
            Destination::Json { text } => text.push_str(&piece),
            Destination::Closed => {}
        }
        Ok(())
    }

    /// Returns what is left to print.
    pub(super) fn finish(self, finish: Option<Finish>) -> Result<String> {
        let last_piece = self.text_stream.map(TextStream::finish).transpose()?;
        let Destination::Json { text } = self.destination else {
            return Ok(last_piece.unwrap_or_default() + "\n");
        };
        let mut report = json!({
            "tokens": self.tokens,
            "finish": finish.map(finish_name),
            "prompt_ms": self.times_ms.first(),
            "steps_ms": self.times_ms.iter().skip(1).collect::<Vec<_>>(),
            "peak_rss_mib": peak_resident_bytes().map(mebibytes),
        });
        if let Some(last_piece) = last_piece {
            report["text"] = json!(text + &last_piece);
        }
        Ok(format!("{report}\n"))
    }
}

fn print_now(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

fn finish_name(finish: Finish) -> &'static str {
    match finish {
        Finish::StopToken => "stop_token",
        Finish::MaxNewTokens => "max_new_tokens",
        Finish::ContextFull => "context_full",
    }
}
