//! Writes each kind of secret into a request that is known to be entitled to it.

use axum::{
    body::Body,
    http::{HeaderMap, HeaderName, HeaderValue, Request, Uri, header::AUTHORIZATION},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use pinfold_domain::{
    policy::GitAccess,
    secret::{Scheme, SecretValue, placeholder},
};
use pinfold_outbound::Outbound;

use crate::{
    InjectError, aws,
    entry::Entry,
    tokens::{github, google, oauth2},
};

/// Git hosts take a token as a Basic password. GitHub wants this name with an app's token, and most accept any.
pub(crate) const GIT_USERNAME: &str = "x-access-token";

pub(crate) async fn inject(
    entry: &Entry,
    value: &SecretValue,
    outbound: &Outbound,
    git: Option<&GitAccess>,
    mut request: Request<Body>,
) -> Result<Request<Body>, InjectError> {
    let Entry { secret, tokens, .. } = entry;
    let no_token = |source| InjectError::Token { name: secret.name.clone(), source };
    let malformed = || InjectError::Malformed(secret.name.clone());
    let placeholder = placeholder(&secret.name);
    let is_git = git.is_some() || git_route(request.uri()).is_some();
    // A client that gave the placeholder as a password knows the name that its server wants.
    let username = basic_username(request.headers(), &placeholder).or_else(|| is_git.then(|| GIT_USERNAME.to_owned()));
    let present = |token: &SecretValue| match &username {
        Some(username) => basic(username, token.expose()),
        None => format!("Bearer {}", token.expose()),
    };

    let (header, credential) = match &secret.scheme {
        Scheme::AwsSigv4(key) => return aws::sign(key, value.aws_keys().ok_or_else(malformed)?, request).await,
        Scheme::Text => return Err(InjectError::OnlyForHeaders(secret.name.clone())),
        Scheme::Bearer => (AUTHORIZATION, present(value)),
        Scheme::Basic { username } => (AUTHORIZATION, basic(username, value.expose())),
        Scheme::Header { header, prefix } => {
            (HeaderName::try_from(header).map_err(|_| malformed())?, format!("{prefix}{}", value.expose()))
        }
        Scheme::GithubApp(app) => {
            let reach = github::Reach::of(git, request.uri()).ok_or(InjectError::NoRepository)?;
            let token =
                tokens.get(&reach.key(), github::fetch(app, value, &reach, outbound)).await.map_err(no_token)?;
            (AUTHORIZATION, present(&token))
        }
        Scheme::Oauth2(client) => {
            let token = tokens.get("", oauth2::fetch(client, value, outbound)).await.map_err(no_token)?;
            (AUTHORIZATION, format!("Bearer {}", token.expose()))
        }
        Scheme::GoogleServiceAccount(grant) => {
            let token = tokens.get("", google::fetch(grant, value, outbound)).await.map_err(no_token)?;
            (AUTHORIZATION, format!("Bearer {}", token.expose()))
        }
    };
    let headers = request.headers_mut();
    let is_stand_in = |sent: &HeaderValue| sent.as_bytes().ends_with(placeholder.as_bytes());
    if headers.get_all(AUTHORIZATION).iter().any(is_stand_in) || basic_username(headers, &placeholder).is_some() {
        headers.remove(AUTHORIZATION);
    }
    headers.insert(header, sensitive(credential).ok_or_else(malformed)?);
    Ok(request)
}

pub(crate) fn basic(username: &str, password: &str) -> String {
    format!("Basic {}", STANDARD.encode(format!("{username}:{password}")))
}

/// A header value that HTTP/2 does not index and `Debug` does not show.
pub(crate) fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// The name in Basic credentials whose password is `password`.
fn basic_username(headers: &HeaderMap, password: &str) -> Option<String> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (username, sent) = pair.split_once(':')?;
    (scheme.eq_ignore_ascii_case("basic") && sent == password).then(|| username.to_owned())
}

/// For a request of git's smart HTTP protocol: the repository's path, and whether it is part of a push.
pub(crate) fn git_route(uri: &Uri) -> Option<(&str, bool)> {
    let (repository, service) = match uri.path().strip_suffix("/info/refs") {
        Some(repository) => (repository, uri.query()?.strip_prefix("service=")?),
        None => uri.path().rsplit_once('/')?,
    };
    match service {
        "git-upload-pack" => Some((repository, false)),
        "git-receive-pack" => Some((repository, true)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        Secrets,
        testing::{mutate, outbound, rounds, secret, seeded},
    };

    async fn injected(settings: Value, url: &str, sent: &[&str]) -> Result<HeaderMap, InjectError> {
        let request =
            sent.iter().fold(Request::get(url), |request, sent| request.header(AUTHORIZATION, sent.as_bytes()));
        let secrets = Secrets::new(vec![secret(settings, "hunter22")]);
        let request = secrets.inject("ci", &outbound(), None, request.body(Body::empty()).unwrap()).await?;
        Ok(request.into_parts().0.headers)
    }

    #[tokio::test]
    async fn the_secret_takes_the_place_of_whatever_was_sent() {
        let (api, refs) = ("https://api.test/", "https://api.test/a/b.git/info/refs?service=git-upload-pack");
        let (as_token, as_password) = ("Bearer pinfold-placeholder-ci", &*basic("me", "pinfold-placeholder-ci"));
        let key = json!({"kind": "header", "header": "X-Key", "prefix": "Key "});
        for (settings, url, sent, name, expected) in [
            (json!({}), api, vec![], "authorization", "Bearer hunter22"),
            (json!({}), api, vec![as_token, "Bearer other"], "authorization", "Bearer hunter22"),
            (json!({}), api, vec![as_password], "authorization", "Basic bWU6aHVudGVyMjI="),
            (json!({}), refs, vec![], "authorization", "Basic eC1hY2Nlc3MtdG9rZW46aHVudGVyMjI="),
            (
                json!({"kind": "basic", "username": "u"}),
                api,
                vec![as_password],
                "authorization",
                "Basic dTpodW50ZXIyMg==",
            ),
            (key.clone(), api, vec![as_token], "x-key", "Key hunter22"),
            (key, api, vec![as_password], "x-key", "Key hunter22"),
        ] {
            let headers = injected(settings, url, &sent).await.unwrap();
            assert_eq!((headers.len(), headers[name].to_str().unwrap()), (1, expected));
            assert!(headers[name].is_sensitive());
        }
    }

    #[tokio::test]
    async fn only_tls_to_a_bound_host_gets_it() {
        assert!(matches!(injected(json!({}), "http://api.test/", &[]).await, Err(InjectError::NotTls(_))));
        for url in ["https://other.test/", "https://api.test.other.test/", "https://api.test@other.test/"] {
            assert!(matches!(injected(json!({}), url, &[]).await, Err(InjectError::Unbound { .. })), "{url}");
        }
    }

    #[tokio::test]
    async fn no_credential_that_a_sandbox_sends_survives() {
        let mut random = seeded(1);
        for _ in 0..rounds(500) {
            let sent = mutate(&mut random, basic("me", "pinfold-placeholder-ci").as_bytes());
            let Ok(sent) = HeaderValue::from_bytes(&sent).map(|_| String::from_utf8_lossy(&sent)) else { continue };
            let headers = injected(json!({}), "https://api.test/", &[&sent]).await.unwrap();
            assert!(headers[AUTHORIZATION] == "Bearer hunter22" || basic_username(&headers, "hunter22").is_some());
        }
    }

    #[test]
    fn aws_sdks_get_both_of_their_variables() {
        let settings = json!({"kind": "aws_sigv4", "access_key_id": "AKID", "env": "AWS_SECRET_ACCESS_KEY"});
        let variables = Secrets::new(vec![secret(settings, "hunter22")]).placeholders();
        assert_eq!(variables.keys().collect::<Vec<_>>(), ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]);
        assert!(variables.values().all(|value| value == "pinfold-placeholder-ci"));
    }
}
