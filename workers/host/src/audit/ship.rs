//! Sends the spool to a server, oldest first.

use std::{convert::Infallible, fs, io::ErrorKind, time::Duration};

use pinfold_contract::Chain;
use pinfold_protocol::worker::{AuditEvent, StoreRequest, audit_client::AuditClient};
use tokio::time::{sleep, timeout};
use tonic::{Status, transport::Channel};

use super::{Audit, Spooled, lines, spool::Segment};
use crate::files::{During, FileError, blocking, if_present};

/// An event waits this long for others to share its message, and for its own call to finish.
const LINGER: Duration = Duration::from_millis(100);
const DEADLINE: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum ShipError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the server did not store them: {}", .0.message())]
    Server(#[from] Status),
    #[error("the server did not answer within {DEADLINE:?}")]
    Silent,
}

impl Audit {
    /// Ships for as long as it is polled. The server ignores what it has already, so this may be dropped at any time.
    pub async fn ship(&self, channel: Channel) -> Infallible {
        let (mut server, mut failing) = (AuditClient::new(channel), false);
        loop {
            let due = self.state.lock().spool.due();
            let Some(segment) = due else {
                self.drained.notify_waiters();
                self.appended.notified().await;
                self.linger().await;
                continue;
            };
            let is_backlog = self.state.lock().spool.unsent_bytes() > segment.end - segment.sent;
            match self.send(&mut server, segment).await {
                Ok(()) if is_backlog => failing = false,
                Ok(()) => {
                    failing = false;
                    if self.state.lock().spool.due().is_some() {
                        // Whoever still waits then asks again.
                        self.drained.notify_waiters();
                        self.linger().await;
                    }
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(error = %Chain(&error), "audit events stay in the spool for now");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    async fn linger(&self) {
        let _ = timeout(LINGER, self.awaited.notified()).await;
    }

    async fn send(&self, server: &mut AuditClient<Channel>, segment: Segment) -> Result<(), ShipError> {
        let unsent = segment.clone();
        let events = blocking(move || read(&unsent)).await?;
        if !events.is_empty() {
            let request = StoreRequest { segment: segment.name.clone(), events };
            timeout(DEADLINE, server.store(request)).await.map_err(|_| ShipError::Silent)??;
        }
        if self.state.lock().spool.sent(&segment) {
            if_present(blocking(move || fs::remove_file(&segment.path).during("remove", &segment.path)).await)?;
        }
        Ok(())
    }
}

fn read(segment: &Segment) -> Result<Vec<AuditEvent>, FileError> {
    let bytes = match segment.read_unsent() {
        Err(error) if matches!(error.source.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
            tracing::error!(error = %Chain(&error), "audit events were removed from the spool");
            Vec::new()
        }
        other => other?,
    };
    let message = |(line, end): (Option<Spooled>, u64)| {
        let end = segment.sent + end;
        let Some(Spooled { origin, time_unix_us, kind, data, once }) = line else {
            tracing::warn!(segment = segment.name, end, "skipped a torn or damaged line of the audit spool");
            return None;
        };
        let (sandbox_id, actor, trace_id) = (origin.sandbox.to_string(), origin.actor.to_json(), origin.trace_id);
        Some(AuditEvent { end, sandbox_id, time_unix_us, kind, actor, trace_id, data, once })
    };
    Ok(lines::decode(&bytes).filter_map(message).collect())
}
