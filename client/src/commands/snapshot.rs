//! `pinfold snapshot`.

use std::process::ExitCode;

use anyhow::Result;
use chrono::{SecondsFormat, Utc};
use pinfold_contract::snapshot::{CreateSnapshot, Snapshot, SnapshotKind};
use pinfold_domain::SnapshotId;

use super::{Context, EXIT_FAILURE, options};
use crate::{
    api::snapshots::SnapshotFilter,
    output::{self, Table},
};

#[derive(Debug, clap::Args)]
pub struct SnapshotArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Save a sandbox, which keeps running, and print the snapshot's id
    Create {
        /// Its id or name
        sandbox: String,
        /// Save only the files, which then start on any runtime and with any resources
        #[arg(long)]
        disk_only: bool,
        /// A name to find the snapshot by
        #[arg(long)]
        name: Option<String>,
        /// A label to find the snapshot by (repeatable)
        #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = options::label)]
        labels: Vec<(String, String)>,
        /// Keep it this long [default: 30 days]
        #[arg(long, value_name = "SECONDS", value_parser = options::positive)]
        retention: Option<f64>,
    },
    /// List snapshots, newest first
    #[command(visible_alias = "ls")]
    List {
        /// Only those of the sandbox with this id or name
        #[arg(long)]
        sandbox: Option<String>,
        /// Only those with this name
        #[arg(long)]
        name: Option<String>,
        /// Only those with this label (repeatable)
        #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = options::label)]
        labels: Vec<(String, String)>,
    },
    /// Show one snapshot
    Get {
        /// Its id
        snapshot: SnapshotId,
    },
    /// Delete snapshots; sandboxes made from them are not affected
    #[command(visible_alias = "delete")]
    Rm {
        /// Their ids
        #[arg(required = true, value_name = "SNAPSHOT")]
        snapshots: Vec<SnapshotId>,
    },
}

pub(super) async fn run(args: SnapshotArgs, context: &Context) -> Result<ExitCode> {
    let client = &context.client;
    match args.action {
        Action::Create { sandbox, disk_only, name, labels, retention } => {
            let kind = disk_only.then_some(SnapshotKind::Disk);
            let request =
                CreateSnapshot { kind, name, labels: options::text_map(labels), retention_seconds: retention };
            let snapshot = client.create_snapshot(&client.find_sandbox(&sandbox).await?.id, &request).await?;
            context.show(&snapshot, &snapshot.id)?;
        }
        Action::List { sandbox, name, labels } => {
            let sandbox_id = match sandbox {
                Some(sandbox) => Some(client.find_sandbox(&sandbox).await?.id),
                None => None,
            };
            let snapshots = client.snapshots(&SnapshotFilter { sandbox_id, name, labels }).await?;
            context.show(&snapshots, overview(&snapshots))?;
        }
        Action::Get { snapshot } => {
            let snapshot = client.snapshot(&snapshot).await?;
            context.show(&snapshot, details(&snapshot))?;
        }
        Action::Rm { snapshots } => return delete_all(context, &snapshots).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// One failure does not spare the others. Prints the ids of those deleted.
async fn delete_all(context: &Context, ids: &[SnapshotId]) -> Result<ExitCode> {
    let mut deleted = Vec::new();
    for id in ids {
        match context.client.delete_snapshot(id).await {
            Ok(()) => deleted.push(id.as_str()),
            Err(error) => output::notice(format_args!("could not delete {id}: {error}")),
        }
    }
    if context.json || !deleted.is_empty() {
        context.show(&deleted, deleted.join("\n"))?;
    }
    Ok(if deleted.len() == ids.len() { ExitCode::SUCCESS } else { EXIT_FAILURE.into() })
}

fn overview(snapshots: &[Snapshot]) -> Table {
    let now = Utc::now();
    let mut table = Table::new(["ID", "NAME", "KIND", "STATE", "SIZE", "SANDBOX", "AGE", "EXPIRES", "LABELS"]);
    for snapshot in snapshots {
        table.row([
            snapshot.id.to_string(),
            snapshot.name.clone().unwrap_or_else(|| "-".to_owned()),
            snapshot.kind.to_string(),
            snapshot.state.to_string(),
            size(snapshot).unwrap_or_else(|| "-".to_owned()),
            snapshot.sandbox_id.to_string(),
            output::rough(now - snapshot.created_at),
            output::rough(snapshot.expires_at - now),
            output::pairs(&snapshot.labels),
        ]);
    }
    table
}

fn details(snapshot: &Snapshot) -> Table {
    let resources = &snapshot.resources;
    Table::of_fields([
        ("Id", snapshot.id.to_string()),
        ("Name", output::optional(snapshot.name.as_ref())),
        ("Kind", snapshot.kind.to_string()),
        ("State", snapshot.state.to_string()),
        ("Failure", output::optional(snapshot.failure_detail.as_ref())),
        ("Size", output::optional(size(snapshot))),
        ("Sandbox", snapshot.sandbox_id.to_string()),
        ("Runtime", snapshot.runtime.to_string()),
        ("Build", output::optional(snapshot.runtime_build.as_ref())),
        ("CPUs", resources.cpus.to_string()),
        ("Memory", format!("{} MiB", resources.memory_mib)),
        ("Disk", format!("{} MiB", resources.disk_mib)),
        ("Labels", output::pairs(&snapshot.labels)),
        ("Created", snapshot.created_at.to_rfc3339_opts(SecondsFormat::Secs, true)),
        ("Expires", snapshot.expires_at.to_rfc3339_opts(SecondsFormat::Secs, true)),
    ])
}

fn size(snapshot: &Snapshot) -> Option<String> {
    snapshot.stored_bytes.map(|bytes| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20)))
}
