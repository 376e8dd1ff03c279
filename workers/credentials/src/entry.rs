//! One secret, with the tokens that it has obtained.

use pinfold_domain::{
    policy::{Host, HostPattern},
    secret::{Scheme, Secret},
};

use crate::{inject::GIT_USERNAME, scrub::spellings, tokens::Tokens};

pub(crate) struct Entry {
    pub secret: Secret,
    pub tokens: Tokens,
    hosts: Vec<HostPattern>,
}

impl Entry {
    pub fn new(secret: Secret) -> Self {
        // A pattern that this version cannot read binds nothing.
        let hosts = secret.hosts.iter().filter_map(|host| host.parse().ok()).collect();
        Self { secret, tokens: Tokens::default(), hosts }
    }

    pub fn is_bound_to(&self, host: &Host) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(host))
    }

    /// All that a reply must not contain.
    pub fn spellings(&self) -> Vec<Vec<u8>> {
        let Some(value) = &self.secret.value else { return Vec::new() };
        let mut all = match &self.secret.scheme {
            Scheme::Bearer => spellings(value.expose(), Some(GIT_USERNAME)),
            Scheme::Basic { username } => spellings(value.expose(), Some(username)),
            Scheme::Header { .. } | Scheme::Text | Scheme::Oauth2(_) => spellings(value.expose(), None),
            Scheme::AwsSigv4(_) => {
                value.expose().split_ascii_whitespace().flat_map(|key| spellings(key, None)).collect()
            }
            // A private key is never sent, so no encoding of it can be echoed.
            Scheme::GithubApp(_) | Scheme::GoogleServiceAccount(_) => vec![value.expose().trim().into()],
        };
        all.extend(self.tokens.issued().iter().flat_map(|token| spellings(token.expose(), Some(GIT_USERNAME))));
        all
    }
}
