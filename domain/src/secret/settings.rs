//! Everything about a secret but its value, as callers write it.

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use super::{AwsKey, GithubApp, GoogleGrant, Oauth2Client, Scheme};
use crate::{Invalid, limits, policy::HostPattern, text_enum, validate};

const GITHUB_API_URL: &str = "https://api.github.com";
const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// Headers that route or frame a request, which the proxy sets itself.
const RESERVED_HEADERS: [&str; 12] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

text_enum! {
    /// What the value is, and so how it is used.
    #[derive(Default)]
    SecretKind {
        /// A token, sent as `Authorization: Bearer`.
        #[default]
        Bearer = "bearer",
        /// A password, sent with `username` as `Authorization: Basic`.
        Basic = "basic",
        /// Text, sent in the header `header`.
        Header = "header",
        /// Text that any sandbox of the team may have put into a header of its own rules. No policy can name it.
        Text = "text",
        /// An AWS secret access key, which signs each request.
        AwsSigv4 = "aws_sigv4",
        /// An OAuth2 client secret, exchanged for access tokens.
        Oauth2 = "oauth2",
        /// A GitHub App's private key, exchanged for tokens that reach one repository.
        GithubApp = "github_app",
        /// A Google service account's JSON key file, exchanged for access tokens.
        GoogleServiceAccount = "google_service_account",
    }
}

text_enum! {
    /// Where an OAuth2 client's id and secret go in a token request.
    #[derive(Default)]
    ClientAuth {
        /// In `Authorization: Basic`.
        #[default]
        Basic = "basic",
        /// In the form.
        Body = "body",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SecretSettings {
    pub kind: SecretKind,
    /// The only hosts that the secret is sent to: names, or patterns such as `*.example.com`. For `text`,
    /// none means any.
    #[schema(required)]
    pub hosts: Vec<String>,
    /// A variable that holds a placeholder inside sandboxes.
    pub env: Option<String>,
    /// `basic`, which needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// `header`, which needs it: the header's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    /// `header`: text that goes before the value, with any space that should follow it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// `aws_sigv4`, which needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_key_id: Option<String>,
    /// `aws_sigv4`: the region to sign for. By default the request tells it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// `aws_sigv4`: the service to sign for. By default the request tells it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// `oauth2`, which needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    /// `oauth2`: `basic` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_auth: Option<ClientAuth>,
    /// `oauth2`, which needs it, and `google_service_account`, where the key file gives the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_url: Option<String>,
    /// `oauth2` and `google_service_account`, where the default is `cloud-platform`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scopes: Option<Vec<String>>,
    /// `oauth2`: for providers that ask for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<String>,
    /// `github_app`, which needs it: the app's id or client id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_id: Option<String>,
    /// `github_app`: by default it is looked up for each repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installation_id: Option<u64>,
    /// `github_app`: the API of a GitHub Enterprise server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_url: Option<String>,
    /// `google_service_account`: the user to act as, with domain-wide delegation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
}

impl SecretSettings {
    pub(super) fn scheme(&self) -> Result<Scheme, Invalid> {
        self.check_binding()?;
        self.check_fields_fit_kind()?;
        let required = |field, value, check| {
            optional(field, value, check)?
                .ok_or_else(|| Invalid::new(field, format!("is needed by a secret of kind `{}`", self.kind)))
        };
        Ok(match self.kind {
            SecretKind::Bearer => Scheme::Bearer,
            SecretKind::Text => Scheme::Text,
            SecretKind::Basic => Scheme::Basic { username: required("username", &self.username, username)? },
            SecretKind::Header => Scheme::Header {
                header: required("header", &self.header, header_name)?.to_ascii_lowercase(),
                prefix: optional("prefix", &self.prefix, prefix)?.unwrap_or_default(),
            },
            SecretKind::AwsSigv4 => Scheme::AwsSigv4(AwsKey {
                access_key_id: required("access_key_id", &self.access_key_id, identifier)?,
                region: optional("region", &self.region, identifier)?,
                service: optional("service", &self.service, identifier)?,
            }),
            SecretKind::Oauth2 => Scheme::Oauth2(Oauth2Client {
                client_id: required("client_id", &self.client_id, word)?,
                token_url: required("token_url", &self.token_url, https_url)?,
                client_auth: self.client_auth.unwrap_or_default(),
                scopes: self.checked_scopes()?.unwrap_or_default(),
                audience: optional("audience", &self.audience, word)?,
            }),
            SecretKind::GithubApp => Scheme::GithubApp(GithubApp {
                app_id: required("app_id", &self.app_id, identifier)?,
                installation_id: self.installation_id,
                api_url: optional("api_url", &self.api_url, https_url)?
                    .map_or_else(|| GITHUB_API_URL.to_owned(), |url| url.trim_end_matches('/').to_owned()),
            }),
            SecretKind::GoogleServiceAccount => Scheme::GoogleServiceAccount(GoogleGrant {
                token_url: optional("token_url", &self.token_url, https_url)?,
                scopes: self.checked_scopes()?.unwrap_or_else(|| vec![GOOGLE_SCOPE.to_owned()]),
                subject: optional("subject", &self.subject, word)?,
            }),
        })
    }

    fn check_binding(&self) -> Result<(), Invalid> {
        if !(usize::from(self.kind != SecretKind::Text)..=limits::SECRET_LIST_ITEMS).contains(&self.hosts.len()) {
            let reason = format!("must name 1 to {} hosts that the secret may go to", limits::SECRET_LIST_ITEMS);
            return Err(Invalid::new("hosts", reason));
        }
        for (index, host) in self.hosts.iter().enumerate() {
            if matches!(host.parse(), Err(_) | Ok(HostPattern::Any)) {
                let reason = "must be a host such as `api.example.com` or `*.example.com`, with no scheme or port";
                return Err(Invalid::new(format!("hosts[{index}]"), reason));
            }
        }
        optional("env", &self.env, variable).map(drop)
    }

    fn check_fields_fit_kind(&self) -> Result<(), Invalid> {
        use SecretKind::{AwsSigv4, Basic, GithubApp, GoogleServiceAccount, Header, Oauth2};
        let fields: [(&str, bool, &[SecretKind]); 15] = [
            ("username", self.username.is_some(), &[Basic]),
            ("header", self.header.is_some(), &[Header]),
            ("prefix", self.prefix.is_some(), &[Header]),
            ("access_key_id", self.access_key_id.is_some(), &[AwsSigv4]),
            ("region", self.region.is_some(), &[AwsSigv4]),
            ("service", self.service.is_some(), &[AwsSigv4]),
            ("client_id", self.client_id.is_some(), &[Oauth2]),
            ("client_auth", self.client_auth.is_some(), &[Oauth2]),
            ("token_url", self.token_url.is_some(), &[Oauth2, GoogleServiceAccount]),
            ("scopes", self.scopes.is_some(), &[Oauth2, GoogleServiceAccount]),
            ("audience", self.audience.is_some(), &[Oauth2]),
            ("app_id", self.app_id.is_some(), &[GithubApp]),
            ("installation_id", self.installation_id.is_some(), &[GithubApp]),
            ("api_url", self.api_url.is_some(), &[GithubApp]),
            ("subject", self.subject.is_some(), &[GoogleServiceAccount]),
        ];
        let misfit = fields.into_iter().find(|(_, given, kinds)| *given && !kinds.contains(&self.kind));
        misfit.map_or(Ok(()), |(field, _, kinds)| {
            let kinds: Vec<_> = kinds.iter().map(|kind| format!("`{kind}`")).collect();
            Err(Invalid::new(field, format!("belongs to kind {}, and `kind` is `{}`", kinds.join(" or "), self.kind)))
        })
    }

    /// `None` if there are none.
    fn checked_scopes(&self) -> Result<Option<Vec<String>>, Invalid> {
        let scopes = self.scopes.as_deref().unwrap_or_default();
        if scopes.len() > limits::SECRET_LIST_ITEMS {
            return Err(Invalid::new("scopes", format!("is limited to {} items", limits::SECRET_LIST_ITEMS)));
        }
        for (index, scope) in scopes.iter().enumerate() {
            checked(&format!("scopes[{index}]"), scope, word)?;
        }
        Ok((!scopes.is_empty()).then(|| scopes.to_vec()))
    }
}

/// Gives the rule that a text breaks.
type Check = fn(&str) -> Result<(), &'static str>;

fn checked(field: &str, value: &str, check: Check) -> Result<String, Invalid> {
    validate::text(field, value, limits::SECRET_SETTING_BYTES)?;
    check(value).map(|()| value.to_owned()).map_err(|rule| Invalid::new(field, rule))
}

fn optional(field: &str, value: &Option<String>, check: Check) -> Result<Option<String>, Invalid> {
    value.as_deref().map(|value| checked(field, value, check)).transpose()
}

fn rule(holds: bool, rule: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(rule) }
}

fn spelled_with(text: &str, marks: &[u8]) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}

fn word(text: &str) -> Result<(), &'static str> {
    rule(!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()), "must be one word of ASCII")
}

fn identifier(text: &str) -> Result<(), &'static str> {
    rule(spelled_with(text, b"._-"), "must be letters, digits, `.`, `_` and `-`")
}

fn variable(text: &str) -> Result<(), &'static str> {
    let holds = spelled_with(text, b"_") && !text.starts_with(|first: char| first.is_ascii_digit());
    rule(holds, "must be a variable's name, such as `API_TOKEN`")
}

/// It may be empty, as some services ask.
fn username(text: &str) -> Result<(), &'static str> {
    rule(!text.chars().any(|it| it == ':' || it.is_control()), "must not contain `:` or control characters")
}

pub(super) fn header_name(text: &str) -> Result<(), &'static str> {
    rule(spelled_with(text, b"!#$%&'*+-.^_`|~"), "must be a header's name, such as `X-Api-Key`")?;
    let reserved = RESERVED_HEADERS.iter().any(|name| name.eq_ignore_ascii_case(text));
    rule(!reserved, "names a header that the proxy sets itself")
}

fn prefix(text: &str) -> Result<(), &'static str> {
    let printable = text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    rule(printable && !text.starts_with(' '), "must be printable ASCII that does not start with a space")
}

pub(super) fn https_url(text: &str) -> Result<(), &'static str> {
    let plain = |url: Url| url.username().is_empty() && url.password().is_none() && url.fragment().is_none();
    let holds = text.starts_with("https://") && word(text).is_ok() && Url::parse(text).is_ok_and(plain);
    rule(holds, "must be an `https://` URL with no credentials in it")
}
