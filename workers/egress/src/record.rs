//! What the audit log says about one request or connection.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use pinfold_domain::{
    audit::{AuditData, AuditFull, CUT_MARK, Egress, MASKED_VALUE},
    policy::Decision,
};

use crate::{Sandbox, limits::RECORDED_BYTES, refusal::Refusal};

/// A query parameter with one of these in its name has its value masked.
const CREDENTIAL_WORDS: &[&str] = &["token", "secret", "passw", "pwd", "credential", "signature", "assertion", "jwt"];
/// Likewise at the end of the name, since `author` and `keyword` are harmless.
const CREDENTIAL_ENDINGS: &[&str] = &["key", "keyid", "sig", "auth", "authorization", "code", "session", "sessionid"];

#[derive(Clone)]
pub(crate) struct Record {
    pub sandbox: Arc<Sandbox>,
    pub entry: Egress,
}

impl Record {
    pub fn new(sandbox: &Arc<Sandbox>, protocol: &str, host: &str, port: u16) -> Self {
        let entry = Egress { protocol: protocol.into(), host: bounded(host), port, ..Egress::default() };
        Self { sandbox: sandbox.clone(), entry }
    }

    pub fn describe(&mut self, method: &str, path: &str, query: Option<&str>) {
        self.entry.method = Some(bounded(method));
        self.entry.path = Some(bounded(path));
        self.entry.query = query.map(|query| bounded(&masked(query)));
    }

    pub fn allowed(&self, decision: &Decision) -> Result<(), AuditFull> {
        self.sandbox.session.audit(AuditData::EgressAllowed(Egress {
            rule: decision.rule.as_ref().map(ToString::to_string),
            reason: bounded(&decision.reason),
            secret: decision.secret.clone(),
            ..self.entry.clone()
        }))
    }

    /// A refusal stands whether or not the spool has room for it.
    pub fn denied(&self, refusal: &Refusal) {
        let entry = Egress { rule: refusal.rule.clone(), reason: refusal.detail.clone(), ..self.entry.clone() };
        self.sandbox.session.audit(AuditData::EgressDenied(entry)).ok();
    }

    /// Records a refusal that is about to be sent, if it is a decision.
    pub async fn refuse(&self, refusal: &Refusal) {
        if refusal.needs_recording {
            self.denied(refusal);
            self.sandbox.rates.pace_refusal().await;
        } else {
            tracing::debug!(host = self.entry.host, port = self.entry.port, %refusal, "egress failed");
        }
    }
}

pub(crate) fn bounded(text: &str) -> String {
    if text.len() <= RECORDED_BYTES {
        return text.to_owned();
    }
    format!("{}{CUT_MARK}", &text[..text.floor_char_boundary(RECORDED_BYTES - CUT_MARK.len())])
}

fn masked(query: &str) -> String {
    let pairs = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, _)) if is_credential(name) => format!("{name}={MASKED_VALUE}"),
        _ => pair.to_owned(),
    });
    pairs.collect::<Vec<_>>().join("&")
}

fn is_credential(name: &str) -> bool {
    let letters = percent_decode_str(name).filter(u8::is_ascii_alphabetic);
    let name: String = letters.map(|letter| char::from(letter.to_ascii_lowercase())).collect();
    CREDENTIAL_WORDS.iter().any(|word| name.contains(word)) || CREDENTIAL_ENDINGS.iter().any(|end| name.ends_with(end))
}
