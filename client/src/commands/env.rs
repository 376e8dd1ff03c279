//! `pinfold env`.

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use pinfold_contract::fleet::Capabilities;
use pinfold_domain::{ApiKey, TextMap, template::quote};

use super::Context;
use crate::api::{API_KEY_VARIABLE, Request, URL_VARIABLE};

#[derive(Debug, clap::Args)]
pub struct EnvArgs {
    /// Those for E2B's SDKs
    #[arg(long)]
    e2b: bool,
}

pub async fn run(args: EnvArgs, context: &Context) -> Result<ExitCode> {
    let (url, key) = context.client.address();
    let capabilities: Capabilities = context.client.json(Request::get("/v1/capabilities")).await?;
    let variables = if args.e2b {
        let key = ApiKey::parse(&key).context("E2B's SDKs need an API key, and this credential is none")?;
        let origins = ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"].map(|name| (name, url.clone()));
        [&origins[..], &[("E2B_API_KEY", key.expose_for_e2b()), ("E2B_DOMAIN", capabilities.sandbox_domain)]].concat()
    } else {
        vec![(URL_VARIABLE, url), (API_KEY_VARIABLE, key)]
    };
    let exports = variables.iter().map(|(name, value)| format!("export {name}={}", quote(value)));
    // With it, E2B's SDKs create nothing and talk to fixed ports.
    let lines: Vec<_> = exports.chain(args.e2b.then(|| "unset E2B_DEBUG".to_owned())).collect();
    let variables: TextMap = variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    context.show(&variables, lines.join("\n"))?;
    Ok(ExitCode::SUCCESS)
}
