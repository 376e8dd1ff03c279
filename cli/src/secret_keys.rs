//! The keys under which a server keeps teams' secrets, and their rotation at a start.

use std::{env, path::PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use pinfold_client::document;
use pinfold_store::{KeyRing, Store, UnreadableSecret};

use crate::keys::FILE_BYTES;

const VARIABLE: &str = "PINFOLD_SECRET_KEYS";

#[derive(Debug, Clone, Args)]
pub struct SecretKeyOptions {
    /// Keys for stored secrets, one a line; the first encrypts [default: the variable PINFOLD_SECRET_KEYS, else the
    /// root key]
    #[arg(long, value_name = "FILE")]
    secret_keys_file: Option<PathBuf>,
}

impl SecretKeyOptions {
    pub fn ring(&self, root_key: &str) -> anyhow::Result<KeyRing> {
        let text = match &self.secret_keys_file {
            Some(file) => document::read_text(file, "key", FILE_BYTES)?,
            None => env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().into_owned(),
        };
        let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with('#'));
        let keys: Vec<_> = lines.flat_map(|line| line.split([',', ' ', '\t'])).filter(|key| !key.is_empty()).collect();
        // Going on would quietly move every new secret to the root key.
        ensure!(!keys.is_empty() || self.secret_keys_file.is_none(), "the file in --secret-keys-file holds no key");
        ensure!(keys.iter().all(|key| key.is_ascii()), "the keys in {VARIABLE} or --secret-keys-file must be ASCII");
        KeyRing::new(&keys, root_key).with_context(|| format!("could not use {VARIABLE} or --secret-keys-file"))
    }
}

/// Moves every secret to the first key, and reports those that no key opens.
pub async fn rotate(store: &Store) -> anyhow::Result<()> {
    let rotation = store.rotate_secrets().await.context("could not check the stored secrets")?;
    if rotation.reencrypted > 0 {
        tracing::info!(secrets = rotation.reencrypted, "encrypted secrets again under the first key");
    }
    for UnreadableSecret { team, name, why } in rotation.unreadable {
        tracing::error!(%team, secret = %name, "a secret cannot be used: {why}");
    }
    Ok(())
}
