//! `pinfold secret`. A value never comes from an argument, which other users of the machine and the shell's history see.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result, ensure};
use chrono::Utc;
use pinfold_contract::secret::{PutSecret, SecretInfo};
use pinfold_domain::{
    Invalid, limits,
    secret::{ClientAuth, SecretKind, SecretSettings, SecretValue, check_name},
};

use super::Context;
use crate::output::{self, Table};

#[derive(Debug, clap::Args)]
pub struct SecretArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Create or replace a secret, with the value from stdin or a file
    Set(Box<SetArgs>),
    /// List the team's secrets, without their values
    #[command(visible_alias = "ls")]
    List,
    /// Delete a secret
    #[command(visible_alias = "delete")]
    Rm {
        #[arg(value_parser = name)]
        name: String,
    },
}

#[derive(Debug, clap::Args)]
struct SetArgs {
    /// The name that policy rules give as `secret`
    #[arg(value_parser = name)]
    name: String,
    /// Caught, so that the refusal does not print it.
    #[arg(hide = true)]
    misplaced_value: Option<String>,
    /// A host that the secret may go to, or a pattern such as `*.example.com` (repeatable; only `text` needs none)
    #[arg(long = "host", value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<String>,
    /// Read the value from this file [default: stdin]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// bearer, basic, header, aws_sigv4, oauth2, github_app, google_service_account or text
    #[arg(long, default_value_t)]
    kind: SecretKind,
    /// A variable that holds a placeholder inside sandboxes
    #[arg(long, value_name = "VARIABLE")]
    env: Option<String>,
    /// basic: the name that goes with the password
    #[arg(long)]
    username: Option<String>,
    /// header: the header's name
    #[arg(long, value_name = "NAME")]
    header: Option<String>,
    /// header: text that goes before the value
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    /// aws_sigv4: the id that goes with the secret access key
    #[arg(long, value_name = "ID")]
    access_key_id: Option<String>,
    /// aws_sigv4: the region to sign for [default: the request's]
    #[arg(long)]
    region: Option<String>,
    /// aws_sigv4: the service to sign for [default: the request's]
    #[arg(long)]
    service: Option<String>,
    /// oauth2: the id that goes with the client secret
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// oauth2: where the id and the secret go, `basic` or `body` [default: basic]
    #[arg(long, value_name = "PLACE")]
    client_auth: Option<ClientAuth>,
    /// oauth2, google_service_account: where tokens come from
    #[arg(long, value_name = "URL")]
    token_url: Option<String>,
    /// oauth2, google_service_account: a scope to ask for (repeatable)
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Option<Vec<String>>,
    /// oauth2: the audience to ask for
    #[arg(long)]
    audience: Option<String>,
    /// github_app: the app's id or client id
    #[arg(long, value_name = "ID")]
    app_id: Option<String>,
    /// github_app: the installation [default: looked up for each repository]
    #[arg(long, value_name = "ID")]
    installation_id: Option<u64>,
    /// github_app: the API of a GitHub Enterprise server
    #[arg(long, value_name = "URL")]
    api_url: Option<String>,
    /// google_service_account: the user to act as
    #[arg(long, value_name = "EMAIL")]
    subject: Option<String>,
}

fn name(text: &str) -> Result<String, Invalid> {
    check_name("name", text).map(|()| text.to_owned())
}

pub async fn run(args: SecretArgs, context: &Context) -> Result<ExitCode> {
    match args.action {
        Action::Set(args) => {
            let secret = set(*args, context).await?;
            context.show(&secret, &secret.name)?;
        }
        Action::List => {
            let secrets = context.client.secrets().await?;
            context.show(&secrets, overview(&secrets))?;
            for (name, why) in secrets.iter().filter_map(|secret| Some((&secret.name, secret.unusable.as_ref()?))) {
                output::notice(format_args!("the secret {name} cannot be used: {why}"));
            }
        }
        Action::Rm { name } => {
            context.client.delete_secret(&name).await?;
            context.show(&name, &name)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn set(args: SetArgs, context: &Context) -> Result<SecretInfo> {
    ensure!(args.misplaced_value.is_none(), "a value is not taken as an argument; pipe it in, or give --file");
    let value = read_value(args.file.as_deref())?;
    let settings = SecretSettings {
        kind: args.kind,
        hosts: args.hosts,
        env: args.env,
        username: args.username,
        header: args.header,
        prefix: args.prefix,
        access_key_id: args.access_key_id,
        region: args.region,
        service: args.service,
        client_id: args.client_id,
        client_auth: args.client_auth,
        token_url: args.token_url,
        scopes: args.scopes,
        audience: args.audience,
        app_id: args.app_id,
        installation_id: args.installation_id,
        api_url: args.api_url,
        subject: args.subject,
    };
    Ok(context.client.put_secret(&args.name, &PutSecret { value, settings }).await?)
}

/// Leaves out what `echo` and editors add: a byte order mark, and line breaks at the end.
pub(super) fn read_value(file: Option<&Path>) -> Result<SecretValue> {
    let (source, name): (Box<dyn Read>, _) = match file.filter(|file| *file != Path::new("-")) {
        Some(file) => {
            let name = file.display().to_string();
            (Box::new(File::open(file).with_context(|| format!("could not read {name}"))?), name)
        }
        None => {
            ensure!(!io::stdin().is_terminal(), "a typed value would show on the screen; pipe it in, or give --file");
            (Box::new(io::stdin()), "stdin".to_owned())
        }
    };
    let (mut bytes, limit) = (Vec::new(), limits::SECRET_VALUE_BYTES);
    source.take(2 * limit as u64).read_to_end(&mut bytes).with_context(|| format!("could not read {name}"))?;
    ensure!(bytes.len() < 2 * limit, "{name} is too long; a value is limited to {limit} bytes");
    let text = str::from_utf8(&bytes).with_context(|| format!("{name} is not UTF-8 text"))?;
    Ok(SecretValue::new(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n'])))
}

fn overview(secrets: &[SecretInfo]) -> Table {
    let mut table = Table::new(["NAME", "KIND", "HOSTS", "ENV", "CHANGED"]);
    for SecretInfo { name, settings, updated_at, .. } in secrets {
        table.row([
            name.clone(),
            settings.kind.to_string(),
            settings.hosts.join(","),
            settings.env.clone().unwrap_or_else(|| "-".to_owned()),
            output::rough(Utc::now() - *updated_at),
        ]);
    }
    table
}
