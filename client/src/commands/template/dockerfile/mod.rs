//! From a single-stage Dockerfile to build steps. What cannot be honoured is refused, by name and line.
//!
//! The server expands variables, since only it knows the image's. Those that pick files must be known here.

mod copy;
#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use copy::CopyLine;
use parse_dockerfile::{Command, HealthcheckArguments, Instruction};
use pinfold_domain::{
    TextMap,
    template::{BuildCommand, BuildStep, STEPS, expand, quote},
};
use text::Heredocs;

use super::{build::Payload, context::BuildContext};
use crate::output;

/// Runs `$1`, a script that names its interpreter, from a file that the image does not keep.
const RUN_SCRIPT: &str = r#"f=/tmp/.heredoc-$$; printf %s "$1" >$f && chmod 700 $f && $f; s=$?; rm -f $f; exit $s"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Cmd {
    /// Make them the start command and its readiness check
    Start,
    /// Leave them out
    Skip,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub from: String,
    pub steps: Vec<BuildStep>,
    pub command: Option<BuildCommand>,
    pub check: Option<BuildCommand>,
    pub files: Vec<Payload>,
}

/// `None` stands for a value that depends on the image.
type Variables = BTreeMap<String, Option<String>>;

struct Translation<'a> {
    text: &'a str,
    heredocs: BTreeMap<usize, Heredocs>,
    context: &'a BuildContext,
    build_args: TextMap,
    cmd: Option<Cmd>,
    declared: BTreeSet<String>,
    /// The `ARG`s before `FROM`, once that is passed.
    global_args: Option<Variables>,
    args: Variables,
    env: Variables,
    shell: Vec<String>,
    entrypoint: Vec<String>,
    arguments: Vec<String>,
    plan: Plan,
}

pub fn plan(text: &str, context: &BuildContext, build_args: TextMap, cmd: Option<Cmd>) -> Result<Plan> {
    let (text, heredocs) = text::lift_heredocs(text)?;
    let dockerfile = parse_dockerfile::parse(&text)?;
    if let Some(escape) = dockerfile.parser_directives.escape.as_ref().filter(|escape| escape.value.value != '\\') {
        bail!(
            "line {}: `escape` is not supported; continue lines with `\\`",
            text::line_number(&text, escape.span().start)
        );
    }
    let mut translation = Translation {
        text: &text,
        heredocs,
        context,
        build_args,
        cmd,
        declared: BTreeSet::new(),
        global_args: None,
        args: Variables::new(),
        env: Variables::new(),
        shell: vec!["/bin/sh".to_owned(), "-c".to_owned()],
        entrypoint: Vec::new(),
        arguments: Vec::new(),
        plan: Plan::default(),
    };
    for instruction in &dockerfile.instructions {
        let keyword = keyword_of(instruction)?;
        translation.take(instruction).with_context(|| {
            format!("line {}: {}", text::line_number(&text, keyword.start), text[keyword].to_uppercase())
        })?;
    }
    let Translation { build_args, declared, entrypoint, arguments, mut plan, .. } = translation;
    for name in build_args.keys().filter(|name| !declared.contains(*name)) {
        output::notice(format_args!("no ARG takes the build argument {name}"));
    }
    let command = [entrypoint, arguments].concat();
    plan.command = (!command.is_empty()).then_some(BuildCommand::Argv(command));
    Ok(plan)
}

fn keyword_of(instruction: &Instruction) -> Result<parse_dockerfile::Span> {
    macro_rules! keywords {
        ($($variant:ident $field:ident),+) => {
            match instruction {
                $(Instruction::$variant(it) => Ok(it.$field.span.clone()),)+
                #[allow(unreachable_patterns, reason = "the parser may learn more")]
                _ => bail!("it has an instruction that is not supported"),
            }
        };
    }
    keywords!(
        Add add, Arg arg, Cmd cmd, Copy copy, Entrypoint entrypoint, Env env, Expose expose, From from,
        Healthcheck healthcheck, Label label, Maintainer maintainer, Onbuild onbuild, Run run, Shell shell,
        Stopsignal stopsignal, User user, Volume volume, Workdir workdir
    )
}

impl Translation<'_> {
    fn take(&mut self, instruction: &Instruction) -> Result<()> {
        let setting = BuildStep { expand: true, ..BuildStep::default() };
        match instruction {
            Instruction::From(from) => {
                ensure!(
                    self.global_args.is_none(),
                    "a second stage is not supported; build it elsewhere and give --archive"
                );
                for flag in &from.options {
                    let value = flag.value.as_ref().map_or("", |value| &value.value);
                    let is_native = value.contains("PLATFORM") || value.starts_with("linux/amd64");
                    ensure!(
                        flag.name.value == "platform" && is_native,
                        "`{}` is not supported",
                        &self.text[flag.span()]
                    );
                }
                self.plan.from = self.expand_now(&from.image.value)?;
                self.global_args = Some(std::mem::take(&mut self.args));
            }
            Instruction::Arg(arg) => {
                text::words(&arg.arguments.value).into_iter().try_for_each(|word| self.arg(word))?
            }
            Instruction::Env(env) => self.set_env(&env.arguments.value)?,
            Instruction::Workdir(it) => {
                self.push(BuildStep { workdir: Some(it.arguments.value.to_string()), ..setting })?
            }
            Instruction::User(it) => self.push(BuildStep { user: Some(it.arguments.value.to_string()), ..setting })?,
            Instruction::Shell(it) => self.shell = it.arguments.iter().map(|word| word.value.to_string()).collect(),
            Instruction::Run(run) => {
                if let Some(flag) = run.options.first() {
                    bail!("`--{}` is not supported", flag.name.value);
                }
                let argv = match self.heredocs.remove(&run.run.span.start) {
                    Some(Heredocs::Script(script)) if script.starts_with("#!") => {
                        ["/bin/sh", "-c", RUN_SCRIPT, "sh", &script].map(str::to_owned).into()
                    }
                    Some(Heredocs::Script(text) | Heredocs::Command(text)) => [self.shell.clone(), vec![text]].concat(),
                    None => self.argv(&run.arguments)?,
                };
                self.push(BuildStep { run: Some(BuildCommand::Argv(argv)), ..BuildStep::default() })?;
            }
            Instruction::Copy(it) => {
                let (written, destination) = (&self.text[it.copy.span.start..it.dest.span.end], &it.dest.value);
                self.copy(&CopyLine { is_add: false, flags: &it.options, sources: &it.src, destination, written })?;
            }
            Instruction::Add(it) => {
                let (written, destination) = (&self.text[it.add.span.start..it.dest.span.end], &it.dest.value);
                self.copy(&CopyLine { is_add: true, flags: &it.options, sources: &it.src, destination, written })?;
            }
            Instruction::Cmd(_) | Instruction::Entrypoint(_) | Instruction::Healthcheck(_) => {
                self.service(instruction)?
            }
            // These only describe an image. Every port of a sandbox can be reached.
            Instruction::Label(_) | Instruction::Maintainer(_) | Instruction::Expose(_) => {}
            Instruction::Volume(_) => bail!("it is not supported; remove it, and attach a volume to the sandbox"),
            _ => bail!("it is not supported; remove it"),
        }
        Ok(())
    }

    fn push(&mut self, step: BuildStep) -> Result<()> {
        ensure!(self.plan.steps.len() < STEPS, "a build may have {STEPS} steps; join some commands with `&&`");
        step.validate("step")?;
        self.plan.steps.push(step);
        Ok(())
    }

    fn argv(&self, command: &Command) -> Result<Vec<String>> {
        match command {
            Command::Exec(words) => Ok(words.value.iter().map(|word| word.value.to_string()).collect()),
            Command::Shell(line) => Ok([self.shell.clone(), vec![text::join_lines(line.value)]].concat()),
            _ => bail!("this form is not supported"),
        }
    }

    fn service(&mut self, instruction: &Instruction) -> Result<()> {
        match (self.cmd, instruction) {
            (None, _) => {
                bail!("a sandbox does not run it by itself; add `--cmd skip`, or `--cmd start` to have it running")
            }
            (Some(Cmd::Start), Instruction::Cmd(it)) => self.arguments = self.argv(&it.arguments)?,
            (Some(Cmd::Start), Instruction::Entrypoint(it)) => self.entrypoint = self.argv(&it.arguments)?,
            (Some(Cmd::Start), Instruction::Healthcheck(it)) => {
                self.plan.check = match &it.arguments {
                    HealthcheckArguments::Cmd { arguments, .. } => Some(BuildCommand::Argv(self.argv(arguments)?)),
                    _ => None,
                };
            }
            _ => {}
        }
        Ok(())
    }

    fn arg(&mut self, word: &str) -> Result<()> {
        let (name, default) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        self.declared.insert(name.to_owned());
        let global = self.global_args.as_ref().and_then(|globals| globals.get(name)?.as_deref());
        let global = global.filter(|value| !value.is_empty()).or_else(|| platform_arg(name));
        let value = match (self.build_args.get(name), default, global) {
            (Some(given), ..) => quote(given),
            (None, Some(default), _) => default.to_owned(),
            (None, None, Some(global)) => quote(global),
            (None, None, None) => {
                self.args.entry(name.to_owned()).or_insert_with(|| Some(String::new()));
                return Ok(());
            }
        };
        self.args.insert(name.to_owned(), self.expand_now(&value).ok());
        match self.global_args {
            None => self.expand_now(&value).map(drop),
            Some(_) => self.push(BuildStep {
                args: Some([(name.to_owned(), value)].into()),
                expand: true,
                ..BuildStep::default()
            }),
        }
    }

    fn set_env(&mut self, line: &str) -> Result<()> {
        let words = text::words(line);
        let pairs = match words.first() {
            Some(name) if !name.contains('=') && words.len() > 1 => {
                Some(vec![(*name, line.trim()[name.len()..].trim())])
            }
            _ => words.iter().map(|word| word.split_once('=')).collect(),
        };
        let mut env = TextMap::new();
        for (name, value) in pairs.ok_or_else(|| anyhow!("write each variable as NAME=VALUE"))? {
            env.insert(self.expand_now(name)?, value.to_owned());
        }
        // Each value sees the variables as they were before this line.
        let known: Vec<_> = env.iter().map(|(name, value)| (name.clone(), self.expand_now(value).ok())).collect();
        self.env.extend(known);
        self.push(BuildStep { env: Some(env), expand: true, ..BuildStep::default() })
    }

    /// Fails if the word needs a variable that only the image may have.
    fn expand_now(&self, word: &str) -> Result<String> {
        let lookup = |name: &str| self.env.get(name).or(self.args.get(name))?.as_deref();
        let expanded = expand(word, &lookup).map_err(|why| anyhow!(why))?;
        match expanded.unset.first() {
            Some(name) if self.global_args.is_some() => {
                bail!("`${name}` must be set by an ARG or ENV of this Dockerfile")
            }
            _ => Ok(expanded.text),
        }
    }
}

/// Docker's own arguments. Workers are taken to be of this machine's kind.
fn platform_arg(name: &str) -> Option<&'static str> {
    let is_arm = cfg!(target_arch = "aarch64");
    match name.strip_prefix("TARGET").or(name.strip_prefix("BUILD"))? {
        "OS" => Some("linux"),
        "ARCH" => Some(if is_arm { "arm64" } else { "amd64" }),
        "PLATFORM" => Some(if is_arm { "linux/arm64" } else { "linux/amd64" }),
        _ => None,
    }
}
