//! Streams of the Connect protocol, with JSON messages.

use std::{convert::Infallible, pin::pin, time::Duration};

use axum::{
    body::Body,
    extract::FromRequestParts,
    http::{header, request::Parts},
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use pinfold_contract::{
    Code, Problem,
    e2b::{STREAM_TYPE, frame, is_absence, last_frame, rpc_error},
    extract::parse_json,
};
use pinfold_domain::limits;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::{
    codec::{FramedRead, LengthDelimitedCodec},
    io::StreamReader,
};

/// Less than the 60 seconds after which many proxies drop a quiet connection.
const KEEPALIVE: Duration = Duration::from_secs(25);
/// A flag, and a length of four bytes.
const HEADER_BYTES: usize = 5;

/// What the caller asks of a stream.
pub(super) struct Timing {
    pub timeout: Option<Duration>,
    keepalive: Duration,
}

impl<S: Sync> FromRequestParts<S> for Timing {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let number = |name| parts.headers.get(name)?.to_str().ok()?.parse().ok().filter(|number| *number > 0);
        let longest = Duration::from_secs_f64(limits::DURATION_SECONDS);
        Ok(Self {
            timeout: number("connect-timeout-ms").map(|ms| Duration::from_millis(ms).min(longest)),
            keepalive: number("keepalive-ping-interval").map_or(KEEPALIVE, Duration::from_secs).min(KEEPALIVE),
        })
    }
}

pub(super) fn timed_out() -> Problem {
    Problem::new(Code::RequestTimeout, "the call's timeout has passed")
}

/// The messages of a request.
pub(super) fn messages<T: DeserializeOwned>(body: Body) -> BoxStream<'static, Result<T, Problem>> {
    let codec = LengthDelimitedCodec::builder()
        .length_field_offset(1)
        .length_adjustment(HEADER_BYTES as isize)
        .num_skip(0)
        .max_frame_length(limits::JSON_BODY_BYTES)
        .new_codec();
    let frames = FramedRead::new(StreamReader::new(body.into_data_stream().map_err(std::io::Error::other)), codec);
    let malformed = |why: &dyn std::fmt::Display| {
        let detail = format!("send uncompressed JSON messages of at most {} bytes: {why}", limits::JSON_BODY_BYTES);
        Problem::new(Code::MalformedRequest, detail)
    };
    Box::pin(frames.map(move |frame| match frame {
        Ok(frame) if frame[0] == 0 => parse_json(&frame[HEADER_BYTES..]),
        Ok(_) => Err(malformed(&"a message has flags")),
        Err(error) => Err(malformed(&error)),
    }))
}

pub(super) async fn only_message<T: DeserializeOwned>(body: Body) -> Result<T, Problem> {
    let first = messages(body).try_next().await?;
    first.ok_or_else(|| Problem::new(Code::MalformedRequest, "the request has no message"))
}

/// `keepalive` is sent whenever the stream has been quiet for long.
pub(super) fn respond(
    replies: impl Stream<Item = Result<Value, Problem>> + Send + 'static,
    timing: Timing,
    keepalive: Value,
) -> Response {
    let deadline = timing.timeout.map(|timeout| Instant::now() + timeout);
    let frames = async_stream::stream! {
        let mut replies = pin!(replies);
        let failure = loop {
            tokio::select! {
                biased;
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => break Some(timed_out()),
                reply = replies.try_next() => match reply {
                    Ok(Some(reply)) => yield frame(0, &reply),
                    ended => break ended.err(),
                },
                () = sleep(timing.keepalive) => yield frame(0, &keepalive),
            }
        };
        yield last_frame(failure.as_ref().map(error_of));
    };
    ([(header::CONTENT_TYPE, STREAM_TYPE)], Body::from_stream(frames.map(Ok::<_, Infallible>))).into_response()
}

fn error_of(problem: &Problem) -> Value {
    if !is_absence(problem) {
        return rpc_error(problem).1;
    }
    // The SDKs' users know a sandbox's end by these words.
    json!({"code": "unavailable", "message": format!("The sandbox was killed or reached its end of life: {problem}")})
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use super::*;

    async fn read(bytes: Vec<u8>) -> Result<Vec<Value>, Problem> {
        let pieces = futures::stream::iter(bytes.into_iter().map(|byte| Ok::<_, Infallible>(vec![byte])));
        messages(Body::from_stream(pieces)).try_collect().await
    }

    #[tokio::test]
    async fn messages_are_read_however_they_are_cut_and_bad_frames_are_refused() {
        let sent = vec![json!({"a": 1}), json!({})];
        let whole: Vec<u8> = sent.iter().flat_map(|message| frame(0, message)).collect();
        assert_eq!(read(whole.clone()).await.unwrap(), sent);
        for bad in [whole[..whole.len() - 1].to_vec(), frame(1, &sent[0]).into(), vec![0, 255, 255, 255, 255]] {
            assert!(read(bad).await.unwrap_err().is(Code::MalformedRequest));
        }
    }

    /// The messages before the first fault, and whether there is one.
    fn expected(mut bytes: &[u8]) -> (Vec<Value>, bool) {
        let mut values = Vec::new();
        while let [0, a, b, c, d, rest @ ..] = bytes {
            let length = u32::from_be_bytes([*a, *b, *c, *d]) as usize;
            let Some((text, rest)) = rest.split_at_checked(length) else { break };
            let value: Result<Value, Problem> = parse_json(text);
            let Ok(value) = value else { break };
            values.push(value);
            bytes = rest;
        }
        (values, !bytes.is_empty())
    }

    #[tokio::test]
    async fn a_mutated_stream_gives_its_messages_up_to_the_first_fault_and_then_an_error() {
        let rounds: usize = std::env::var("PINFOLD_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
        let sent = [json!({"a": "é"}), json!({}), json!({"b": [1, 2]})];
        let whole: Vec<u8> = sent.iter().flat_map(|message| frame(0, message)).collect();
        let splices: [&[u8]; 8] = [&[], &[0], &[1], &[2], &[255], &[0; 5], b"7", b"\0\0\0\0\x02{}"];
        let (mut random, mut accepted, mut refused) = (StdRng::seed_from_u64(1), false, false);
        for _ in 0..rounds {
            let mut bytes = whole.clone();
            for _ in 0..random.random_range(0..3_usize) {
                let start = random.random_range(0..=bytes.len());
                let end = bytes.len().min(start + random.random_range(0..2_usize));
                bytes = [&bytes[..start], splices[random.random_range(0..splices.len())], &bytes[end..]].concat();
            }
            let pieces: Vec<Result<Vec<u8>, Infallible>> =
                bytes.chunks(random.random_range(1..40_usize)).map(|piece| Ok(piece.to_vec())).collect();
            let mut stream = messages::<Value>(Body::from_stream(futures::stream::iter(pieces)));
            let mut values = Vec::new();
            let failed = loop {
                match stream.next().await {
                    Some(Ok(value)) => values.push(value),
                    ended => break ended.is_some(),
                }
            };
            assert_eq!((values, failed), expected(&bytes), "{bytes:?}");
            accepted |= !failed;
            refused |= failed;
        }
        assert!(accepted && refused);
    }
}
