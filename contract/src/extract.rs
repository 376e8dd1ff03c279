//! Extractors that refuse bad input with a [`Problem`] that names the field.

use std::time::Duration;

use aws_lc_rs::digest;
use axum::{
    body::{Body, Bytes},
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, header, request::Parts},
    response::{IntoResponse, Response},
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use pinfold_domain::{Invalid, TextMap, limits, validate};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Code, Problem};

const BODY_DEADLINE: Duration = Duration::from_secs(60);
const LARGE_DATA: &str = "send large data to `/files`";

/// A JSON body, whatever the `Content-Type` says. No body counts as `{}`, and a byte order mark is skipped.
pub struct Json<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let body = read_body(request.into_body(), limits::JSON_BODY_BYTES, LARGE_DATA).await?;
        if validate::json_values(&body) > limits::JSON_BODY_VALUES {
            let detail = format!("this body is limited to {} JSON values; {LARGE_DATA}", limits::JSON_BODY_VALUES);
            return Err(Problem::new(Code::BodyTooLarge, detail));
        }
        parse_json(&body).map(Self)
    }
}

/// As [`Json`], with any number of values, for a body whose bulk is kept as text.
pub struct RawJson<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for RawJson<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        parse_json(&read_body(request.into_body(), limits::JSON_BODY_BYTES, LARGE_DATA).await?).map(Self)
    }
}

/// A whole body of at most `limit` bytes. `remedy` is for the sender of a larger one.
pub async fn read_body(body: Body, limit: usize, remedy: &str) -> Result<Bytes, Problem> {
    match tokio::time::timeout(BODY_DEADLINE, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            Err(Problem::new(Code::BodyTooLarge, format!("this body is limited to {limit} bytes; {remedy}")))
        }
        Ok(Err(error)) => Err(Problem::new(Code::MalformedRequest, format!("the body was cut off: {error}"))),
        Err(_) => Err(Problem::new(Code::RequestTimeout, format!("the body took over {BODY_DEADLINE:?} to arrive"))),
    }
}

/// The body of a POST that takes none, so that a field is refused and not ignored.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoFields {}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let malformed = |why: &dyn std::fmt::Display| {
        Problem::new(Code::MalformedRequest, format!("the body is not a valid UTF-8 JSON object: {why}"))
    };
    let body = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body);
    let body = match body.trim_ascii_start().first() {
        None => b"{}",
        Some(b'{') => body,
        Some(_) => return Err(malformed(&"it must start with `{`")),
    };
    let mut reader = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut reader)
        .map_err(|error| if error.inner().is_data() { invalid_field(&error) } else { malformed(error.inner()) })?;
    reader.end().map_err(|error| malformed(&error))?;
    Ok(value)
}

/// As [`parse_json`], for a body that was first read whole.
pub fn parse_value<T: DeserializeOwned>(body: serde_json::Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(body).map_err(|error| invalid_field(&error))
}

fn invalid_field<E: std::fmt::Display>(error: &serde_path_to_error::Error<E>) -> Problem {
    // Serde quotes the offending text, which may be megabytes long.
    let clip = |mut text: String| {
        text.truncate(text.floor_char_boundary(512));
        text
    };
    let cause = clip(error.inner().to_string());
    match error.path().iter().next() {
        Some(_) => Invalid::new(clip(error.path().to_string()), format!("is not accepted: {cause}")).into(),
        None => Problem::new(Code::InvalidRequest, cause),
    }
}

fn query_pairs(parts: &Parts) -> Result<form_urlencoded::Parse<'_>, Problem> {
    let query = parts.uri.query().unwrap_or_default();
    // The parser would replace such bytes, and a file would be written under another name.
    if percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
        return Err(Problem::new(Code::InvalidRequest, "the query is not UTF-8 once its percent signs are decoded"));
    }
    Ok(form_urlencoded::parse(query.as_bytes()))
}

fn parse_query<T: DeserializeOwned>(pairs: form_urlencoded::Parse<'_>) -> Result<T, Problem> {
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs)).map_err(|error| invalid_field(&error))
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parse_query(query_pairs(parts)?).map(Self)
    }
}

/// A query that may also hold any number of `label=key=value` filters.
pub struct LabelQuery<T> {
    pub labels: TextMap,
    pub rest: T,
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for LabelQuery<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let (filters, rest): (Vec<_>, Vec<_>) = query_pairs(parts)?.partition(|(name, _)| name == "label");
        let mut labels = TextMap::new();
        for (_, filter) in filters {
            let (key, value) = filter.split_once('=').ok_or_else(|| Invalid::new("label", "must be `key=value`"))?;
            if labels.insert(key.to_owned(), value.to_owned()).is_some_and(|earlier| earlier != value) {
                return Err(Invalid::new("label", "gives one key two values, and every filter must match").into());
            }
        }
        validate::labels("label", &labels)?;
        let rest = form_urlencoded::Serializer::new(String::new()).extend_pairs(rest).finish();
        Ok(Self { labels, rest: parse_query(form_urlencoded::parse(rest.as_bytes()))? })
    }
}

/// Ids in the path. One that is malformed names nothing, so it is 404.
pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        match axum::extract::Path::from_request_parts(parts, state).await {
            Ok(axum::extract::Path(ids)) => Ok(Self(ids)),
            Err(rejection) => Err(Problem::new(Code::NotFound, rejection.body_text())),
        }
    }
}

/// The `Idempotency-Key` header, if there is one.
pub struct IdempotencyKey(pub Option<String>);

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Some(value) = parts.headers.get("idempotency-key") else { return Ok(Self(None)) };
        match value.to_str() {
            Ok(key) if (1..=limits::IDEMPOTENCY_KEY_BYTES).contains(&key.len()) => Ok(Self(Some(key.to_owned()))),
            _ => {
                let reason = format!("must be 1 to {} ASCII characters", limits::IDEMPOTENCY_KEY_BYTES);
                Err(Invalid::new("Idempotency-Key", reason).into())
            }
        }
    }
}

/// The server as this caller reaches it, such as `https://pinfold.example.com`. The caller chooses it, so it belongs
/// only in the reply.
pub struct Origin(pub String);

impl<S: Sync> FromRequestParts<S> for Origin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let first = |name: &str| Some(parts.headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
        let host = first("x-forwarded-host").or(first("host")).or(parts.uri.authority().map(|it| it.as_str()));
        let scheme = if first("x-forwarded-proto") == Some("https") { "https" } else { "http" };
        Ok(Self(host.map(|host| format!("{scheme}://{host}")).unwrap_or_default()))
    }
}

/// The credential in `Authorization: Bearer`.
pub fn bearer(headers: &HeaderMap) -> Result<&str, Problem> {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match value.and_then(|value| value.split_once(' ')) {
        Some((scheme, credential)) if scheme.eq_ignore_ascii_case("bearer") => Ok(credential.trim()),
        _ => Err(Problem::new(Code::Unauthenticated, "send a credential as `Authorization: Bearer ...`")),
    }
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest::digest(&digest::SHA256, bytes).as_ref());
    hash
}

/// A digest of a parsed request, so that spacing and the order of fields make no difference.
pub fn fingerprint(request: &impl Serialize) -> Result<[u8; 32], Problem> {
    serde_json::to_vec(request).map(|json| sha256(&json)).map_err(|error| Problem::internal(&error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::CreateSandbox;

    #[test]
    fn bodies_as_editors_save_them_are_read() {
        for body in ["", " \r\n", "\u{feff}{\r\n  \"name\": null\r\n}\r\n"] {
            assert!(parse_json::<CreateSandbox>(body.as_bytes()).is_ok(), "{body:?}");
        }
    }

    #[test]
    fn a_bad_value_is_refused_with_the_field_at_fault() {
        let problem = parse_value::<CreateSandbox>(serde_json::json!({"ttl_seconds": "soon"})).err().unwrap();
        assert_eq!((problem.status, problem.field.as_deref()), (422, Some("ttl_seconds")));
    }

    #[test]
    fn a_bad_body_is_refused_with_the_field_at_fault() {
        for (body, status, field) in [
            (r#"{"resources": {"gpus": 1}}"#, 422, Some("resources.gpus")),
            (r#"{"ttl_seconds": "soon"}"#, 422, Some("ttl_seconds")),
            (r#"{"name": "a""#, 400, None),
            ("{} {}", 400, None),
            ("[]", 400, None),
        ] {
            let problem = parse_json::<CreateSandbox>(body.as_bytes()).err().unwrap();
            assert_eq!((problem.status, problem.field.as_deref()), (status, field), "{body}");
        }
    }
}
