//! `pinfold audit`.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result, anyhow, bail};
use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat, TimeDelta, Utc};
use pinfold_contract::{
    Page,
    audit::{AuditEvent, AuditKey, AuditVerdict},
};
use pinfold_domain::{
    SandboxId, TaskId, TeamId,
    audit::{Actor, BadKey, EXPORT_LINE_BYTES, PublicKey, Verified, Verifier},
    limits,
};
use serde_json::Value;

use super::{Context, EXIT_FAILURE};
use crate::{
    api::{Client, Request},
    document,
    output::{self, Table},
};

/// How much of an event's data a table shows.
const DETAIL_CHARACTERS: usize = 160;

#[derive(Debug, clap::Args)]
pub struct AuditArgs {
    #[command(subcommand)]
    action: Action,
    /// Another team of the tenant, for admins of its first team
    #[arg(long, global = true, value_name = "ID")]
    team: Option<TeamId>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the latest events, oldest first
    #[command(visible_alias = "ls")]
    List(ListArgs),
    /// Write the whole log to a file, as JSON Lines that end in a signed head
    Export { file: PathBuf },
    /// Check an export, or without FILE have the server check the log that it stores
    Verify {
        file: Option<PathBuf>,
        /// The signer's public key, or a file that holds it; with this no server is needed [default: the server's]
        #[arg(long, requires = "file")]
        key: Option<String>,
    },
    /// Print the public key that verifies exports
    Key,
}

#[derive(Debug, clap::Args)]
struct ListArgs {
    /// Only this sandbox's events: its id or name
    #[arg(long)]
    sandbox: Option<String>,
    /// Only this task's events, and those of its sandboxes
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    /// Only these kinds, such as exec.started, or groups, such as egress
    #[arg(long, value_name = "KIND,...")]
    kind: Option<String>,
    /// Only from then on: a time such as 2030-01-31T12:00:00Z, a date, or an age such as 90m, 12h or 7d
    #[arg(long, value_parser = since)]
    since: Option<DateTime<Utc>>,
    /// The most events to show
    #[arg(short = 'n', long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

fn since(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let ago = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)].into_iter().find_map(|(unit, seconds)| {
        let count: u32 = text.strip_suffix(unit)?.parse().ok()?;
        Some(Utc::now().checked_sub_signed(TimeDelta::seconds(i64::from(count) * seconds))?.max(DateTime::UNIX_EPOCH))
    });
    let date = text.parse().ok().map(|date: NaiveDate| date.and_time(NaiveTime::MIN).and_utc());
    ago.or(date).or(text.parse().ok()).ok_or("give a time such as 2030-01-31T12:00:00Z, a date, or an age such as 90m")
}

impl AuditArgs {
    /// Runs the command if it needs no server.
    pub fn run_offline(&self, json: bool) -> Option<Result<ExitCode>> {
        let Action::Verify { file: Some(file), key: Some(key) } = &self.action else { return None };
        Some(read_key(key).and_then(|key| verify_file(file, key, json)))
    }
}

pub async fn run(AuditArgs { action, team }: AuditArgs, context: &Context) -> Result<ExitCode> {
    let (client, request) = (&context.client, |path| Request::get(path).query_each("team_id", &team));
    match action {
        Action::List(args) => list(context, || request("/v1/audit"), args).await?,
        Action::Export { file } => {
            let verified = export(client, request("/v1/audit/export"), &file).await?;
            context.show(&verified, format_args!("wrote {}", describe(&verified)))?;
        }
        Action::Verify { file: Some(file), .. } => {
            let key = server_key(client).await.context("could not get the key from the server; give it with --key")?;
            return verify_file(&file, key, context.json);
        }
        Action::Verify { file: None, .. } => {
            let verdict: AuditVerdict = client.json(request("/v1/audit/verify").without_deadline()).await?;
            let AuditVerdict { entries, checkpoints, .. } = verdict;
            let summary = match &verdict.damage {
                Some(damage) => format!("damaged: {}", output::safe(damage)),
                None => format!("intact: {entries} events and {checkpoints} checkpoints agree"),
            };
            context.show(&verdict, summary)?;
            return Ok(if verdict.intact { ExitCode::SUCCESS } else { EXIT_FAILURE.into() });
        }
        Action::Key => {
            let public_key = server_key(client).await?.to_string();
            context.show(&AuditKey { public_key: public_key.clone() }, public_key)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(context: &Context, request: impl Fn() -> Request, args: ListArgs) -> Result<()> {
    let sandbox: Option<SandboxId> = match args.sandbox.as_deref().map(|text| (text, text.parse())) {
        None => None,
        Some((_, Ok(id))) => Some(id),
        Some((name, Err(_))) => Some(context.client.find_sandbox(name).await?.id),
    };
    let (mut events, mut cursor) = (Vec::<AuditEvent>::new(), None);
    loop {
        let request = request()
            .query_each("sandbox_id", &sandbox)
            .query_each("task_id", &args.task)
            .query_each("kind", &args.kind)
            .query_each("since", args.since.map(|since| since.to_rfc3339_opts(SecondsFormat::Micros, true)))
            .query("order", "desc")
            .query("limit", (args.limit - events.len() as u32).min(limits::PAGE_ITEMS))
            .query_each("cursor", cursor);
        let page: Page<AuditEvent> = context.client.json(request).await?;
        events.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() || events.len() >= args.limit as usize {
            break;
        }
    }
    if cursor.is_some() {
        output::notice(format_args!("these are the latest {} events; --limit shows more", events.len()));
    }
    events.reverse();
    Ok(context.show(&events, overview(&events))?)
}

fn overview(events: &[AuditEvent]) -> Table {
    let mut table = Table::new(["SEQ", "TIME", "KIND", "ACTOR", "SANDBOX", "DETAIL"]);
    for event in events {
        let actor = match &event.actor {
            Actor::ApiKey { key_id } => key_id.to_string(),
            Actor::SandboxToken { key_id } => format!("token of {key_id}"),
            Actor::Operator => "operator".to_owned(),
            Actor::Sandbox => "sandbox".to_owned(),
            Actor::System => "system".to_owned(),
        };
        table.row([
            event.seq.to_string(),
            event.time.to_rfc3339_opts(SecondsFormat::Secs, true),
            event.what.kind.clone(),
            actor,
            event.sandbox_id.as_ref().map_or_else(|| "-".to_owned(), SandboxId::to_string),
            detail(&event.what.data),
        ]);
    }
    table
}

fn detail(data: &Value) -> String {
    let fields =
        data.as_object().into_iter().flatten().filter(|(_, value)| !matches!(value, Value::Null | Value::Bool(false)));
    let mut text = fields.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ");
    if let Some((end, _)) = text.char_indices().nth(DETAIL_CHARACTERS) {
        text.replace_range(end.., "...");
    }
    text
}

/// The file is replaced only by an export that has arrived whole and verifies.
async fn export(client: &Client, request: Request, file: &Path) -> Result<Verified> {
    let could_not_write = || format!("could not write {}", file.display());
    let target = fs::canonicalize(file).or_else(|_| std::path::absolute(file)).with_context(could_not_write)?;
    if fs::metadata(&target).is_ok_and(|existing| !existing.is_file()) {
        bail!("{} is not a regular file; name a file for the export", file.display());
    }
    let mut draft =
        tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target)).with_context(could_not_write)?;
    let key = server_key(client).await?;
    let mut response = client.send(request.without_deadline()).await?;
    while let Some(chunk) = response.chunk().await.context("the export was cut off; try again")? {
        draft.write_all(&chunk).with_context(could_not_write)?;
    }
    draft.rewind().with_context(could_not_write)?;
    let verified = verify(&mut draft, key).context("the server's export does not verify, so it was not kept")?;
    draft.as_file().sync_all().with_context(could_not_write)?;
    draft.persist(&target).map_err(io::Error::from).with_context(could_not_write)?;
    Ok(verified)
}

async fn server_key(client: &Client) -> Result<PublicKey> {
    Ok(client.json::<AuditKey>(Request::get("/v1/audit/key")).await?.public_key.parse()?)
}

/// A key, or the path of a file to which `pinfold audit key` has written one, with or without `--json`.
fn read_key(key_or_file: &str) -> Result<PublicKey> {
    key_or_file.trim().parse().or_else(|BadKey| {
        let text = document::read_text(Path::new(key_or_file), "key", EXPORT_LINE_BYTES)
            .map_err(|error| anyhow!("--key is neither a key nor a readable file ({error:#}); {BadKey}"))?;
        let text = text.trim();
        let key = serde_json::from_str(text).map_or_else(|_| text.to_owned(), |json: AuditKey| json.public_key);
        key.parse().with_context(|| format!("{key_or_file} holds no key"))
    })
}

fn verify_file(path: &Path, key: PublicKey, json: bool) -> Result<ExitCode> {
    let file = File::open(path).with_context(|| format!("could not read {}", path.display()))?;
    let verified = verify(file, key).with_context(|| format!("{} does not verify", path.display()))?;
    if json { output::print_json(&verified) } else { output::print(format_args!("verified {}", describe(&verified))) }?;
    Ok(ExitCode::SUCCESS)
}

fn verify(export: impl Read, key: PublicKey) -> Result<Verified> {
    let (mut export, mut verifier, mut line) = (BufReader::new(export), Verifier::new(key), Vec::new());
    // A longer line comes in pieces, and the first of them is refused.
    while export.by_ref().take(EXPORT_LINE_BYTES as u64).read_until(b'\n', &mut line)? > 0 {
        verifier.feed(&line)?;
        line.clear();
    }
    Ok(verifier.finish()?)
}

fn describe(Verified { team_id, after_seq, head_seq, exported_at, .. }: &Verified) -> String {
    let start = if *after_seq > 0 { format!(", after the checkpoint at event {after_seq}") } else { String::new() };
    format!("{} events of team {team_id} as of {exported_at}{start}", head_seq - after_seq)
}
