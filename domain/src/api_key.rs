//! API keys and the roles they carry.

use std::fmt;

use crate::text_enum;

const PREFIX: &str = "pf_";
/// Some of E2B's SDKs refuse a key with any other prefix.
const E2B_PREFIX: &str = "e2b_";
const SECRET_BYTES: usize = 20;

text_enum! {
    /// What a key may do within its team.
    Role {
        /// Reads sandbox records, and nothing inside a sandbox.
        Viewer = "viewer",
        /// Also creates, uses and releases sandboxes.
        Member = "member",
        /// Also manages keys and quotas.
        Admin = "admin",
    }
}

impl Role {
    pub fn includes(self, needed: Self) -> bool {
        self as u8 >= needed as u8
    }
}

/// A key in the clear. It has no `Display`, and its `Debug` hides it.
#[derive(Clone)]
pub struct ApiKey(String);

impl ApiKey {
    pub fn generate() -> Self {
        Self(format!("{PREFIX}{}", hex::encode(rand::random::<[u8; SECRET_BYTES]>())))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix(PREFIX).or(text.strip_prefix(E2B_PREFIX))?;
        let well_formed = digits.len() == 2 * SECRET_BYTES && digits.bytes().all(|b| b.is_ascii_hexdigit());
        well_formed.then(|| Self(format!("{PREFIX}{digits}")))
    }

    /// The same key, as E2B's SDKs want it spelled.
    pub fn expose_for_e2b(&self) -> String {
        self.0.replacen(PREFIX, E2B_PREFIX, 1)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Enough of the key for a person to tell it from others.
    pub fn hint(&self) -> &str {
        &self.0[..PREFIX.len() + 4]
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ApiKey(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_parses_back_and_stays_out_of_debug_output() {
        let key = ApiKey::generate();
        assert!(ApiKey::parse(key.expose()).is_some());
        assert!(ApiKey::parse(&key.expose()[..42]).is_none());
        assert!(!format!("{key:?}").contains(&key.expose()[3..]));
    }

    #[test]
    fn each_role_includes_the_weaker_ones() {
        assert!(Role::Admin.includes(Role::Member) && Role::Member.includes(Role::Viewer));
        assert!(!Role::Member.includes(Role::Admin) && !Role::Viewer.includes(Role::Member));
    }
}
