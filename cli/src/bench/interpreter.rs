//! A warm interpreter's first result, against starting the same kernel cold.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use pinfold_client::api::{Request, SandboxClient};
use pinfold_contract::{
    code::{CodeRun, RunCode},
    sandbox::CreateSandbox,
};
use pinfold_domain::template::TemplateState;
use serde_json::json;

use super::{
    Scale,
    exec::output_of,
    report::{Figure, Row},
    stack::{Stack, wait_until},
};

const TEMPLATE: &str = "code-interpreter";
const BUILD_DEADLINE: Duration = Duration::from_secs(20 * 60);

pub async fn run(stack: &Stack, scale: Scale) -> Result<Vec<Row>> {
    stack.client.send(Request::post("/v1/templates").json(&json!({"name": TEMPLATE, "built_in": true}))?).await?;
    wait_until("the interpreter's template", BUILD_DEADLINE, async || {
        let template = stack.client.template(TEMPLATE).await?;
        match template.failure_detail {
            Some(failure) => bail!("the interpreter's template failed at {failure}"),
            None => Ok(template.state == TemplateState::Ready),
        }
    })
    .await?;
    let request = CreateSandbox { template: Some(TEMPLATE.to_owned()), ..CreateSandbox::default() };
    let (mut firsts, mut creates, mut seconds, mut colds) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for _ in 0..scale.pick(10, 1) {
        let began = Instant::now();
        let sandbox = stack.create(&request).await?;
        creates.push(began.elapsed());
        let data = stack.client.data(&sandbox);
        add(&data).await?;
        firsts.push(began.elapsed());

        let began = Instant::now();
        add(&data).await?;
        seconds.push(began.elapsed());

        let began = Instant::now();
        let output = output_of(&data, &["bash", &format!("/opt/pinfold/{TEMPLATE}/cold.sh")]).await?;
        colds.push(began.elapsed());
        ensure!(output.trim() == "2", "the cold kernel printed {output:?}");
        stack.client.release_sandbox(&sandbox.id).await?;
    }
    let figure = Figure::of_times("interpreter, create to first result", &firsts)?;
    let cold = Figure::of_times("the same kernel, started cold", &colds)?;
    Ok(vec![Row {
        target: "p50 under a cold kernel's",
        met: figure.p50 < cold.p50,
        note: Some(format!("{:.1} times faster, from a snapshot and with no pool", cold.p50 / figure.p50)),
        figure,
        beside: vec![
            cold,
            Figure::of_times("the create alone", &creates)?,
            Figure::of_times("the second result", &seconds)?,
        ],
    }])
}

async fn add(sandbox: &SandboxClient) -> Result<()> {
    let body = RunCode { code: "1+1".to_owned(), ..RunCode::default() };
    let run: CodeRun = sandbox.json(Request::post("/code").json(&body)?).await?;
    ensure!(run.results.iter().any(|result| result.text.as_deref() == Some("2")), "the interpreter gave {run:?}");
    Ok(())
}
