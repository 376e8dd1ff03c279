//! Signing a browser in and out.

use std::time::Duration;

use axum::{
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{AppendHeaders, IntoResponse, Redirect},
};
use pinfold_contract::{
    Code, Problem,
    extract::{Json, bearer, sha256},
    session::{Session, SessionTeam, SignIn, SignInLink},
};
use pinfold_domain::{ApiKey, Invalid};
use pinfold_store::sign_ins::{Proof, SignedInTeam, TokenHash};
use url::form_urlencoded;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    App, Oidc,
    auth::{Caller, authenticate},
    error::{ApiError, ApiResult, refuse},
    oidc::Login,
    session::{Browser, Cookie, SESSION_LIFE, new_token, sign_in_link},
};

/// Signing in to more drops the oldest.
const TEAMS: usize = 200;
/// How long a person may take at the identity provider.
const LOGIN_LIFE: Duration = Duration::from_secs(600);
const NO_STORE: (header::HeaderName, &str) = (header::CACHE_CONTROL, "no-store");

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(get_session, sign_in, sign_out))
        .routes(routes!(create_sign_in_link))
        .routes(routes!(begin_oidc_sign_in))
        .routes(routes!(finish_oidc_sign_in))
}

/// Get the browser's session, or how it can sign in
#[utoipa::path(get, path = "/v1/session", tag = "session", security(()), responses((status = 200, body = Session)))]
async fn get_session(State(app): State<App>, browser: Browser) -> ApiResult<impl IntoResponse> {
    Ok(([NO_STORE], view(&app, browser.session()).await?))
}

async fn view(app: &App, session: Option<TokenHash>) -> ApiResult<Json<Session>> {
    let (teams, operator) = match session {
        Some(session) => (
            app.store.session_teams(&session, None).await?,
            app.store.session_is_operators(&session, &app.keys.operator_proof()).await?,
        ),
        None => (Vec::new(), false),
    };
    let signed_in = operator || !teams.is_empty();
    let team = |SignedInTeam { scope, name, key_name }| SessionTeam {
        id: scope.team().clone(),
        name,
        tenant_id: scope.tenant().clone(),
        role: scope.role(),
        key_name,
    };
    Ok(Json(Session {
        signed_in,
        oidc: provider(app).is_ok(),
        operator,
        trace_url: app.trace_url.clone().filter(|_| signed_in),
        teams: teams.into_iter().map(team).collect(),
    }))
}

/// Sign in with a key or a one-time link, or add a team to the session
///
/// It sets a cookie that every route but those of ports accepts, with `Pinfold-Team` choosing a team or `operator`.
/// This, and every other request that changes something with the cookie, needs `Pinfold-Csrf: 1`.
#[utoipa::path(post, path = "/v1/session", tag = "session", security(()), request_body = SignIn,
    responses((status = 200, body = Session)))]
async fn sign_in(
    State(app): State<App>,
    browser: Browser,
    Json(request): Json<SignIn>,
) -> ApiResult<impl IntoResponse> {
    browser.check_origin(&Method::POST)?;
    // Always a new one, so that a cookie which somebody else has planted gains nothing.
    let token = new_token();
    let session = sha256(token.as_bytes());
    match (request.api_key.as_deref().map(str::trim), request.link) {
        (Some(key), None) if app.keys.is_operator(key) => {
            app.store.add_sign_in(&session, false, &Proof::Operator(app.keys.operator_proof()), SESSION_LIFE).await?;
        }
        (Some(key), None) => {
            require_key(&app, key)?;
            let scope = authenticate(&app, key, None).await?;
            app.rates.admit(&scope).await?;
            app.store.add_sign_in(&session, false, &Proof::Team(scope), SESSION_LIFE).await?;
        }
        (None, Some(link)) => {
            if !app.store.redeem_link(&sha256(link.as_bytes()), &session, SESSION_LIFE).await? {
                let why = "this link has been used or is too old; `pinfold console` prints another";
                return refuse(Code::Unauthenticated, why);
            }
        }
        _ => return Err(Invalid::new("api_key", "or `link` is needed, and not both").into()),
    }
    if let Some(old) = browser.session() {
        app.store.carry_session(&old, &session, TEAMS - 1).await?;
    }
    Ok(([browser.set(Cookie::Session, &token, SESSION_LIFE)], view(&app, Some(session)).await?))
}

/// Sign out of every team
#[utoipa::path(delete, path = "/v1/session", tag = "session", security(()), responses((status = 204)))]
async fn sign_out(State(app): State<App>, browser: Browser) -> ApiResult<impl IntoResponse> {
    browser.check_origin(&Method::DELETE)?;
    if let Some(session) = browser.session() {
        app.store.end_session(&session).await?;
    }
    Ok((StatusCode::NO_CONTENT, [browser.set(Cookie::Session, "", Duration::ZERO)]))
}

/// Get a link that signs one browser in as the caller, within an hour
#[utoipa::path(post, path = "/v1/session/links", tag = "session", responses((status = 201, body = SignInLink)))]
async fn create_sign_in_link(
    caller: Caller,
    State(app): State<App>,
    headers: HeaderMap,
) -> ApiResult<(StatusCode, Json<SignInLink>)> {
    require_key(&app, bearer(&headers)?)?;
    let proof = match caller {
        Caller::Operator => Proof::Operator(app.keys.operator_proof()),
        Caller::Team(scope) => Proof::Team(scope),
    };
    Ok((StatusCode::CREATED, Json(sign_in_link(&app.store, &[proof]).await?)))
}

/// A session would outlast a JWT or another session, so neither can be exchanged for one.
fn require_key(app: &App, credential: &str) -> ApiResult<()> {
    if ApiKey::parse(credential).is_some() || app.keys.is_operator(credential) {
        return Ok(());
    }
    refuse(Code::Unauthenticated, "this needs an API key, which is `pf_` and 40 hex digits, or the operator key")
}

fn provider(app: &App) -> ApiResult<&Oidc> {
    let unset = || Problem::new(Code::NotFound, "the operator has set no `--oidc-client-id`; sign in with a key");
    Ok(app.oidc.as_ref().filter(|oidc| oidc.signs_browsers_in()).ok_or_else(unset)?)
}

fn login(browser: &Browser, secret: &str) -> Login {
    Login::new(secret, format!("{}/v1/session/oidc/callback", browser.origin))
}

/// Back to the console, which shows the cause.
fn failed(ApiError(problem): ApiError) -> Redirect {
    let cause: String = form_urlencoded::byte_serialize(problem.detail.as_bytes()).collect();
    Redirect::to(&format!("/#error={}", cause.replace('+', "%20")))
}

/// Send the browser to the identity provider
#[utoipa::path(get, path = "/v1/session/oidc", tag = "session", security(()), responses((status = 303)))]
async fn begin_oidc_sign_in(State(app): State<App>, browser: Browser) -> Result<impl IntoResponse, Redirect> {
    let secret = new_token();
    let url = provider(&app).map_err(failed)?.authorization_url(&login(&browser, &secret)).await;
    let url = url.map_err(|problem| failed(problem.into()))?;
    Ok(([NO_STORE], [browser.set(Cookie::Login, &secret, LOGIN_LIFE)], Redirect::to(url.as_str())))
}

/// Where the identity provider sends the browser back
#[utoipa::path(get, path = "/v1/session/oidc/callback", tag = "session", security(()), responses((status = 303)))]
async fn finish_oidc_sign_in(
    State(app): State<App>,
    browser: Browser,
    uri: Uri,
) -> Result<impl IntoResponse, Redirect> {
    let token = admit(&app, &browser, uri.query().unwrap_or_default()).await.map_err(failed)?;
    let cookies = [browser.set(Cookie::Session, &token, SESSION_LIFE), browser.set(Cookie::Login, "", Duration::ZERO)];
    Ok(([NO_STORE], AppendHeaders(cookies), Redirect::to("/")))
}

/// Gives the new session's token.
async fn admit(app: &App, browser: &Browser, query: &str) -> ApiResult<String> {
    let field = |name: &str| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|pair| pair.1);
    let login = browser.get(Cookie::Login).map(|secret| login(browser, secret));
    let Some(login) = login.filter(|login| field("state").is_some_and(|state| state == login.state)) else {
        return refuse(Code::Unauthenticated, "this sign-in took too long or was begun in another browser; try again");
    };
    let Some(code) = field("code") else {
        let cause = field("error_description").or_else(|| field("error")).unwrap_or_default();
        return refuse(Code::Unauthenticated, format!("the identity provider refused: {cause:.200}"));
    };
    let person = provider(app)?.redeem(&login, &code).await?;
    let (token, mut admitted) = (new_token(), false);
    for (team, role) in person.grants.iter().take(TEAMS) {
        if let Some(scope) = app.store.admit_person(&person.subject, &person.name, team, *role).await? {
            app.store.add_sign_in(&sha256(token.as_bytes()), false, &Proof::Team(scope), SESSION_LIFE).await?;
            admitted = true;
        }
    }
    if admitted { Ok(token) } else { refuse(Code::Forbidden, "you have no role in any team; ask the operator") }
}
