//! `pinfold template`.

mod build;
mod context;
mod dockerfile;

use std::process::ExitCode;

use anyhow::Result;
use chrono::Utc;
use pinfold_contract::{sandbox::ResourceRequest, template::Template};
use tokio_util::task::AbortOnDropHandle;

use super::{Context, options::positive, task};
use crate::output::{self, Table};

#[derive(Debug, clap::Args)]
pub struct TemplateArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Build a version from a Dockerfile, an image or an archive, and follow its log
    Build(Box<build::BuildArgs>),
    /// List the versions of the team's templates
    #[command(visible_alias = "ls")]
    List {
        /// Only this template's
        name: Option<String>,
    },
    /// Show a version
    Get {
        /// An id, NAME@VERSION, or NAME for the version that sandboxes get
        template: String,
    },
    /// Print the log of a build
    Logs {
        /// An id, NAME@VERSION, or NAME for its latest build
        template: String,
        /// Keep printing until the build ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Delete versions, and cancel their builds
    #[command(visible_alias = "rm")]
    Delete {
        /// An id, NAME@VERSION, or NAME for all its versions
        #[arg(required = true)]
        templates: Vec<String>,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct Size {
    /// Cores for each sandbox, which may be a fraction
    #[arg(long, value_name = "N", value_parser = positive)]
    cpus: Option<f64>,
    /// Memory for each sandbox
    #[arg(long, value_name = "MIB")]
    memory_mib: Option<u32>,
    /// Disk for each sandbox
    #[arg(long, value_name = "MIB")]
    disk_mib: Option<u32>,
}

impl Size {
    pub fn request(&self) -> Option<ResourceRequest> {
        let Self { cpus, memory_mib, disk_mib } = *self;
        (cpus.is_some() || memory_mib.or(disk_mib).is_some()).then_some(ResourceRequest {
            cpus,
            memory_mib,
            disk_mib,
            gpus: 0,
        })
    }
}

pub(super) async fn run(args: TemplateArgs, context: &Context) -> Result<ExitCode> {
    let client = &context.client;
    match args.action {
        Action::Build(args) => return build::run(*args, context).await,
        Action::List { name } => {
            let templates = client.templates(name.as_deref()).await?;
            context.show(&templates, overview(&templates))?;
        }
        Action::Get { template } => {
            let template = client.template(&template).await?;
            context.show(&template, details(&template))?;
        }
        Action::Logs { template, follow } => {
            let template = match client.templates(Some(&template)).await?.into_iter().next() {
                Some(latest) => latest,
                None => client.template(&template).await?,
            };
            print_log(context, &template, follow, false).await?;
        }
        Action::Delete { templates } => {
            for template in &templates {
                client.delete_template(template).await?;
            }
            context.show(&templates, templates.join("\n"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Shows the build that the first use of a built-in template begins, for as long as the result is kept.
pub fn show_first_build(context: &Context, template: Option<&str>) -> Option<AbortOnDropHandle<()>> {
    let name = template.and_then(pinfold_domain::template::built_in)?;
    let context = Context { client: context.client.clone(), json: false };
    Some(AbortOnDropHandle::new(tokio::spawn(async move {
        let template = loop {
            // By then, a create that needs no build is usually over.
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            if let Ok(template) = context.client.template(name).await {
                break template;
            }
        };
        if template.state == pinfold_domain::template::TemplateState::Building {
            output::notice(format_args!("building {} for its first use", label(&template)));
            // The create reports a build that fails.
            let _ = print_log(&context, &template, true, true).await;
        }
    })))
}

async fn print_log(context: &Context, template: &Template, follow: bool, to_stderr: bool) -> Result<()> {
    task::print_log(context.client.log(format!("/v1/templates/{}/logs", template.id), follow), to_stderr).await
}

fn label(template: &Template) -> String {
    format!("{}@{}", template.name, template.version)
}

fn source(template: &Template) -> String {
    let archive = template.archive.as_ref().map(|_| "an archive");
    output::optional(template.image.as_deref().or(template.template.as_deref()).or(archive))
}

fn state(template: &Template) -> String {
    format!("{}{}", template.state, if template.current { " (current)" } else { "" })
}

fn overview(templates: &[Template]) -> Table {
    let mut table = Table::new(["ID", "TEMPLATE", "STATE", "FROM", "AGE"]);
    for template in templates {
        let age = output::rough(Utc::now() - template.created_at);
        table.row([template.id.to_string(), label(template), state(template), source(template), age]);
    }
    table
}

fn details(template: &Template) -> Table {
    let size = &template.resources;
    let mut table = Table::of_fields([
        ("id", template.id.to_string()),
        ("template", label(template)),
        ("state", state(template)),
        ("failure", output::optional(template.failure_detail.as_ref())),
        ("from", source(template)),
        ("digest", output::optional(template.image_digest.as_ref().or(template.archive.as_ref()))),
        ("resources", format!("{} CPUs, {} MiB memory, {} MiB disk", size.cpus, size.memory_mib, size.disk_mib)),
        ("start", output::optional(template.start.as_ref().map(|start| &start.command))),
        ("ready", output::optional(template.start.as_ref().map(|start| &start.ready))),
        ("created", template.created_at.to_string()),
    ]);
    for (index, step) in template.steps.iter().flatten().enumerate() {
        table.row([format!("step {}", index + 1), step.to_string()]);
    }
    table
}
