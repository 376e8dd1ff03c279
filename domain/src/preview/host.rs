//! The host names of previews: `PORT-ID.domain`.

use std::{fmt, num::NonZeroU16, str::FromStr};

use url::Url;

use crate::SandboxId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("give a domain such as previews.example.net, with http:// in front if it has no TLS and :PORT if it needs one")]
pub struct BadPreviewDomain;

/// The domain whose subdomains are previews, as browsers reach it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PreviewDomain {
    secure: bool,
    name: String,
    port: Option<u16>,
}

/// One port of one sandbox. It is spelled as the first label of its host name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PreviewHost {
    pub sandbox: SandboxId,
    pub port: NonZeroU16,
}

impl FromStr for PreviewDomain {
    type Err = BadPreviewDomain;

    fn from_str(text: &str) -> Result<Self, BadPreviewDomain> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
        let url = Url::parse(&format!("{scheme}://{}", rest.trim_start_matches("*."))).map_err(|_| BadPreviewDomain)?;
        let name = url.domain().ok_or(BadPreviewDomain)?.trim_end_matches('.');
        let is_label = |label: &str| !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        let is_origin = url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
        if !(matches!(url.scheme(), "http" | "https") && is_origin && name.split('.').all(is_label)) {
            return Err(BadPreviewDomain);
        }
        Ok(Self { secure: url.scheme() == "https", name: name.to_owned(), port: url.port() })
    }
}

impl PreviewDomain {
    /// Browsers resolve every name under `localhost` to this machine.
    pub fn localhost(port: u16) -> Self {
        Self { secure: false, name: "preview.localhost".to_owned(), port: Some(port).filter(|port| *port != 80) }
    }

    /// A name that resolves nowhere, for a server that has no domain. It still works as a `Host`.
    pub fn unresolvable() -> Self {
        Self { secure: false, name: "pinfold.invalid".to_owned(), port: None }
    }

    /// With its port.
    pub fn name(&self) -> String {
        self.port.map_or_else(|| self.name.clone(), |port| format!("{}:{port}", self.name))
    }

    pub fn is_secure(&self) -> bool {
        self.secure
    }

    pub fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }

    /// What a browser sends as `Host`.
    pub fn authority(&self, host: &PreviewHost) -> String {
        format!("{host}.{}", self.name())
    }

    pub fn origin(&self, host: &PreviewHost) -> String {
        format!("{}://{}", self.scheme(), self.authority(host))
    }

    /// The address of `path` at a host, with one more query parameter.
    pub fn url(&self, host: &PreviewHost, path: &str, name: &str, value: &str) -> Option<String> {
        let mut url = Url::parse(&format!("{}{path}", self.origin(host))).ok()?;
        url.query_pairs_mut().append_pair(name, value);
        Some(url.into())
    }

    /// What comes before the domain in a `Host`, if it is beneath the domain. Its port does not matter.
    pub fn subdomain(&self, authority: &str) -> Option<String> {
        let name = authority.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
        Some(name.strip_suffix(&self.name)?.strip_suffix('.')?.to_owned())
    }
}

impl PreviewHost {
    pub fn parse(label: &str) -> Option<Self> {
        let (port, sandbox) = label.split_once('-')?;
        // One spelling, so that a port has one origin.
        Some(Self { sandbox: sandbox.parse().ok()?, port: port.parse().ok()? }).filter(|host| host.to_string() == label)
    }
}

impl fmt::Display for PreviewHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.port, self.sandbox)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_is_a_name_with_an_optional_scheme_and_port() {
        let host = PreviewHost { sandbox: SandboxId::generate(), port: 3000.try_into().unwrap() };
        for (text, scheme, rest) in [
            ("Example.net.", "https", "example.net"),
            ("*.p.example.net:443", "https", "p.example.net"),
            ("http://p.localhost:81/", "http", "p.localhost:81"),
        ] {
            assert_eq!(text.parse::<PreviewDomain>().unwrap().origin(&host), format!("{scheme}://{host}.{rest}"));
        }
        for text in ["", "10.0.0.1", "[::1]", "ftp://a.test", "a.test/path", "a.test?q", "me@a.test", "a..test"] {
            assert!(text.parse::<PreviewDomain>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_names_beneath_the_domain_are_previews_and_each_has_one_spelling() {
        let (domain, id) = (PreviewDomain::localhost(81), SandboxId::generate());
        assert_eq!(domain.subdomain("A.b.Preview.localhost.:9").as_deref(), Some("a.b"));
        for authority in ["preview.localhost:81", "mypreview.localhost", "a.preview.localhost.test", "[::1]:81"] {
            assert_eq!(domain.subdomain(authority), None, "{authority}");
        }
        assert!(PreviewHost::parse(&format!("80-{id}")).is_some());
        for port in ["0", "080", "+80", "65536", "", "a.80"] {
            assert_eq!(PreviewHost::parse(&format!("{port}-{id}")), None, "{port}");
        }
    }
}
