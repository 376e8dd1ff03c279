//! Secrets: a value, the hosts that it may go to, and the way in which it is put into a request.

mod headers;
mod settings;
mod signing;

use std::fmt;

pub use headers::{HeaderRules, Piece, is_credential, pieces, secrets_in};
use serde::{Deserialize, Serialize};
pub use settings::{ClientAuth, SecretKind, SecretSettings};
pub use signing::{ServiceAccount, SigningFailed, SigningKey};

use crate::{Invalid, limits, validate};

/// What a sandbox holds where a program expects the secret `name`.
pub fn placeholder(name: &str) -> String {
    format!("pinfold-placeholder-{name}")
}

/// Names appear in URLs, policies and placeholders, so they need no escaping anywhere.
pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    validate::name(field, name)?;
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if !plain || name.starts_with(['.', '-']) {
        return Err(Invalid::new(field, "must be letters, digits, `_`, `.` and `-`, and not start with `.` or `-`"));
    }
    Ok(())
}

/// A value in the clear. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SecretValue(String);

impl SecretValue {
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The value of an `aws_sigv4` secret: the secret access key and, after white space, any session token.
    pub fn aws_keys(&self) -> Option<(&str, Option<&str>)> {
        let mut words = self.0.split_ascii_whitespace();
        let keys = (words.next()?, words.next());
        let printable = self.0.bytes().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
        (printable && words.next().is_none()).then_some(keys)
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretValue(..)")
    }
}

/// How a value becomes a credential. It holds nothing secret.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Scheme {
    #[default]
    Bearer,
    Basic {
        username: String,
    },
    Header {
        header: String,
        prefix: String,
    },
    Text,
    AwsSigv4(AwsKey),
    Oauth2(Oauth2Client),
    GithubApp(GithubApp),
    GoogleServiceAccount(GoogleGrant),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AwsKey {
    pub access_key_id: String,
    pub region: Option<String>,
    pub service: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Oauth2Client {
    pub client_id: String,
    pub token_url: String,
    pub client_auth: ClientAuth,
    pub scopes: Vec<String>,
    pub audience: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GithubApp {
    pub app_id: String,
    pub installation_id: Option<u64>,
    /// Without a final slash.
    pub api_url: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GoogleGrant {
    /// Takes the place of the key file's `token_uri`.
    pub token_url: Option<String>,
    pub scopes: Vec<String>,
    pub subject: Option<String>,
}

/// A secret as a worker needs it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret {
    pub name: String,
    /// Host patterns, as in policies.
    pub hosts: Vec<String>,
    pub env: Option<String>,
    pub scheme: Scheme,
    /// `None` if the server cannot decrypt it.
    pub value: Option<SecretValue>,
    /// Rises each time that the secret is set.
    pub version: i64,
}

impl Secret {
    /// Checks everything that can be checked without a request. No refusal quotes what it was given.
    pub fn new(name: &str, settings: &SecretSettings, value: SecretValue) -> Result<Self, Invalid> {
        check_name("name", name)?;
        let scheme = settings.scheme()?;
        check_value(&scheme, &value)?;
        let (hosts, env) = (settings.hosts.clone(), settings.env.clone());
        Ok(Self { name: name.to_owned(), hosts, env, scheme, value: Some(value), version: 0 })
    }
}

fn check_value(scheme: &Scheme, value: &SecretValue) -> Result<(), Invalid> {
    let refuse = |reason| Err(Invalid::new("value", reason));
    let text = value.expose();
    validate::text("value", text, limits::SECRET_VALUE_BYTES)?;
    match scheme {
        _ if text.is_empty() => refuse("must not be empty"),
        Scheme::GithubApp(_) => SigningKey::parse(text).map(drop),
        Scheme::GoogleServiceAccount(_) => ServiceAccount::parse(text).map(drop),
        Scheme::AwsSigv4(_) if value.aws_keys().is_some() => Ok(()),
        Scheme::AwsSigv4(_) => refuse("must be the secret access key, and after a space the session token if any"),
        _ if text.chars().any(char::is_control) => {
            refuse("must not contain line breaks or other control characters; does it end in a newline?")
        }
        Scheme::Bearer | Scheme::Header { .. } | Scheme::Text if !text.is_ascii() || text.trim_ascii() != text => {
            refuse("goes into a header, so it must be ASCII with no space at either end")
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn secret(mut settings: Value, value: &str) -> Result<Secret, Invalid> {
        settings.as_object_mut().unwrap().entry("hosts").or_insert(json!(["api.example.com"]));
        Secret::new("ci", &serde_json::from_value(settings).unwrap(), SecretValue::new(value))
    }

    #[test]
    fn a_refusal_names_the_field_and_never_quotes_the_value() {
        let oauth2 = |url: &str| json!({"kind": "oauth2", "client_id": "id", "token_url": url});
        for (settings, value, field) in [
            (json!({}), "", "value"),
            (json!({}), "hunter2\n", "value"),
            (json!({}), " hunter2", "value"),
            (json!({}), &"hunter2".repeat(limits::SECRET_VALUE_BYTES), "value"),
            (json!({"hosts": []}), "hunter2", "hosts"),
            (json!({"hosts": ["*"]}), "hunter2", "hosts[0]"),
            (json!({"hosts": ["a.example.com", "https://hunter2/"]}), "hunter2", "hosts[1]"),
            (json!({"env": "A=hunter2"}), "hunter2", "env"),
            (json!({"username": "me"}), "hunter2", "username"),
            (json!({"kind": "basic"}), "hunter2", "username"),
            (json!({"kind": "basic", "username": "me:hunter2"}), "hunter2", "username"),
            (json!({"kind": "header", "header": "X Key"}), "hunter2", "header"),
            (json!({"kind": "header", "header": "Host"}), "hunter2", "header"),
            (json!({"kind": "header", "header": "X-Key", "prefix": "a\r\n"}), "hunter2", "prefix"),
            (json!({"kind": "header", "header": "X-Key"}), "hunter2\r\nX-Admin: 1", "value"),
            (json!({"kind": "aws_sigv4", "access_key_id": "AKID", "region": "a/b"}), "hunter2", "region"),
            (json!({"kind": "aws_sigv4", "access_key_id": "AKID"}), "hunter2 and more", "value"),
            (oauth2("http://id.example.com/token"), "hunter2", "token_url"),
            (oauth2("https://id:hunter2@id.example.com/token"), "hunter2", "token_url"),
            (json!({"kind": "github_app", "app_id": "7"}), "hunter2", "value"),
            (json!({"kind": "google_service_account"}), r#"{"client_email": ["hunter2"]}"#, "value"),
            (json!({"kind": "google_service_account", "scopes": ["a b"]}), "hunter2", "scopes[0]"),
        ] {
            let refusal = secret(settings.clone(), value).unwrap_err();
            assert_eq!(refusal.field, field, "{settings}");
            assert!(!refusal.to_string().contains("hunter2"), "{refusal}");
        }
    }

    #[test]
    fn a_secret_travels_as_json_and_hides_in_logs() {
        let secret = secret(json!({"kind": "aws_sigv4", "access_key_id": "AKID"}), "hunter2\nsession").unwrap();
        assert_eq!(serde_json::from_value::<Secret>(json!(secret)).unwrap(), secret);
        assert!(!format!("{secret:?}").contains("hunter2"));
        assert_eq!(secret.value.unwrap().aws_keys(), Some(("hunter2", Some("session"))));
    }
}
