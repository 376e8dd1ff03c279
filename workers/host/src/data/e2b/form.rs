//! Streams the files of a multipart form.
//!
//! Left alone, the parser reads and keeps all that has arrived. So it is given a chunk only when it is stuck.

use std::{
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{BoxError, body::Body};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use pinfold_contract::{Code, Problem};

/// What the parser may read without getting anywhere, as in a part's headers.
const STUCK_BYTES: usize = 4 << 20;

pub(super) struct Form {
    parts: multer::Multipart<'static>,
    gate: Gate,
}

#[derive(Clone, Default)]
struct Gate(Arc<Mutex<Passage>>);

#[derive(Default)]
struct Passage {
    is_open: bool,
    stuck_bytes: usize,
}

impl Gate {
    fn drive<T>(&self, cx: &mut Context<'_>, mut parse: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
        loop {
            let (outcome, mut passage) = (parse(cx), self.0.lock());
            if outcome.is_ready() {
                passage.stuck_bytes = 0;
            }
            // If it is still open, the body has nothing yet, and will wake this.
            if outcome.is_ready() || passage.is_open {
                return outcome;
            }
            passage.is_open = true;
        }
    }
}

fn malformed(error: multer::Error) -> Problem {
    Problem::new(Code::MalformedRequest, format!("the form could not be read: {error}"))
}

impl Form {
    pub fn new(body: Body, content_type: &str) -> Result<Self, Problem> {
        let (gate, mut chunks) = (Gate::default(), body.into_data_stream());
        let passage = gate.0.clone();
        let gated = stream::poll_fn(move |cx| {
            let mut passage = passage.lock();
            if !passage.is_open {
                return Poll::Pending;
            }
            let chunk = ready!(chunks.poll_next_unpin(cx));
            passage.is_open = false;
            if passage.stuck_bytes > STUCK_BYTES {
                return Poll::Ready(Some(Err(BoxError::from(format!(
                    "over {STUCK_BYTES} bytes of it belong to no file"
                )))));
            }
            passage.stuck_bytes += chunk.iter().flatten().map(bytes::Bytes::len).sum::<usize>();
            Poll::Ready(chunk.map(|chunk| chunk.map_err(BoxError::from)))
        });
        Ok(Self {
            parts: multer::Multipart::new(gated, multer::parse_boundary(content_type).map_err(malformed)?),
            gate,
        })
    }

    /// The next part called `file`, with its file name. The one before must have been dropped.
    pub async fn next_file(&mut self) -> Result<Option<(Option<String>, Body)>, Problem> {
        loop {
            let part = poll_fn(|cx| self.gate.drive(cx, |cx| self.parts.poll_next_field(cx))).await;
            let Some(mut part) = part.map_err(malformed)? else { return Ok(None) };
            if part.name() == Some("file") {
                let (name, gate) = (part.file_name().map(str::to_owned), self.gate.clone());
                let content = stream::poll_fn(move |cx| gate.drive(cx, |cx| part.poll_next_unpin(cx)));
                return Ok(Some((name, Body::from_stream(content))));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    async fn files_in(form: Vec<u8>, chunk_bytes: usize) -> Result<Vec<(String, usize)>, Problem> {
        let chunks: Vec<_> = form.chunks(chunk_bytes).map(|chunk| Ok::<_, Infallible>(chunk.to_vec())).collect();
        let mut form = Form::new(Body::from_stream(stream::iter(chunks)), "multipart/form-data; boundary=b")?;
        let mut files = Vec::new();
        while let Some((name, content)) = form.next_file().await? {
            files.push((name.unwrap(), axum::body::to_bytes(content, usize::MAX).await.unwrap().len()));
        }
        Ok(files)
    }

    fn form(files: &[(String, usize)]) -> Vec<u8> {
        let part = |(name, size): &(String, usize)| {
            format!(
                "--b\r\nContent-Disposition: form-data; name=file; filename=\"{name}\"\r\n\r\n{}\r\n",
                "x".repeat(*size)
            )
        };
        (files.iter().map(part).collect::<String>() + "--b--\r\n").into()
    }

    #[tokio::test]
    async fn files_come_whole_however_the_form_is_cut_and_endless_headers_are_refused() {
        let few = [("a/b".to_owned(), 0), ("c".to_owned(), 100)];
        for chunk_bytes in [1, 7, 1000] {
            assert_eq!(files_in(form(&few), chunk_bytes).await.unwrap(), few);
        }
        let many: Vec<_> = (0..1000).map(|index| (index.to_string(), 10_000)).collect();
        assert_eq!(files_in(form(&many), 400_000).await.unwrap(), many);
        assert!(files_in(form(&[("n".repeat(2 * STUCK_BYTES), 1)]), 400_000).await.is_err());
    }
}
