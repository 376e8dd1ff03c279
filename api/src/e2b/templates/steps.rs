//! E2B's build steps as native ones.

use pinfold_domain::{
    Invalid, TextMap,
    secret::check_name,
    template::{BuildCommand, BuildStep, CopyStep, STEPS},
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

/// Runs one of the scripts beside this file as root. It travels in a variable, which the build's log leaves out.
fn script(name: &str, text: &str, arguments: &[&str]) -> BuildStep {
    let argv = ["/bin/sh", "-c", r#"eval "$SCRIPT""#, name].into_iter().chain(arguments.iter().copied());
    BuildStep {
        run: Some(BuildCommand::Argv(argv.map(str::to_owned).collect())),
        env: Some([("SCRIPT".to_owned(), text.to_owned())].into()),
        user: Some("root".to_owned()),
        ..BuildStep::default()
    }
}

fn add_user(name: &str) -> BuildStep {
    script("add-user", include_str!("add-user.sh"), &[name])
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
            "WORKDIR" => steps.push(BuildStep { workdir: Some(required(0)?), ..<_>::default() }),
            "ENV" => steps.push(BuildStep { env: Some(variables(&step.args)), expand: true, ..<_>::default() }),
            "ARG" => steps.push(BuildStep { args: Some(variables(&step.args)), expand: true, ..<_>::default() }),
            "USER" => {
                user = required(0)?;
                let name = user.split(':').next().unwrap_or_default();
                let may_be_new = !["root", USER].contains(&name) && name.parse::<u32>().is_err();
                steps.extend(may_be_new.then(|| add_user(name)));
                steps.push(BuildStep { user: Some(user.clone()), ..<_>::default() });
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
                let (from, owner) = (fixed_part(&required(0)?), argument(2).unwrap_or_else(|| user.clone()));
                let arguments = [UNPACKED, &from, &required(1)?, &owner, &argument(3).unwrap_or_default()];
                steps.push(script("copy", include_str!("copy.sh"), &arguments));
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

/// Names and values alternate. A value may name other variables, and its quotes are text.
fn variables(args: &[String]) -> TextMap {
    let quoted = |value: &str| format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""));
    args.chunks(2).map(|pair| (pair[0].clone(), quoted(pair.get(1).map_or("", String::as_str)))).collect()
}

/// The folder beneath which a pattern's matches lie, or the whole of a plain path.
fn fixed_part(source: &str) -> String {
    source.split('/').take_while(|part| !part.contains(['*', '?', '[', '{'])).collect::<Vec<_>>().join("/")
}
