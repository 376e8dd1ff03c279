//! `pinfold template build`.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result, bail, ensure};
use pinfold_contract::template::CreateTemplate;
use pinfold_domain::{
    image::{Digest, Hasher},
    template::{self, BuildCommand, BuildStep, STEPS_BYTES, StartCommand, TemplateState},
};

use super::{
    Size,
    context::BuildContext,
    dockerfile::{self, Cmd, Plan},
    label, print_log,
};
use crate::{
    commands::{
        Context,
        options::{positive, variable},
    },
    document, output, pipe,
};

/// What a Dockerfile's `FROM` puts before the name of one of the team's templates.
const TEMPLATE_SCHEME: &str = "template://";

#[derive(Debug, clap::Args)]
pub struct BuildArgs {
    /// The template's name
    name: String,
    /// A folder with a Dockerfile and the files that it copies
    context: Option<PathBuf>,
    /// The Dockerfile, or - for stdin [default: CONTEXT/Dockerfile]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Build on this image from a registry, whatever a Dockerfile's FROM says
    #[arg(long, value_name = "REFERENCE", group = "source")]
    image: Option<String>,
    /// Build on this OCI or `docker save` archive, or - for stdin
    #[arg(long, value_name = "FILE", group = "source")]
    archive: Option<PathBuf>,
    /// Build on this template [default: base]
    #[arg(long, value_name = "NAME", group = "source")]
    template: Option<String>,
    /// Build the built-in template of this name, code-interpreter or browser, ahead of its first use
    #[arg(long, group = "source", conflicts_with_all = ["context", "file", "run", "start"])]
    built_in: bool,
    /// Which of several images in the archive to take
    #[arg(long, value_name = "TAG", requires = "archive")]
    archive_tag: Option<String>,
    /// The team's secret that opens the registry
    #[arg(long, value_name = "SECRET")]
    registry_secret: Option<String>,
    /// Run this with the shell, after any Dockerfile (repeatable)
    #[arg(long, value_name = "COMMAND")]
    run: Vec<String>,
    /// A value for an ARG (repeatable); a bare NAME passes on its value from here
    #[arg(long = "build-arg", value_name = "NAME[=VALUE]", value_parser = variable)]
    build_args: Vec<(String, String)>,
    /// What to do with a Dockerfile's CMD, ENTRYPOINT and HEALTHCHECK
    #[arg(long, value_enum, conflicts_with = "start")]
    cmd: Option<Cmd>,
    /// A service that is up in every sandbox of the template
    #[arg(long, value_name = "COMMAND")]
    start: Option<String>,
    /// A command that exits with 0 once that service is ready
    #[arg(long, value_name = "COMMAND")]
    ready: Option<String>,
    /// How long the service may take to become ready [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = positive)]
    ready_timeout: Option<f64>,
    /// How long each command of the build may take [default: 3600]
    #[arg(long, value_name = "SECONDS", value_parser = positive)]
    step_timeout: Option<f64>,
    #[command(flatten)]
    size: Size,
    /// Make a new version and run every step again
    #[arg(long)]
    no_cache: bool,
    /// Do not wait for the build
    #[arg(short, long)]
    detach: bool,
    /// Print the request, and send nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: BuildArgs, context: &Context) -> Result<ExitCode> {
    let (request, files) = prepare(&args)?;
    if args.dry_run {
        output::print_json(&request)?;
        return Ok(ExitCode::SUCCESS);
    }
    for file in files {
        file.send(context).await?;
    }
    let mut template = context.client.create_template(&request).await?;
    if template.state == TemplateState::Ready {
        output::notice(format_args!("{} has these inputs already", label(&template)));
    } else if !args.detach {
        output::notice(format_args!("building {}; it goes on if you stop watching", label(&template)));
        print_log(context, &template, true, true).await?;
        template = context.client.template(template.id.as_str()).await?;
    }
    if let Some(failure) = &template.failure_detail {
        if context.json {
            output::print_json(&template)?;
        }
        bail!("{} failed at {failure}", label(&template));
    }
    context.show(&template, label(&template))?;
    Ok(ExitCode::SUCCESS)
}

fn prepare(args: &BuildArgs) -> Result<(CreateTemplate, Vec<Payload>)> {
    template::check_name(&args.name)?;
    let has_dockerfile = args.context.is_some() || args.file.is_some();
    let has_source = args.image.is_some() || args.archive.is_some() || args.template.is_some() || args.built_in;
    ensure!(
        has_dockerfile || has_source || !args.run.is_empty() || args.start.is_some(),
        "give a folder with a Dockerfile, or --image, --archive, --template or --run"
    );
    ensure!(
        has_dockerfile || (args.cmd.is_none() && args.build_args.is_empty()),
        "--cmd and --build-arg need a Dockerfile"
    );
    let Plan { from, mut steps, command, check, mut files } =
        if has_dockerfile { plan(args)? } else { Plan::default() };
    let run = |text: &String| BuildStep { run: Some(BuildCommand::Shell(text.clone())), ..BuildStep::default() };
    steps.extend(args.run.iter().map(run));
    for step in steps.iter_mut().filter(|step| step.run.is_some()) {
        step.timeout_seconds = args.step_timeout;
    }
    let shell = |text: &Option<String>| text.clone().map(BuildCommand::Shell);
    let start = match (shell(&args.start).or(command), shell(&args.ready).or(check)) {
        (Some(command), Some(ready)) => Some(StartCommand { command, ready, timeout_seconds: args.ready_timeout }),
        (Some(_), None) => bail!("a start command needs --ready, a command that exits with 0 once the service is up"),
        (None, None) if args.cmd != Some(Cmd::Start) && args.ready_timeout.is_none() => None,
        (None, _) => bail!("there is no start command; give --start, or `--cmd start` with a CMD in the Dockerfile"),
    };
    let mut request = CreateTemplate {
        name: args.name.clone(),
        image: args.image.clone(),
        registry_secret: args.registry_secret.clone(),
        archive: None,
        archive_tag: args.archive_tag.clone(),
        template: args.template.clone(),
        steps: Some(steps).filter(|_| !args.built_in),
        built_in: args.built_in.then_some(true),
        start,
        resources: args.size.request(),
        no_cache: args.no_cache.then_some(true),
    };
    if let Some(path) = &args.archive {
        let archive = Payload::open(path).with_context(|| format!("could not read {}", path.display()))?;
        request.archive = Some(archive.digest.clone());
        files.push(archive);
    } else if has_dockerfile && !has_source {
        ensure!(from != "scratch", "`FROM scratch` is not supported; build the image elsewhere and give --archive");
        match from.strip_prefix(TEMPLATE_SCHEME) {
            Some(template) => request.template = Some(template.to_owned()),
            None => request.image = Some(from),
        }
    }
    Ok((request, files))
}

fn plan(args: &BuildArgs) -> Result<Plan> {
    let beside = args.file.as_deref().and_then(Path::parent).filter(|folder| !folder.as_os_str().is_empty());
    let folder = args.context.as_deref().or(beside).unwrap_or(Path::new("."));
    ensure!(folder.is_dir(), "{} is not a folder; a Dockerfile by itself goes after --file", folder.display());
    let path = args.file.clone().unwrap_or_else(|| folder.join("Dockerfile"));
    let text = document::read_text(&path, "build", STEPS_BYTES)?;
    let cmd = args.cmd.or(args.start.as_ref().map(|_| Cmd::Skip));
    let build_args = args.build_args.iter().cloned().collect();
    let plan = dockerfile::plan(&text, &BuildContext::open(folder, &path)?, build_args, cmd);
    plan.with_context(|| path.display().to_string())
}

/// A file that the build needs as an upload.
#[derive(Debug)]
pub struct Payload {
    pub(super) file: File,
    size: u64,
    pub digest: Digest,
}

impl Payload {
    /// What cannot be read twice, such as a pipe, is copied first.
    fn open(path: &Path) -> io::Result<Self> {
        let mut source: Box<dyn Read> = match path {
            path if path == Path::new("-") => Box::new(io::stdin()),
            path if fs::metadata(path)?.is_file() => return Self::of(File::open(path)?),
            path => Box::new(File::open(path)?),
        };
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut source, &mut copy)?;
        Self::of(copy)
    }

    pub fn of(mut file: File) -> io::Result<Self> {
        let (mut hasher, mut size, mut buffer) = (Hasher::default(), 0, vec![0; 1 << 20]);
        file.rewind()?;
        while let length @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
            size += length as u64;
        }
        file.rewind()?;
        Ok(Self { file, size, digest: hasher.finish() })
    }

    async fn send(self, context: &Context) -> Result<()> {
        let kept = context.client.find_upload(&self.digest).await?;
        // One that is about to expire might be gone before the build is asked for.
        if kept.is_some_and(|upload| (upload.expires_at - chrono::Utc::now()).num_hours() > 1) {
            return Ok(());
        }
        if self.size >= 10 << 20 {
            output::notice(format_args!("uploading {} MiB", self.size >> 20));
        }
        let upload = context.client.upload(self.size, pipe::read(self.file.take(self.size))).await?;
        ensure!(upload.digest == self.digest, "a file changed while it was being uploaded; try again");
        Ok(())
    }
}
