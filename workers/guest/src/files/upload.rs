//! Receives an upload, and tells one that is complete from one that was cut off.

use std::collections::BTreeMap;
use std::io::{self, Read};

use bytes::{Buf, Bytes};
use pinfold_protocol::guest::{Location, Upload};
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use crate::fault::{Result, blocking, invalid};

/// Messages that may wait for the thread that reads them.
const QUEUED_MESSAGES: usize = 8;

pub struct Incoming {
    pub location: Location,
    pub mode: Option<u32>,
    pub attributes: BTreeMap<String, String>,
    messages: Streaming<Upload>,
    first_data: Option<Bytes>,
    complete: bool,
}

impl Incoming {
    pub async fn open(mut messages: Streaming<Upload>) -> Result<Self> {
        let Upload { location, mode, data, complete, attributes } = messages.message().await?.ok_or_else(cut_off)?;
        let location = location.ok_or_else(|| invalid("an upload must begin with its location"))?;
        Ok(Self { location, mode, attributes, messages, first_data: Some(data), complete })
    }

    /// `None` once all of it has arrived.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.first_data.is_some() || self.complete {
            return Ok(self.first_data.take());
        }
        let message = self.messages.message().await?.ok_or_else(cut_off)?;
        self.complete = message.complete;
        Ok(Some(message.data))
    }

    /// Has `work` read the upload on another thread. An upload that is cut off looks to it like one that ends early.
    pub async fn read_with<T: Send + 'static>(
        mut self,
        work: impl FnOnce(Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, queue) = mpsc::channel(QUEUED_MESSAGES);
        let forward = async move {
            while let Some(data) = self.next().await? {
                // The work may be done before the padding at the end has arrived.
                let _ = sender.send(data).await;
            }
            Ok(())
        };
        let work = blocking(move || work(Reader { queue, current: Bytes::new() }));
        let (result, ()) = tokio::try_join!(work, forward)?;
        Ok(result)
    }
}

fn cut_off() -> Status {
    invalid("the upload was cut off before its end; send it again")
}

pub struct Reader {
    queue: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(data) = self.queue.blocking_recv() else { return Ok(0) };
            self.current = data;
        }
        let count = buffer.len().min(self.current.len());
        self.current.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
