//! One request, from its arrival to the end of its reply.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{
    body::{Body, HttpBody},
    http::{HeaderValue, Method, Request, Response, StatusCode, Version, header},
};
use hyper::{body::Incoming, ext::ReasonPhrase, upgrade::OnUpgrade};
use pinfold_credentials::{HostHeaders, Scrubber};
use pinfold_domain::{
    audit::{AuditData, AuditFull},
    policy::{self, Decision, Effect, GitService},
};
use pinfold_outbound::Reach;

use crate::{
    Grant,
    body::{Upload, revocable},
    connection::Connection,
    headers,
    inspect::{Inspected, inspect},
    limits,
    permit::{Grants, Permit, Revocation},
    price::Reservation,
    push,
    record::Record,
    refusal::{Audience, Refusal},
    subject::Subject,
    websocket::WebSocket,
};

pub(crate) async fn handle(connection: Arc<Connection>, mut request: Request<Incoming>) -> Response<Body> {
    let origin = &connection.origin;
    let mut record = Record::new(&connection.sandbox, origin.scheme(), &origin.host.to_string(), origin.port);
    record.describe(request.method().as_str(), request.uri().path(), request.uri().query());
    let audience = Audience::of(&request);
    let span = crate::trace::begin(&record, request.headers_mut());
    let response = match span.around(carry(&connection, &mut record, request)).await {
        Ok(response) => response,
        Err(refusal) => {
            let _in_flight = connection.activity.begin();
            record.refuse(&refusal).await;
            span.fail(refusal.kind.codes().0);
            refusal.into_response(audience)
        }
    };
    span.set("http.response.status_code", i64::from(response.status().as_u16()));
    response
}

async fn carry(
    connection: &Arc<Connection>,
    record: &mut Record,
    request: Request<Incoming>,
) -> Result<Response<Body>, Refusal> {
    let sandbox = &connection.sandbox;
    let (mut head, body) = request.into_parts();
    let mut upload = Upload::new(&head, Body::new(body));
    let slot = sandbox.requests.clone().try_acquire_owned();
    let held = (slot.map_err(|_| Refusal::busy(limits::REQUESTS, "requests in flight"))?, connection.activity.begin());

    let has_body = !upload.is_end_stream();
    let mut grants = Grants::of(&*sandbox.session);
    let grant = grants.current().await?;
    let added = grant.headers.for_host(&connection.origin.host);
    added.stage(&mut head.headers);
    let Inspected { request: judged, uri, is_websocket } = inspect(&connection.origin, &head, has_body)?;
    record.describe(judged.method(), judged.path(), judged.query());
    // The extensions stay, here and in the reply: hyper keeps the spelling of header names in them.
    let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| is_websocket);
    head.uri = uri;
    headers::clean_request(&mut head.headers);
    if upgrade.is_some() {
        headers::mark_websocket(&mut head.headers);
    }

    record.entry.body_judged = grant.judge.needs_body(&judged);
    let is_wanted = record.entry.body_judged || is_shown_to_approver(&grant, &judged, &upload);
    let body =
        if is_wanted { upload.read_ahead(&head.headers, &sandbox.buffered_bytes).await? } else { upload.unread() };
    let subject = Subject::Request { request: judged.clone(), body, sends_data: has_body || is_websocket };
    let permit = Permit::obtain(record, grants, subject).await?;

    let upstream = Upstream::new(record, &permit, judged, added)?;
    let mut reservation = Reservation::make(record, &permit.decision, &mut head, &mut upload, is_websocket).await?;
    let revocation = permit.into_revocation(record.clone(), held);
    let request = Request::from_parts(head, revocable(Body::new(upload), &revocation));
    // If the client hangs up from here on, the upstream may go on working, so the call costs what it reserved.
    let mut mark_sent = |is_sent| reservation.iter_mut().for_each(|reservation| reservation.is_sent = is_sent);
    mark_sent(true);
    let mut response = tokio::select! {
        biased;
        refusal = revocation.clone() => return Err(refusal.already_recorded()),
        response = upstream.exchange(request, &revocation) => response.inspect_err(|refusal| mark_sent(refusal.may_have_arrived))?,
    };
    if let Some(reservation) = reservation {
        response = reservation.follow(response);
    }

    let switched = response.extensions_mut().remove::<OnUpgrade>();
    let is_to_websocket = headers::tokens(response.headers(), header::UPGRADE) == ["websocket"];
    let scrubber = upstream.scrubber();
    if scrubber.is_some() {
        // It saw header names in lower case only, so their spelling could still be a secret's.
        response.extensions_mut().clear();
    }
    let mut response = reply(response, &revocation);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let (sandbox, switched) = (upgrade.zip(switched).filter(|_| is_to_websocket))
            .ok_or_else(|| Refusal::bad_reply("the upstream switched to a protocol that was not asked for"))?;
        headers::mark_websocket(response.headers_mut());
        *connection.websocket.lock() = Some(WebSocket { sandbox, upstream: switched, scrubber, revocation });
    }
    Ok(response)
}

fn is_shown_to_approver(grant: &Grant, request: &policy::Request, upload: &Upload) -> bool {
    !upload.is_end_stream()
        && upload.is_known_to_be_small()
        && grant.judge.http(request, policy::Body::NotNeeded).effect == Effect::Ask
}

fn reply(response: Response<Body>, revocation: &Revocation) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    head.version = Version::HTTP_11;
    head.extensions.remove::<ReasonPhrase>();
    headers::clean_response(&mut head.headers);
    Response::from_parts(head, revocable(body, revocation))
}

/// The way upstream for one allowed request.
pub(crate) struct Upstream {
    pub record: Record,
    pub judged: policy::Request,
    pub decision: Decision,
    grant: Arc<Grant>,
    /// Those that the request was judged with.
    added: HostHeaders,
    reach: Reach,
    is_recorded: AtomicBool,
    is_secret_recorded: AtomicBool,
}

impl Upstream {
    fn new(
        record: &Record,
        permit: &Permit,
        judged: policy::Request,
        added: HostHeaders,
    ) -> Result<Arc<Self>, Refusal> {
        let decision = permit.decision.clone();
        let reach = if decision.package_source { Reach::PackageSource } else { Reach::Public };
        record.sandbox.outbound.check_literal(judged.host(), judged.port(), reach)?;
        if let Some(secret) = decision.secret.as_ref().filter(|_| !judged.tls()) {
            let detail = format!("{}, but its secret `{secret}` is only sent over TLS; use https", decision.reason);
            return Err(Refusal::denied(detail).under(decision.rule.as_ref()));
        }
        let (is_recorded, is_secret_recorded) = Default::default();
        let (record, grant) = (record.clone(), permit.grant.clone());
        Ok(Arc::new(Self { record, judged, decision, grant, added, reach, is_recorded, is_secret_recorded }))
    }

    async fn exchange(
        self: &Arc<Self>,
        request: Request<Body>,
        revocation: &Revocation,
    ) -> Result<Response<Body>, Refusal> {
        match &self.decision.git {
            Some(access) if access.service == GitService::Push => {
                push::forward(self, access, request, revocation.clone()).await
            }
            _ => self.send(request).await,
        }
    }

    fn scrubber(&self) -> Option<Scrubber> {
        self.grant.secrets.scrubber(self.judged.host())
    }

    /// Only a push sends more than one request.
    fn record_once(&self) -> Result<(), AuditFull> {
        if !self.is_recorded.load(Relaxed) {
            self.record.allowed(&self.decision)?;
            self.is_recorded.store(true, Relaxed);
        }
        if !self.is_secret_recorded.load(Relaxed) {
            for name in self.added.secrets().map(str::to_owned).chain(self.decision.secret.clone()) {
                self.record
                    .sandbox
                    .session
                    .audit(AuditData::SecretUsed { name, host: self.record.entry.host.clone() })?;
            }
            self.is_secret_recorded.store(true, Relaxed);
        }
        Ok(())
    }

    /// Adds the rule's secret, records the decision, sends, and scrubs the reply.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, Refusal> {
        let sandbox = &self.record.sandbox;
        let filled = self.added.fill(&self.grant.secrets, self.judged.host(), self.judged.tls(), request.headers_mut());
        filled.map_err(|error| Refusal::no_secret(&error))?;
        let scrubber = self.scrubber();
        if let Some(scrubber) = &scrubber {
            scrubber.prepare(request.headers_mut());
        }
        if let Some(name) = &self.decision.secret {
            let has_body = !request.body().is_end_stream();
            let _turn = if has_body { Some(sandbox.body_injections.acquire().await) } else { None };
            let injecting = self.grant.secrets.inject(name, &sandbox.outbound, self.decision.git.as_ref(), request);
            request = injecting.await.map_err(|error| Refusal::no_secret(&error).under(self.decision.rule.as_ref()))?;
        }
        self.record_once()?;
        // Unless told, hyper takes a GET of unknown length to have no body.
        if request.method() == Method::GET
            && request.body().size_hint().exact().is_none()
            && !request.body().is_end_stream()
        {
            request.headers_mut().insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }

        let response = sandbox.outbound.send(request, self.reach).await?;
        if !headers::has_plain_framing(response.headers()) {
            return Err(Refusal::bad_reply("the upstream used a Transfer-Encoding other than `chunked`"));
        }
        match scrubber {
            Some(scrubber) => scrubber.response(response).map_err(|error| Refusal::upstream(&error)),
            None => Ok(response),
        }
    }
}
