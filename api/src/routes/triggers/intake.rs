//! Where senders post their deliveries. The signature is the only credential.

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use chrono::Utc;
use pinfold_contract::{
    Code, Problem,
    audit::trace_id,
    extract::{Json, Path, read_body},
    observe::traceparent,
    trigger::TriggerReceipt,
};
use pinfold_domain::{
    TextMap, TriggerId,
    trigger::{BODY_BYTES, Definition, Event, Rejection, Signed, TriggerKind, TriggerOutcome, vars},
};
use pinfold_store::{
    Scope,
    tasks::NewTask,
    triggers::{Arrival, Settled, TriggerRow, Wanted},
};
use tracing::Instrument;

use super::save::plan;
use crate::{
    App,
    error::{ApiError, ApiResult, refuse},
};

/// Deliver an event to a trigger
///
/// It takes no API key, but a Standard Webhooks or GitHub signature, as the trigger's kind says.
#[utoipa::path(post, path = "/v1/hooks/{id}", tag = "triggers", security(()), params(("id" = TriggerId, Path)),
    request_body(content = Object, content_type = "application/json"),
    responses(
        (status = 202, description = "The delivery has a task, new or from before", body = TriggerReceipt),
        (status = 200, description = "The trigger does not want this event", body = TriggerReceipt),
    ))]
pub async fn deliver_to_trigger(
    State(app): State<App>,
    Path(id): Path<TriggerId>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<(StatusCode, Json<TriggerReceipt>)> {
    let trigger = app.store.trigger(&id).await?.filter(|row| row.definition.kind != TriggerKind::Cron);
    let trigger = trigger.ok_or_else(|| no_such_trigger(&id))?;
    let event = verified(&app, &trigger, &headers, body).await?;
    // A task of its own, because GitHub hangs up after ten seconds and never tries again.
    let taken = tokio::spawn(take(app, trigger, event, headers).in_current_span());
    let Settled { outcome, task, reason } = taken.await.map_err(|panic| Problem::internal(&panic))??;
    let status = if task.is_some() { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok((status, Json(TriggerReceipt { task_id: task, outcome, reason })))
}

fn no_such_trigger(id: &TriggerId) -> Problem {
    Problem::new(Code::NotFound, format!("no trigger {id} takes deliveries; check the URL"))
}

async fn verified(app: &App, trigger: &TriggerRow, headers: &HeaderMap, body: Body) -> ApiResult<Event> {
    let verdict = match Signed::read(trigger.definition.kind, |name| headers.get(name)?.to_str().ok()) {
        Ok(signed) => {
            let body = read_body(body, BODY_BYTES, "have the task fetch what is large").await?;
            let secrets = app.store.signing_secrets(trigger.id.as_str()).await?;
            let secrets = secrets.map_err(|unreadable| Problem::internal(&unreadable))?;
            signed.verify(&body, &secrets, Utc::now().timestamp())
        }
        Err(rejection) => Err(rejection),
    };
    match verdict {
        Ok(event) => Ok(event),
        Err(rejection) => {
            app.store.log_rejection(&trigger.id, &rejection).await?;
            let code = if rejection == Rejection::TooManyValues { Code::BodyTooLarge } else { Code::BadSignature };
            refuse(code, rejection.to_string())
        }
    }
}

async fn take(app: App, trigger: TriggerRow, event: Event, headers: HeaderMap) -> ApiResult<Settled> {
    let scope = app.store.team_scope(&trigger.team_id).await?.traced(trace_id(&headers));
    let ignored = trigger.definition.why_ignored(&event);
    let planned = match ignored {
        None => Some(task_for(&app, &scope, &trigger.definition, &event).await),
        Some(_) => None,
    };
    let wanted = match &planned {
        Some(Ok((task, vars))) => Wanted::Start { task, vars },
        Some(Err(ApiError(problem))) => Wanted::Refuse(&problem.detail),
        None => Wanted::Ignore(ignored.as_deref().unwrap_or_default()),
    };
    let arrival = Arrival { trigger: &trigger.id, event: &event, traceparent: traceparent(&headers) };
    let settled = app.store.settle(&scope, arrival, wanted).await?.ok_or_else(|| no_such_trigger(&trigger.id))?;
    match (settled.outcome, planned) {
        (TriggerOutcome::Refused, Some(Err(problem))) => Err(problem),
        (TriggerOutcome::Refused, _) => refuse(Code::QuotaExceeded, settled.reason.unwrap_or_default()),
        _ => Ok(settled),
    }
}

async fn task_for(app: &App, scope: &Scope, definition: &Definition, event: &Event) -> ApiResult<(NewTask, TextMap)> {
    let values = vars::values(&definition.vars, &event.json)?;
    let task = vars::fill(&definition.task, &values)?;
    Ok((plan(app, scope, task).await?, values))
}
