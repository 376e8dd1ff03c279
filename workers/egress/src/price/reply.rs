//! Finds the token counts in a model's reply, whole or streamed.

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use pinfold_domain::policy::{PriceFormat, Tokens};
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{headers, limits};

pub(super) struct Counter {
    format: PriceFormat,
    is_event_stream: bool,
    /// The whole body, or the current line of a stream. `None` once it has been too large to keep.
    kept: Option<Vec<u8>>,
    memory: Arc<Semaphore>,
    held: Option<OwnedSemaphorePermit>,
    usage: Usage,
    /// The counts are the final ones.
    is_complete: bool,
    has_seen_the_end: bool,
}

/// A reply, or one event of a stream.
#[derive(Deserialize)]
struct Message {
    #[serde(rename = "type")]
    kind: Option<String>,
    usage: Option<Usage>,
    message: Option<Inner>,
    response: Option<Inner>,
}

#[derive(Deserialize)]
struct Inner {
    usage: Option<Usage>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Usage {
    #[serde(alias = "prompt_tokens")]
    input_tokens: Option<u64>,
    #[serde(alias = "completion_tokens")]
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    #[serde(alias = "prompt_tokens_details")]
    input_tokens_details: Option<Details>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

#[derive(Clone, Copy, Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
}

impl Counter {
    pub fn new(format: PriceFormat, headers: &HeaderMap, memory: Arc<Semaphore>) -> Self {
        let types = headers::tokens(headers, header::CONTENT_TYPE);
        Self {
            format,
            is_event_stream: types.iter().any(|kind| kind.starts_with("text/event-stream")),
            kept: Some(Vec::new()),
            memory,
            held: None,
            usage: Usage::default(),
            is_complete: false,
            has_seen_the_end: false,
        }
    }

    pub fn feed(&mut self, data: &[u8]) {
        if !self.is_event_stream {
            return self.keep(data);
        }
        for piece in data.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            self.keep(piece);
            if matches!(piece.last(), Some(b'\n' | b'\r')) {
                self.read_kept();
            }
        }
    }

    /// Clients hang up at a stream's last event, without waiting for the body to end.
    pub fn has_seen_the_end(&self) -> bool {
        self.has_seen_the_end
    }

    pub fn finish(mut self) -> Option<Tokens> {
        self.read_kept();
        let Usage { input_tokens, output_tokens, total_tokens, .. } = Some(self.usage).filter(|_| self.is_complete)?;
        let input = input_tokens?;
        // Embeddings have only a total. Some providers count reasoning in the total alone.
        let output = output_tokens.max(total_tokens.map(|total| total.saturating_sub(input)))?;
        Some(match self.format {
            PriceFormat::OpenAi => {
                let cached = self.usage.input_tokens_details.and_then(|details| details.cached_tokens);
                let cache_read = cached.unwrap_or(0).min(input);
                Tokens { input: input - cache_read, cache_read, cache_write: 0, output }
            }
            PriceFormat::Anthropic => Tokens {
                input,
                cache_read: self.usage.cache_read_input_tokens.unwrap_or(0),
                cache_write: self.usage.cache_creation_input_tokens.unwrap_or(0),
                output,
            },
        })
    }

    fn keep(&mut self, data: &[u8]) {
        let fits = self.kept.as_ref().is_some_and(|kept| kept.len() + data.len() <= limits::PRICED_BODY_BYTES);
        let permit = fits.then(|| self.memory.clone().try_acquire_many_owned(data.len() as u32).ok()).flatten();
        match (&mut self.kept, permit) {
            (Some(kept), Some(mut permit)) => {
                kept.extend_from_slice(data);
                self.held.take().into_iter().for_each(|earlier| permit.merge(earlier));
                self.held = Some(permit);
            }
            _ => (self.kept, self.held) = (None, None),
        }
    }

    fn read_kept(&mut self) {
        self.held = None;
        let Some(kept) = self.kept.replace(Vec::new()) else {
            // What was lost may have held higher counts, and a sandbox can bring that about by filling its buffers.
            self.is_complete = false;
            return;
        };
        let json = if self.is_event_stream { kept.strip_prefix(b"data:").unwrap_or_default() } else { &kept };
        self.has_seen_the_end |= self.is_event_stream && json.trim_ascii() == b"[DONE]";
        let Ok(Message { kind, usage, message, response }) = serde_json::from_slice(json) else { return };
        let kind = kind.unwrap_or_default();
        let last_events = ["message_stop", "response.completed", "response.incomplete", "response.failed"];
        self.has_seen_the_end |= self.is_event_stream && last_events.contains(&kind.as_str());
        if let Some(newer) = usage.or(message.or(response).and_then(|inner| inner.usage)) {
            let older = self.usage;
            self.is_complete = kind != "message_start";
            self.usage = Usage {
                input_tokens: newer.input_tokens.max(older.input_tokens),
                output_tokens: newer.output_tokens.max(older.output_tokens),
                total_tokens: newer.total_tokens.max(older.total_tokens),
                input_tokens_details: newer.input_tokens_details.or(older.input_tokens_details),
                cache_read_input_tokens: newer.cache_read_input_tokens.max(older.cache_read_input_tokens),
                cache_creation_input_tokens: newer.cache_creation_input_tokens.max(older.cache_creation_input_tokens),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same wherever the body is split.
    fn count(format: PriceFormat, body: &str) -> Option<[u64; 4]> {
        let kind = if body.contains("data:") { "text/event-stream; charset=utf-8" } else { "application/json" };
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, kind.parse().unwrap())]);
        let counts = [1, 7, body.len()].map(|size| {
            let mut counter = Counter::new(format, &headers, Arc::new(Semaphore::new(4096)));
            body.as_bytes().chunks(size).for_each(|chunk| counter.feed(chunk));
            counter.finish().map(|tokens| [tokens.input, tokens.cache_read, tokens.cache_write, tokens.output])
        });
        assert!(counts.iter().all(|one| *one == counts[0]));
        counts[0]
    }

    #[test]
    fn openai_replies_are_counted() {
        let count = |body| count(PriceFormat::OpenAi, body);
        let chat = r#"{"usage":{"prompt_tokens":9,"completion_tokens":4,"prompt_tokens_details":{"cached_tokens":2}}}"#;
        assert_eq!(count(chat), Some([7, 2, 0, 4]));
        assert_eq!(count(r#"{"usage":{"prompt_tokens":9,"total_tokens":9}}"#), Some([9, 0, 0, 0]));
        let stream = "data: {\"usage\":null}\r\n\r\ndata: {\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":4}}\r\n\r\ndata: [DONE]\r\n\r\n";
        assert_eq!(count(stream), Some([9, 0, 0, 4]));
        let responses =
            r#"data: {"type":"response.completed","response":{"usage":{"input_tokens":9,"output_tokens":4}}}"#;
        assert_eq!(count(responses), Some([9, 0, 0, 4]));
    }

    #[test]
    fn anthropic_replies_are_counted_only_once_complete() {
        let count = |body: &str| count(PriceFormat::Anthropic, body);
        let start = "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{\"usage\":\
                     {\"input_tokens\":9,\"cache_creation_input_tokens\":3,\"output_tokens\":1}}}\n\n";
        assert_eq!(count(start), None);
        let whole = format!("{start}data: {{\"type\":\"message_delta\",\"usage\":{{\"output_tokens\":40}}}}\n\n");
        assert_eq!(count(&whole), Some([9, 0, 3, 40]));
    }

    #[test]
    fn running_counts_are_not_final_if_a_later_line_is_lost() {
        let line = |output: u32, padding: usize| {
            let usage = format!(r#""usage":{{"prompt_tokens":9,"completion_tokens":{output}}}"#);
            format!("data: {{{usage}{}}}\n\n", " ".repeat(padding))
        };
        assert_eq!(count(PriceFormat::OpenAi, &[line(1, 0), line(900, 5000)].concat()), None);
        assert_eq!(count(PriceFormat::OpenAi, &[line(1, 5000), line(900, 0)].concat()), Some([9, 0, 0, 900]));
    }

    #[test]
    fn what_the_model_wrote_is_not_taken_for_usage() {
        let forged = r#"{"content":[{"input":{"usage":{"input_tokens":1,"output_tokens":1}}}]}"#;
        assert_eq!(count(PriceFormat::Anthropic, forged), None);
        assert_eq!(count(PriceFormat::OpenAi, &format!(r#"{{"a":"{}","usage":{{}}}}"#, "x".repeat(5000))), None);
    }
}
