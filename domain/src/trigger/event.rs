//! From a request's headers and raw body to an event whose signature has been checked.

use serde_json::Value;
use url::form_urlencoded;

use super::TriggerKind;
use crate::{
    limits::JSON_BODY_VALUES,
    secret::SecretValue,
    validate,
    webhook::signature::{Message, REPLAY_WINDOW, is_signed_by_github},
};

const ID_BYTES: usize = 255;
const NAME_BYTES: usize = 255;

/// Why a request is not taken for an event of the trigger's sender. It quotes nothing of the request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("the header `{0}` is missing or malformed; check the trigger's kind, and that the sender has its secret")]
    Header(&'static str),
    #[error("the signature does not match; sign the exact bytes of the body with the trigger's secret")]
    Signature,
    #[error("`webhook-timestamp` is more than {REPLAY_WINDOW:?} from the server's clock; sign each attempt afresh")]
    Stale,
    #[error("this body is limited to {JSON_BODY_VALUES} JSON values; have the task fetch what is large")]
    TooManyValues,
}

/// What a request's headers claim. Reading them first spares reading a body that nothing could make good.
#[derive(Debug, Clone)]
pub struct Signed {
    id: String,
    signature: String,
    scheme: Scheme,
}

#[derive(Debug, Clone)]
enum Scheme {
    Standard { timestamp: String },
    Github { event: String },
}

#[derive(Debug, Clone)]
pub struct Event {
    /// The sender's id for the delivery.
    pub id: String,
    /// Such as `pull_request.opened`.
    pub name: Option<String>,
    /// What the task gets.
    pub payload: Vec<u8>,
    /// Null if the payload is not JSON.
    pub json: Value,
}

impl Signed {
    pub fn read<'a>(kind: TriggerKind, header: impl Fn(&str) -> Option<&'a str>) -> Result<Self, Rejection> {
        let needed = |name: &'static str, most: usize| {
            // Svix, on which the standard is based, still sends its own prefix.
            let value = header(name).or_else(|| header(&name.replace("webhook-", "svix-")));
            value.filter(|value| (1..=most).contains(&value.len())).map(str::to_owned).ok_or(Rejection::Header(name))
        };
        Ok(if kind == TriggerKind::Github {
            Self {
                signature: needed("x-hub-signature-256", 128)?,
                id: needed("x-github-delivery", ID_BYTES)?,
                scheme: Scheme::Github { event: needed("x-github-event", NAME_BYTES)? },
            }
        } else {
            Self {
                signature: needed("webhook-signature", 4096)?,
                id: needed("webhook-id", ID_BYTES)?,
                scheme: Scheme::Standard { timestamp: needed("webhook-timestamp", 20)? },
            }
        })
    }

    /// Nothing parses the body before its signature has been checked. `now` is in seconds since 1970.
    pub fn verify(self, body: &[u8], secrets: &[SecretValue], now: i64) -> Result<Event, Rejection> {
        let payload = match &self.scheme {
            Scheme::Standard { timestamp } => {
                let message = Message { id: &self.id, timestamp, body };
                if !message.is_signed(&self.signature, secrets) {
                    return Err(Rejection::Signature);
                }
                message.is_fresh(now).then(|| body.to_vec()).ok_or(Rejection::Stale)?
            }
            Scheme::Github { .. } if is_signed_by_github(&self.signature, body, secrets) => without_form(body),
            Scheme::Github { .. } => return Err(Rejection::Signature),
        };
        let json = payload.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&payload);
        if matches!(json.trim_ascii_start().first(), Some(b'{' | b'['))
            && validate::json_values(json) > JSON_BODY_VALUES
        {
            return Err(Rejection::TooManyValues);
        }
        let json: Value = serde_json::from_slice(json).unwrap_or_default();
        let name = match (self.scheme, json["action"].as_str()) {
            (Scheme::Standard { .. }, _) => json["type"].as_str().map(str::to_owned),
            (Scheme::Github { event }, Some(action)) => Some(format!("{event}.{action}")),
            (Scheme::Github { event }, None) => Some(event),
        };
        let name = name.map(|name| name[..name.floor_char_boundary(NAME_BYTES)].replace('\0', "\u{fffd}"));
        Ok(Event { id: self.id, name, payload, json })
    }
}

/// By default GitHub sends its JSON as the one field of a form. The body says so, because the content type is unsigned.
fn without_form(body: &[u8]) -> Vec<u8> {
    let field = form_urlencoded::parse(body).next().filter(|_| body.starts_with(b"payload="));
    field.map_or_else(|| body.to_vec(), |(_, json)| json.into_owned().into_bytes())
}
