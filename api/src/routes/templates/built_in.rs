//! The templates that come with Pinfold. Each is an ordinary template of the team, made when it is first asked for.

use pinfold_domain::{
    Resources,
    template::{BuildCommand, BuildStep, Recipe, Selector, Source, StartCommand, TemplateState, built_in},
};
use pinfold_store::{
    Scope,
    templates::{NewTemplate, TemplateRow},
};

use super::{create::version_for, find};
use crate::{App, error::ApiResult};

/// The template, the file's name and its text.
const FILES: &[(&str, &str, &str)] = include!(concat!(env!("OUT_DIR"), "/templates.rs"));
const MEMORY_MIB: u32 = 2048;
const READY_SECONDS: f64 = 300.0;

pub(super) fn new_template(name: &str) -> NewTemplate {
    let folder = format!("/opt/pinfold/{name}");
    let files = FILES.iter().filter(|(template, ..)| *template == name);
    let writes = files
        .map(|(_, file, text)| format!("cat >{folder}/{file} <<'PINFOLD_END'\n{}\nPINFOLD_END\n", text.trim_end()));
    let script = |file| BuildCommand::Shell(format!("bash {folder}/{file}"));
    // The files travel in a variable, which the build's log leaves out.
    let install = BuildStep {
        run: Some(BuildCommand::Shell(format!(
            r#"mkdir -p {folder} && sh -ec "$FILES" && env -u FILES bash {folder}/install.sh"#
        ))),
        env: Some([("FILES".to_owned(), writes.collect())].into()),
        user: Some("root".to_owned()),
        ..BuildStep::default()
    };
    let recipe = Recipe {
        source: Source::Base,
        steps: vec![install],
        start: Some(StartCommand {
            command: script("start.sh"),
            ready: script("ready.sh"),
            timeout_seconds: Some(READY_SECONDS),
        }),
        resources: Resources { memory_mib: MEMORY_MIB, ..Resources::default() },
    };
    NewTemplate { name: name.to_owned(), implicit: false, built_in: true, recipe, no_cache: false }
}

/// The version that a built-in template's name means, which may still be building. `None` for any other name, and if
/// the team has a template of its own by this one.
pub async fn obtain(app: &App, scope: &Scope, text: &str) -> ApiResult<Option<TemplateRow>> {
    let Some(name) = built_in(text) else { return Ok(None) };
    let mut tx = app.store.begin(scope).await?;
    if name != text && tx.template(&Selector::Name(text.to_owned())).await?.is_some() {
        return Ok(None);
    }
    let present = tx.template(&Selector::Name(name.to_owned())).await?;
    if present.as_ref().is_some_and(|row| !row.built_in && row.state == TemplateState::Ready) {
        return Ok(present);
    }
    let new = new_template(name);
    let mut wanted = tx.template_like(&new).await?;
    drop(tx);
    if wanted.is_none() {
        let mut tx = app.store.begin_exclusive(scope).await?;
        let id = version_for(&mut tx, &new).await?;
        wanted = Some(find(&mut tx, id.as_str()).await?);
        tx.commit().await?;
        app.store.flush_outbox();
    }
    // An earlier release's serves until this one's is ready.
    let is_ready = |row: &TemplateRow| row.state == TemplateState::Ready;
    Ok(if wanted.as_ref().is_some_and(is_ready) { wanted } else { present.filter(is_ready).or(wanted) })
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_recipe_is_within_the_limits_and_has_its_scripts() {
        for name in ["browser", "code-interpreter"] {
            let recipe = super::new_template(name).recipe;
            recipe.validate().unwrap();
            let files = &recipe.steps[0].env.as_ref().unwrap()["FILES"];
            assert!(
                ["install.sh", "start.sh", "ready.sh"].iter().all(|script| files.contains(&format!("/{script} <<")))
            );
        }
    }
}
