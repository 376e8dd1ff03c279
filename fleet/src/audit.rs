//! Takes a worker's audit events. One that makes no sense is dropped, so that it cannot hold up the rest.

use chrono::{DateTime, Datelike};
use pinfold_domain::{
    SandboxId, WorkerId,
    audit::{Actor, AuditData, Event, bounded_json, is_trace_id},
};
use pinfold_protocol::{
    guest::Empty,
    worker::{AuditEvent, StoreRequest, audit_server},
};
use pinfold_store::{SpooledEvent, Store};
use tonic::{Request, Response, Status};

/// The longest kind, token or name of a segment.
const WORD_BYTES: usize = 64;

pub(crate) struct Intake {
    pub store: Store,
    pub worker: WorkerId,
}

#[tonic::async_trait]
impl audit_server::Audit for Intake {
    async fn store(&self, request: Request<StoreRequest>) -> Result<Response<Empty>, Status> {
        let StoreRequest { segment, events } = request.into_inner();
        let sent = events.len();
        let events: Vec<_> = events.into_iter().filter_map(vet).filter(|_| is_word(&segment)).collect();
        if events.len() < sent {
            tracing::error!(worker = %self.worker, events = sent - events.len(), "dropped malformed audit events");
        }
        if !events.is_empty() {
            let dropped = self.store.store_spooled(&self.worker, &segment, &events).await.map_err(|error| {
                let error = &error as &dyn std::error::Error;
                tracing::warn!(worker = %self.worker, error, "could not store audit events");
                Status::unavailable("the server could not reach its database")
            })?;
            if dropped > 0 {
                let worker = &self.worker;
                tracing::error!(%worker, events = dropped, "dropped audit events about sandboxes of other workers");
            }
        }
        Ok(Response::new(Empty {}))
    }
}

fn is_word(text: &str) -> bool {
    (1..=WORD_BYTES).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// A later release's worker may have new kinds, but none may speak of what only a server can do.
fn is_workers_kind(kind: &str) -> bool {
    let is_ours = ["call.", "code.", "exec.", "file.", "egress.", "git.", "port.", "sandbox.dialled", "secret.used"]
        .iter()
        .any(|start| kind.starts_with(start));
    is_word(kind) && (is_ours || !AuditData::KINDS.contains(&kind))
}

fn vet(sent: AuditEvent) -> Option<SpooledEvent> {
    let event = Event {
        time: DateTime::from_timestamp_micros(sent.time_unix_us).filter(|time| (1970..=9999).contains(&time.year()))?,
        kind: Some(sent.kind).filter(|kind| is_workers_kind(kind))?,
        actor: Actor::from_json(&sent.actor).filter(|actor| *actor != Actor::Operator)?.to_json(),
        sandbox_id: Some(SandboxId::try_from(sent.sandbox_id).ok()?.to_string()),
        trace_id: sent.trace_id.filter(|id| is_trace_id(id)),
        data: bounded_json(&sent.data),
    };
    Some(SpooledEvent { end: sent.end, once: sent.once.filter(|token| is_word(token)), event })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_made_safe_to_store_or_dropped() {
        let sound = || AuditEvent {
            sandbox_id: SandboxId::generate().to_string(),
            kind: "file.read".to_owned(),
            actor: Actor::Sandbox.to_json(),
            ..AuditEvent::default()
        };
        let odd =
            vet(AuditEvent { data: "\0".into(), trace_id: Some("\0".into()), once: Some("\0".into()), ..sound() });
        let SpooledEvent { once, event, .. } = odd.unwrap();
        assert_eq!((once, event.trace_id, &*event.data), (None, None, r#"{"truncated":true}"#));
        assert!(vet(AuditEvent { kind: "port.opened".into(), ..sound() }).is_some());
        for bad in [
            AuditEvent { kind: "key.created".into(), ..sound() },
            AuditEvent { kind: "file.\0".into(), ..sound() },
            AuditEvent { actor: Actor::Operator.to_json(), ..sound() },
            AuditEvent { sandbox_id: "\0".into(), ..sound() },
            AuditEvent { time_unix_us: i64::MIN, ..sound() },
        ] {
            assert!(vet(bad).is_none());
        }
    }
}
