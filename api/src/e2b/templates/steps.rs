//! E2B's build steps as native ones.

use pinfold_domain::{
    Invalid, TextMap,
    secret::check_name,
    template::{BuildCommand, BuildStep, CopyStep, STEPS, quote},
    validate,
};
use pinfold_store::Scope;
use serde::Deserialize;

use crate::{App, error::ApiResult};

const USER: &str = "user";
const HOME: &str = "/home/user";
const UNPACKED: &str = "/tmp/.e2b-files";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    args: Vec<String>,
    files_hash: Option<String>,
    pub force: Option<bool>,
}

/// Runs one of the scripts beside this file as root. It travels in a variable, which the build's log leaves out, and so
/// do its settings, in which the template's variables are filled in.
fn script(title: String, text: &str, settings: &[(&str, &str)]) -> BuildStep {
    let settings = settings.iter().map(|(name, value)| (format!("STEP_{name}"), word(value)));
    BuildStep {
        run: Some(BuildCommand::Argv(["/bin/sh", "-c", r#"eval "$STEP""#, &title].map(str::to_owned).into())),
        env: Some(settings.chain([("STEP".to_owned(), quote(text))]).collect()),
        user: Some("root".to_owned()),
        expand: true,
        ..BuildStep::default()
    }
}

fn add_user(name: &str) -> BuildStep {
    script(format!("add the user {name}"), include_str!("add-user.sh"), &[("USER", name)])
}

/// What E2B's templates begin with: the user `user`, who has `sudo`, at home.
pub fn conventions(is_foreign_image: bool, is_first: bool) -> Vec<BuildStep> {
    let settle = BuildStep { user: Some(USER.to_owned()), workdir: Some(HOME.to_owned()), ..BuildStep::default() };
    is_foreign_image.then(|| add_user(USER)).into_iter().chain(is_first.then_some(settle)).collect()
}

pub async fn translate(app: &App, scope: &Scope, given: Vec<Step>) -> ApiResult<Vec<BuildStep>> {
    validate::within("steps", given.len(), 0..=STEPS)?;
    let (mut steps, mut user) = (Vec::new(), USER.to_owned());
    for (index, step) in given.into_iter().enumerate() {
        let field = format!("steps[{index}]");
        let argument = |at: usize| step.args.get(at).filter(|text| !text.is_empty()).cloned();
        let required = |at| argument(at).ok_or_else(|| Invalid::new(format!("{field}.args"), "is missing an argument"));
        match step.kind.to_ascii_uppercase().as_str() {
            "RUN" => steps.push(BuildStep {
                run: Some(BuildCommand::Shell(required(0)?)),
                user: argument(1),
                ..<_>::default()
            }),
            "WORKDIR" => steps.push(BuildStep { workdir: Some(word(&required(0)?)), expand: true, ..<_>::default() }),
            "ENV" => steps.push(BuildStep { env: Some(variables(&step.args)), expand: true, ..<_>::default() }),
            "ARG" => steps.push(BuildStep { args: Some(variables(&step.args)), expand: true, ..<_>::default() }),
            "USER" => {
                user = required(0)?;
                steps.extend((!["root", USER].contains(&user.as_str())).then(|| add_user(&user)));
                steps.push(BuildStep { user: Some(word(&user)), expand: true, ..<_>::default() });
            }
            "COPY" => {
                let (field, hash) = (format!("{field}.filesHash"), step.files_hash.as_deref().unwrap_or_default());
                check_name(&field, hash)?;
                let archive = app.store.begin(scope).await?.e2b_upload(hash).await?;
                let archive =
                    Some(archive.ok_or_else(|| Invalid::new(field, "names files that have not been uploaded"))?);
                let copy =
                    CopyStep { path: UNPACKED.to_owned(), archive, content: None, file: None, name: None, mode: None };
                steps.push(BuildStep { copy: Some(copy), ..<_>::default() });
                let (from, to, owner) = (required(0)?, required(1)?, argument(2).unwrap_or_else(|| user.clone()));
                let (pattern, mode) = (for_shell(&from), argument(3).unwrap_or_default());
                let settings =
                    [("FILES", UNPACKED), ("FROM", &pattern), ("TO", &to), ("OWNER", &owner), ("MODE", &mode)];
                steps.push(script(format!("copy {from} to {to}"), include_str!("copy.sh"), &settings));
            }
            _ => {
                return Err(
                    Invalid::new(format!("{field}.type"), "must be RUN, COPY, ENV, ARG, WORKDIR or USER").into()
                );
            }
        }
    }
    Ok(steps)
}

/// The word in which only variables are filled in. Its quotes are text.
fn word(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Names and values alternate.
fn variables(args: &[String]) -> TextMap {
    args.chunks(2).map(|pair| (pair[0].clone(), word(pair.get(1).map_or("", String::as_str)))).collect()
}

/// A pattern that the shell can match. For one that it cannot, the folder beneath which its matches lie.
fn for_shell(source: &str) -> String {
    if !(source.contains("**") || source.contains('{')) {
        return source.to_owned();
    }
    source.split('/').take_while(|part| !part.contains(['*', '?', '[', '{'])).collect::<Vec<_>>().join("/")
}
