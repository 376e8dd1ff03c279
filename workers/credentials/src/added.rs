//! Sets a sandbox's own headers on its requests.
//!
//! A request is judged with the headers as they are written, placeholders included. So they cannot get round a
//! condition of the team's, and no condition of the sandbox's can probe a secret.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use pinfold_domain::{
    TextMap,
    policy::{Host, HostPattern},
    secret::{HeaderRules, Piece, Scheme, Secret, SecretValue, is_credential, pieces, secrets_in},
};

use crate::{InjectError, Secrets, entry::Entry, inject::sensitive};

/// An exact host comes first, and then the longest pattern.
#[derive(Clone, Default)]
pub struct AddedHeaders(Vec<(HostPattern, HostHeaders)>);

/// The headers for one host.
#[derive(Clone, Default)]
pub struct HostHeaders(Option<Arc<TextMap>>);

fn text_secret<'a>(secrets: &'a Secrets, name: &str) -> Option<&'a Entry> {
    secrets.current().find(|entry| entry.secret.name == name && matches!(entry.secret.scheme, Scheme::Text))
}

impl AddedHeaders {
    pub fn new(rules: &HeaderRules) -> Self {
        let mut hosts: Vec<_> = rules.0.iter().collect();
        hosts.sort_by_key(|(host, _)| (host.starts_with('*'), std::cmp::Reverse(host.len())));
        let parse = |(host, headers): (&String, &TextMap)| {
            Some((host.parse().ok()?, HostHeaders(Some(Arc::new(headers.clone())))))
        };
        Self(hosts.into_iter().filter_map(parse).collect())
    }

    pub fn for_host(&self, host: &Host) -> HostHeaders {
        self.0.iter().find(|(pattern, _)| pattern.matches(host)).map(|(_, headers)| headers.clone()).unwrap_or_default()
    }

    /// The team's secrets, with scrubbers that also mask the credentials in these headers.
    pub fn masked_by(&self, team: &Arc<Secrets>) -> Arc<Secrets> {
        let mut masked = Vec::new();
        for (host, headers) in &self.0 {
            for (header, piece) in headers.pieces() {
                let value = match piece {
                    Piece::Secret(name) => text_secret(team, name).and_then(|entry| entry.secret.value.clone()),
                    // The last word of `Bearer TOKEN` is the one that matters.
                    Piece::Text(text) if is_credential(header) && !text.ends_with(' ') => {
                        text.rsplit(' ').next().map(SecretValue::new)
                    }
                    Piece::Text(_) => None,
                };
                let (name, hosts) = (header.to_owned(), vec![host.to_string()]);
                masked.extend(value.is_some().then_some(Secret {
                    name,
                    hosts,
                    env: None,
                    scheme: Scheme::Text,
                    value,
                    version: 0,
                }));
            }
        }
        if masked.is_empty() { team.clone() } else { Arc::new(team.also_masking(masked)) }
    }
}

impl HostHeaders {
    fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().flat_map(|headers| headers.iter())
    }

    fn pieces(&self) -> impl Iterator<Item = (&str, Piece<'_>)> {
        self.iter()
            .flat_map(|(name, value)| pieces(value).unwrap_or_default().into_iter().map(|piece| (name.as_str(), piece)))
    }

    /// The names of the secrets that [`Self::fill`] uses.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.iter().flat_map(|(_, value)| secrets_in(value))
    }

    /// Sets them as they are written, to be judged.
    pub fn stage(&self, headers: &mut HeaderMap) {
        for (name, value) in self.iter() {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
                headers.insert(name, value);
            }
        }
    }

    /// Sets them with their secrets, on a request that has been allowed.
    pub fn fill(&self, secrets: &Secrets, host: &Host, tls: bool, headers: &mut HeaderMap) -> Result<(), InjectError> {
        for (header, written) in self.iter() {
            let malformed = || InjectError::Malformed(header.clone());
            if !tls && is_credential(header) {
                return Err(InjectError::HeaderNotTls(header.clone()));
            }
            let text = |piece| match piece {
                Piece::Text(text) => Ok(text),
                Piece::Secret(name) if !tls => Err(InjectError::NotTls(name.to_owned())),
                Piece::Secret(name) => {
                    let entry = text_secret(secrets, name).ok_or_else(|| InjectError::Unknown(name.to_owned()))?;
                    if !(entry.secret.hosts.is_empty() || entry.is_bound_to(host)) {
                        return Err(InjectError::Unbound { name: name.to_owned(), host: host.to_string() });
                    }
                    entry
                        .secret
                        .value
                        .as_ref()
                        .map(SecretValue::expose)
                        .ok_or_else(|| InjectError::Unreadable(name.to_owned()))
                }
            };
            let value =
                pieces(written).map_err(|_| malformed())?.into_iter().map(text).collect::<Result<String, _>>()?;
            headers.insert(
                HeaderName::try_from(header).map_err(|_| malformed())?,
                sensitive(value).ok_or_else(malformed)?,
            );
        }
        Ok(())
    }
}
