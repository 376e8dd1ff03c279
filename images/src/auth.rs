//! Registries' challenges, and the credentials that answer them.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderValue, header};
use pinfold_domain::{
    TextMap,
    policy::{Host, HostPattern},
    template::Login,
};
use url::Url;

use crate::error::{ImportError, Result};

/// Not `Debug`.
#[derive(Clone)]
pub enum Credentials {
    Basic {
        username: String,
        password: String,
        /// Patterns. A token service on another host than the registry's gets the login only if it matches one.
        hosts: Vec<String>,
    },
    Bearer(String),
}

impl From<Login> for Credentials {
    fn from(Login { username, value, hosts, .. }: Login) -> Self {
        match (username, value.expose().to_owned()) {
            (Some(username), password) => Self::Basic { username, password, hosts },
            (None, token) => Self::Bearer(token),
        }
    }
}

impl Credentials {
    pub(crate) fn header(&self) -> Result<HeaderValue> {
        let text = match self {
            Self::Basic { username, password, .. } => {
                format!("Basic {}", STANDARD.encode(format!("{username}:{password}")))
            }
            Self::Bearer(token) => format!("Bearer {token}"),
        };
        let unfit = |_| ImportError::Refused("the registry's token has characters that HTTP cannot carry".to_owned());
        let mut value = HeaderValue::try_from(text).map_err(unfit)?;
        value.set_sensitive(true);
        Ok(value)
    }

    pub(crate) fn may_go_to(&self, realm: &Url, registry: &Url) -> bool {
        let Self::Basic { hosts, .. } = self else { return false };
        let listed = |host: Host| hosts.iter().flat_map(|it| it.parse()).any(|it: HostPattern| it.matches(&host));
        realm.host() == registry.host() || realm.host_str().and_then(|host| host.parse().ok()).is_some_and(listed)
    }
}

/// Where a `Bearer` challenge says to get a token for pulling `repository`.
pub(crate) fn token_url(headers: &HeaderMap, repository: &str) -> Option<Url> {
    let values = headers.get_all(header::WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    let parameters = values.map(bearer_parameters).find(|found| !found.is_empty())?;
    let mut url = Url::parse(parameters.get("realm")?).ok()?;
    // Never a scope that the registry asks for, beside its realm or in it. That could be any that the login has.
    let kept: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| !name.eq_ignore_ascii_case("scope")).collect();
    url.query_pairs_mut()
        .clear()
        .extend_pairs(kept)
        .extend_pairs(parameters.get("service").map(|service| ("service", service)))
        .append_pair("scope", &format!("repository:{repository}:pull"));
    Some(url)
}

/// Finds `b` and `c` in `Basic a=1, Bearer b="2,3", c=4`.
fn bearer_parameters(mut text: &str) -> TextMap {
    let (mut found, mut is_bearer) = (TextMap::new(), false);
    while let Some((before, rest)) = text.split_once('=') {
        let mut words = before.rsplit([',', ' ', '\t']).filter(|word| !word.is_empty());
        let name = words.next().unwrap_or_default();
        if let Some(scheme) = words.next() {
            is_bearer = found.is_empty() && scheme.eq_ignore_ascii_case("bearer");
        }
        let (value, after) = split_value(rest.trim_start());
        if is_bearer {
            found.entry(name.to_ascii_lowercase()).or_insert_with(|| value.trim().to_owned());
        }
        text = after;
    }
    found
}

/// A bare or quoted value, and what follows it.
fn split_value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return (value.to_owned(), rest);
    };
    let (mut value, mut rest) = (String::new(), quoted.chars());
    while let Some(character) = rest.next().filter(|character| *character != '"') {
        value.extend(if character == '\\' { rest.next() } else { Some(character) });
    }
    (value, rest.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_asked_for_with_the_least_scope() {
        let url_for = |challenges: &[&'static str]| {
            let headers = challenges.iter().map(|text| (header::WWW_AUTHENTICATE, HeaderValue::from_static(text)));
            token_url(&headers.collect(), "a/b").map(String::from)
        };
        let bearer = r#"bearer scope="repository:x:pull,push", Realm="https://auth.test/t?v=2",service=reg.test"#;
        assert_eq!(
            url_for(&["Basic realm=\"x\"", bearer]).unwrap(),
            "https://auth.test/t?v=2&service=reg.test&scope=repository%3Aa%2Fb%3Apull"
        );
        assert_eq!(url_for(&["Basic realm=\"https://auth.test\""]), None);
        for challenge in [
            r#"Bearer realm="https://auth.test/t?scope=repository:x:push""#,
            r#"Basic realm="a, Bearer b=c", Negotiate, Bearer realm="https://auth.test/t", Other service=s"#,
            r#"Bearer error="not \", realm=\"https://other.test\"", realm="https://auth.test/t""#,
        ] {
            assert_eq!(url_for(&[challenge]).unwrap(), "https://auth.test/t?scope=repository%3Aa%2Fb%3Apull");
        }
    }
}
