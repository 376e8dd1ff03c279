//! Creating, reading and cancelling tasks.

use std::time::Duration;

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use pinfold_contract::{
    Chain, Code, Page, PageQuery, Problem,
    extract::{IdempotencyKey, Json, LabelQuery, NoFields, Path, Query},
    observe::traceparent,
    task::{CreateTask, LogQuery, Task, TaskQuery, TaskState, TaskSummary},
};
use pinfold_domain::{Invalid, TaskId, validate};
use pinfold_fleet::data::{DataError, Log};
use pinfold_store::{
    Scope,
    tasks::{QueueFull, TaskFilter, TaskOrigin, TaskRow},
};
use utoipa_axum::{router::OpenApiRouter, routes};

pub(crate) use self::plan::plan;
use crate::{
    App,
    auth::{Member, Viewer},
    error::{ApiError, ApiResult},
    idempotency::{self, KeyHeader},
    paging::{page_of, page_request},
};

mod plan;
mod view;

/// How long a cancel waits for the task to end, and how often it looks.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);
const CANCEL_POLL: Duration = Duration::from_millis(100);

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_task, list_tasks))
        .routes(routes!(get_task))
        .routes(routes!(read_task_logs))
        .routes(routes!(cancel_task))
}

impl From<QueueFull> for ApiError {
    fn from(full: QueueFull) -> Self {
        Self(Problem::new(Code::QuotaExceeded, full.to_string()))
    }
}

pub(crate) async fn find_task(app: &App, scope: &Scope, id: &TaskId) -> ApiResult<TaskRow> {
    Ok(app.store.begin(scope).await?.task(id).await?.ok_or_else(|| Problem::no_such("task", id))?)
}

/// The task is read before its steps, so a task that has ended never shows a step that has not.
async fn whole_task(app: &App, scope: &Scope, id: &TaskId) -> ApiResult<Task> {
    let mut tx = app.store.begin(scope).await?;
    let row = tx.task(id).await?.ok_or_else(|| Problem::no_such("task", id))?;
    let steps = tx.task_steps(&row).await?;
    Ok(view::task(row, steps))
}

/// Queue a task
#[utoipa::path(post, path = "/v1/tasks", tag = "tasks", params(KeyHeader), request_body = CreateTask,
    responses((status = 202, description = "It runs when its turn comes", body = Task)))]
async fn create_task(
    Member(scope): Member,
    State(app): State<App>,
    key: IdempotencyKey,
    headers: HeaderMap,
    Json(request): Json<CreateTask>,
) -> ApiResult<(StatusCode, Json<Task>)> {
    let attempt = idempotency::attempt("tasks", key, &request)?;
    let task = plan(&app, &scope, request).await?;
    let mut tx = app.store.begin_exclusive(&scope).await?;
    if let Some(earlier) = tx.earlier(attempt.as_ref()).await? {
        drop(tx);
        let id = String::from_utf8_lossy(&idempotency::outcome(earlier)?).parse::<TaskId>();
        let id = id.map_err(|error| Problem::internal(&error))?;
        return Ok((StatusCode::ACCEPTED, Json(whole_task(&app, &scope, &id).await?)));
    }
    tx.admit_work().await?.map_err(|refusal| super::budgets::explain(&refusal))?;
    let row = tx.create_task(&task, TaskOrigin { traceparent: traceparent(&headers), ..Default::default() }).await??;
    tx.remember(attempt.as_ref(), row.id.as_str().as_bytes()).await?;
    let steps = tx.task_steps(&row).await?;
    tx.commit().await?;
    app.store.flush_outbox();
    Ok((StatusCode::ACCEPTED, Json(view::task(row, steps))))
}

/// List the team's tasks, newest first
#[utoipa::path(get, path = "/v1/tasks", tag = "tasks",
    params(TaskQuery, ("label" = Option<Vec<String>>, Query, description = "`key=value`; every one must match")),
    responses((status = 200, body = Page<TaskSummary>)))]
async fn list_tasks(
    Viewer(scope): Viewer,
    State(app): State<App>,
    LabelQuery { labels, rest }: LabelQuery<TaskQuery>,
) -> ApiResult<Json<Page<TaskSummary>>> {
    let TaskQuery { state, name, trigger_id, limit, cursor } = rest;
    let states = state.iter().flat_map(|states| states.split(',')).map(str::parse::<TaskState>);
    let states =
        states.collect::<Result<_, _>>().map_err(|error| Invalid::new("state", format!("is not accepted: {error}")))?;
    name.as_deref().map(|name| validate::name("name", name)).transpose()?;
    let filter = TaskFilter { states, name, trigger: trigger_id, labels };
    let page = page_request(&PageQuery { limit, cursor })?;
    Ok(page_of(app.store.begin(&scope).await?.tasks(&filter, &page).await?, view::summary))
}

/// Get a task and its steps, also after it has ended
#[utoipa::path(get, path = "/v1/tasks/{id}", tag = "tasks", params(("id" = TaskId, Path)),
    responses((status = 200, body = Task)))]
async fn get_task(Viewer(scope): Viewer, State(app): State<App>, Path(id): Path<TaskId>) -> ApiResult<Json<Task>> {
    whole_task(&app, &scope, &id).await.map(Json)
}

/// Read what a task's steps have printed
///
/// With `follow=true` the body ends when the task has. If it breaks off, ask again with the bytes read as `offset`.
#[utoipa::path(get, path = "/v1/tasks/{id}/logs", tag = "tasks", params(("id" = TaskId, Path), LogQuery),
    responses((status = 200, description = "The log", body = String, content_type = "text/plain")))]
async fn read_task_logs(
    Viewer(scope): Viewer,
    State(app): State<App>,
    Path(id): Path<TaskId>,
    Query(query): Query<LogQuery>,
) -> ApiResult<Response> {
    let task = find_task(&app, &scope, &id).await?;
    log_response(app.fleet.log(&task.tenant_id, &task.team_id, id.as_str()), query).await
}

pub(crate) async fn log_response(log: Log, LogQuery { offset, follow }: LogQuery) -> ApiResult<Response> {
    let text = match log.read(offset, follow).await {
        Ok(text) => text,
        Err(DataError::Refused(problem)) => return Err(problem.into()),
        Err(DataError::Store(error)) => return Err(error.into()),
        Err(other) => return Err(Problem::internal(&other).into()),
    };
    let text = futures::TryStreamExt::inspect_err(text, |error| {
        tracing::warn!(error = %Chain(error), "a log was cut off");
    });
    let headers = [
        (header::CONTENT_TYPE, "text/plain; charset=utf-8"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "sandbox"),
    ];
    Ok((headers, [("x-accel-buffering", "no")], Body::from_stream(text)).into_response())
}

/// Cancel a task, in whatever state it is
///
/// Answers once the task has ended, or after ten seconds. A task that has ended already keeps its state.
#[utoipa::path(post, path = "/v1/tasks/{id}/cancel", tag = "tasks", params(("id" = TaskId, Path)),
    responses((status = 200, body = Task)))]
async fn cancel_task(
    Member(scope): Member,
    State(app): State<App>,
    Path(id): Path<TaskId>,
    _: Json<NoFields>,
) -> ApiResult<Json<Task>> {
    let mut tx = app.store.begin(&scope).await?;
    let task = tx.task(&id).await?.ok_or_else(|| Problem::no_such("task", &id))?;
    tx.cancel_task(&task).await?;
    tx.commit().await?;
    app.store.flush_outbox();
    let deadline = tokio::time::Instant::now() + CANCEL_PATIENCE;
    while !find_task(&app, &scope, &id).await?.state.has_ended() && tokio::time::Instant::now() < deadline {
        tokio::time::sleep(CANCEL_POLL).await;
    }
    whole_task(&app, &scope, &id).await.map(Json)
}
