//! The one way from a request to its sandbox's agent.

use std::time::Duration;

use axum::{extract::FromRequestParts, http::request::Parts};
use pinfold_contract::{Code, Problem, exec::Exec, extract::Path, observe::traceparent};
use pinfold_domain::{
    ExecId, SandboxId, StopReason,
    audit::{Actor, AuditData, AuditFull, ExecAccess, FileBatch, FileRead, FileWrite, trace_id},
    limits,
    preview::PortEvent,
};
use pinfold_protocol::{
    guest::{
        self as proto, Fault, Location, StartRequest, files_client::FilesClient, processes_client::ProcessesClient,
        watchers_client::WatchersClient,
    },
    link::{Link, LinkError, Service, Stream},
};
use pinfold_telemetry::Span;
use serde::Deserialize;
use tonic::{Response, Status, transport::Channel};
use utoipa::IntoParams;

use super::{
    audited::{self, Started},
    failure::Failure,
    ports::Recent,
    reply,
};
use crate::{
    audit::Origin,
    sandbox::{Call, Registry},
};

/// For a call that normally takes milliseconds. The sandbox may be starved of CPU by its own processes.
pub(super) const QUICK: Duration = Duration::from_secs(60);
/// For a call that may walk a whole tree.
pub(super) const SLOW: Duration = Duration::from_secs(600);
/// For a call that waits for a user's command. It ends with the sandbox or when the caller hangs up.
pub(super) const UNLIMITED: Duration = Duration::MAX;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct SandboxPath {
    /// The sandbox's id.
    #[param(value_type = String)]
    pub id: SandboxId,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct ExecPath {
    /// The exec's id.
    #[param(value_type = String)]
    pub exec: ExecId,
}

/// The agent of the sandbox in the path. The sandbox stays thawed until the last clone is dropped, so a stream keeps one.
#[derive(Clone)]
pub(super) struct Guest {
    origin: Origin,
    /// The caller's trace context, else that of whoever claimed the sandbox.
    traceparent: Option<String>,
    call: Call,
    registry: Registry,
}

/// Sealed or not. Every route but the one into a sealed sandbox takes a [`Guest`].
pub(super) struct AnyGuest(pub Guest);

impl FromRequestParts<Registry> for Guest {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, registry: &Registry) -> Result<Self, Problem> {
        let AnyGuest(guest) = AnyGuest::from_request_parts(parts, registry).await?;
        if guest.is_sealed() { Err(Problem::sealed(guest.sandbox())) } else { Ok(guest) }
    }
}

impl FromRequestParts<Registry> for AnyGuest {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, registry: &Registry) -> Result<Self, Problem> {
        let Path(SandboxPath { id }) = Path::from_request_parts(parts, registry).await?;
        let actor = parts.extensions.get::<Actor>().cloned().ok_or_else(audited::nobody)?;
        let call = registry.enter(&id).await?;
        let given = traceparent(&parts.headers).map(str::to_owned);
        let traceparent = given.or_else(|| registry.egress.grants.lock().traceparent(&id));
        let trace_id = traceparent.as_deref().and_then(trace_id).map(str::to_owned);
        let origin = Origin { team: call.team(), sandbox: id, actor, trace_id };
        Ok(Self(Guest { origin, traceparent, call, registry: registry.clone() }))
    }
}

impl Guest {
    pub fn sandbox(&self) -> &SandboxId {
        &self.origin.sandbox
    }

    pub fn is_sealed(&self) -> bool {
        self.call.is_sealed()
    }

    /// In as many events as it takes for no path to be cut out.
    pub fn audit_batch(&self, operation: FileBatch, mut paths: &[String]) -> Result<(), AuditFull> {
        while !paths.is_empty() {
            let mut room = limits::AUDIT_DATA_BYTES / 2;
            let fits = |path: &&String| room.checked_sub(path.len() + r#""","#.len()).map(|left| room = left).is_some();
            let (these, rest) = paths.split_at(paths.iter().take_while(fits).count().max(1));
            self.audit(&AuditData::FileBatch { operation, paths: these.to_vec() })?;
            paths = rest;
        }
        Ok(())
    }

    pub fn audit_read(&self, operation: FileRead, location: &Location) -> Result<(), AuditFull> {
        self.audit(&AuditData::FileRead { operation, path: location.path.clone() })
    }

    pub fn audit_write(
        &self,
        operation: FileWrite,
        location: &Location,
        target: Option<&str>,
    ) -> Result<(), AuditFull> {
        let (path, target) = (location.path.clone(), target.map(str::to_owned));
        self.audit(&AuditData::FileWritten { operation, path, target })
    }

    pub fn audit_access(&self, operation: ExecAccess, exec: &ExecId) -> Result<(), AuditFull> {
        self.audit(&AuditData::ExecAccessed { exec_id: exec.clone(), operation })
    }

    pub fn audit_port(&self, recent: &Recent, event: PortEvent) -> Result<(), AuditFull> {
        let key = format!("{} {} {}", self.origin.sandbox, event.port, self.origin.actor.to_json());
        recent.once(key, || self.audit(&AuditData::PortAccessed(event)))
    }

    /// Also tells the command its trace context, unless the caller has set that.
    pub async fn audit_start(&self, exec: ExecId, request: &mut StartRequest) -> Result<Started, AuditFull> {
        let span = self.traceparent.as_deref().map(|parent| Span::begin("exec", Some(parent))).unwrap_or_default();
        let span = span.about(self.sandbox().as_str());
        span.set_text("pinfold.exec.id", &exec);
        if let Some(traceparent) = span.traceparent() {
            request.env.entry("TRACEPARENT".to_owned()).or_insert_with(|| traceparent.to_owned());
        }
        // A repeat runs again once the agent has forgotten the first, and only the agent knows when that is.
        let joins = self.registry.audit.has_started(&exec, request) && {
            let first = proto::GetRequest { id: exec.to_string(), wait: false, omit_output: true };
            self.ask(QUICK, self.processes().get(first)).await.is_ok()
        };
        let attempt = self.registry.audit.start_exec(self.origin.clone(), exec, request, joins, span)?;
        Ok(Started { registry: self.registry.clone(), attempt: Some(attempt) })
    }

    pub fn audit(&self, data: &AuditData) -> Result<(), AuditFull> {
        self.registry.audit.record_from(self.origin.clone(), data)
    }

    /// The agent's account of an exec, with what the worker denied meanwhile.
    pub fn exec(&self, exec: proto::Exec) -> Result<Exec, Failure> {
        reply::exec(exec).map(|exec| self.with_denials(exec))
    }

    pub fn lost(&self, last_seen: Exec, reason: StopReason) -> Exec {
        self.with_denials(reply::lost(last_seen, reason))
    }

    fn with_denials(&self, exec: Exec) -> Exec {
        Exec { egress_denied: self.call.gate().denials.between(exec.started_at, exec.ended_at), ..exec }
    }

    pub fn processes(&self) -> ProcessesClient<Channel> {
        self.call.processes()
    }

    pub fn files(&self) -> FilesClient<Channel> {
        self.call.files()
    }

    pub fn watchers(&self) -> WatchersClient<Channel> {
        self.call.watchers()
    }

    /// `None` if every program is allowed, as it is for what Pinfold runs itself.
    pub fn allowed_programs(&self) -> Option<Vec<String>> {
        self.call.allowed_programs().filter(|_| self.origin.actor != Actor::System)
    }

    pub fn link(&self) -> Link {
        self.call.link()
    }

    /// A byte stream to one of the agent's services.
    pub async fn open(&self, service: Service) -> Result<Stream, Problem> {
        match self.link().open(service).await {
            Ok(stream) => Ok(stream),
            Err(LinkError::Full) => {
                Err(Problem::new(Code::TooManyCalls, "too many connections are open; wait for one to end"))
            }
            Err(error) => Err(self.explain(Status::from_error(error.into())).await.into()),
        }
    }

    /// Whether the agent itself listens at this port of the sandbox's loopback address, to relay to a package source.
    pub fn relays_port(&self, port: u16) -> bool {
        let suffix = format!(":{port}");
        let settings = self.registry.egress.settings();
        settings.is_some_and(|settings| settings.setup.local_sources.iter().any(|source| source.ends_with(&suffix)))
    }

    /// Makes a call and gives its reply.
    pub async fn ask<T>(
        &self,
        deadline: Duration,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Failure> {
        self.wait(deadline, call).await.map(Response::into_inner)
    }

    /// Waits for anything from the agent, such as a stream's next message.
    pub async fn wait<T>(
        &self,
        deadline: Duration,
        answer: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Failure> {
        match tokio::time::timeout(deadline, answer).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(status)) => Err(self.explain(status).await),
            Err(_) => Err(self.explain(Status::deadline_exceeded(format!("no answer within {deadline:?}"))).await),
        }
    }

    pub async fn explain(&self, status: Status) -> Failure {
        if let Some(fault) = Fault::of(&status) {
            return Failure::Refused(fault, status.message().to_owned());
        }
        if let Some(departure) = self.call.departure().await {
            return departure.into();
        }
        // The status's message is left out: the agent writes it, and it may quote a user's text.
        let cause = std::error::Error::source(&status).map(tracing::field::display);
        tracing::warn!(sandbox = %self.sandbox(), code = ?status.code(), cause, "the agent did not answer");
        Failure::Unresponsive
    }
}
