//! Headers that the proxy sets on one sandbox's requests. They allow nothing: the policy judges each request with them.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::{check_name, settings::header_name};
use crate::{Invalid, TextMap, policy::HostPattern};

const HOSTS: usize = 100;
const HEADERS_PER_HOST: usize = 32;
const TOTAL_BYTES: usize = 64 << 10;
const OPENING: &str = "${e2b.";
const CREDENTIAL_WORDS: [&str; 10] =
    ["auth", "cookie", "credential", "jwt", "key", "password", "secret", "session", "signature", "token"];

/// Names and values by host pattern. Its `Debug` hides the values.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct HeaderRules(pub BTreeMap<String, TextMap>);

/// A part of a header's value.
#[derive(Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Text(&'a str),
    /// The name in `${e2b.secrets.NAME}`.
    Secret(&'a str),
}

pub fn pieces(mut value: &str) -> Result<Vec<Piece<'_>>, &'static str> {
    let mut pieces = Vec::new();
    while let Some((text, rest)) = value.split_once(OPENING) {
        let reference = rest.strip_prefix("secrets.").ok_or(
            "has a placeholder other than `${e2b.secrets.NAME}`, such as `${e2b.identity...}`, which is not supported",
        )?;
        let (name, rest) = reference.split_once('}').ok_or("has a placeholder without its `}`")?;
        check_name("", name).map_err(|_| "has a placeholder whose name no secret could have")?;
        pieces.extend([Piece::Text(text), Piece::Secret(name)]);
        value = rest;
    }
    pieces.push(Piece::Text(value));
    pieces.retain(|piece| *piece != Piece::Text(""));
    Ok(pieces)
}

/// Whether a header of this name is taken to hold a credential, whatever its value.
pub fn is_credential(name: &str) -> bool {
    CREDENTIAL_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word))
}

impl HeaderRules {
    /// No refusal quotes a value.
    pub fn validate(&self, field: &str) -> Result<(), Invalid> {
        let bytes: usize = self.0.values().flatten().map(|(name, value)| name.len() + value.len()).sum();
        if self.0.len() > HOSTS
            || self.0.values().any(|headers| headers.len() > HEADERS_PER_HOST)
            || bytes > TOTAL_BYTES
        {
            let reason =
                format!("is limited to {HOSTS} hosts, {HEADERS_PER_HOST} headers each and {TOTAL_BYTES} bytes");
            return Err(Invalid::new(field, reason));
        }
        for (host, headers) in &self.0 {
            if matches!(host.parse(), Err(_) | Ok(HostPattern::Any)) {
                return Err(Invalid::new(field, "must have keys such as `api.example.com` or `*.example.com`"));
            }
            for (name, value) in headers {
                header_name(name)
                    .map_err(|rule| Invalid::new(format!("{field}.{host}"), format!("has a header that {rule}")))?;
                let refuse = |reason| Invalid::new(format!("{field}.{host}.{name}"), reason);
                if !value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
                    return Err(refuse("must be printable ASCII"));
                }
                pieces(value).map_err(refuse)?;
            }
        }
        Ok(())
    }

    /// The names of the secrets in all of its headers.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.0.values().flat_map(TextMap::values).flat_map(|value| secrets_in(value))
    }
}

/// The names of the secrets in a header's value.
pub fn secrets_in(value: &str) -> impl Iterator<Item = &str> {
    pieces(value).unwrap_or_default().into_iter().filter_map(|piece| match piece {
        Piece::Secret(name) => Some(name),
        Piece::Text(_) => None,
    })
}

impl fmt::Debug for HeaderRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_text_and_secrets() {
        let expected = vec![Piece::Text("Bearer "), Piece::Secret("a"), Piece::Secret("b.c"), Piece::Text("${x}")];
        assert_eq!(pieces("Bearer ${e2b.secrets.a}${e2b.secrets.b.c}${x}"), Ok(expected));
        for refused in ["${e2b.identity.tokens.a}", "${e2b.secrets.a", "${e2b.secrets.}"] {
            assert!(pieces(refused).is_err(), "{refused}");
        }
    }

    #[test]
    fn framing_headers_and_line_breaks_are_refused_unquoted() {
        for (host, name, value) in [("a.test", "Host", "hush"), ("a.test", "X", "hush\r\nY: z"), ("*", "X", "hush")] {
            let rules = HeaderRules([(host.to_owned(), [(name.to_owned(), value.to_owned())].into())].into());
            assert!(!rules.validate("rules").unwrap_err().to_string().contains("hush"));
        }
    }
}
