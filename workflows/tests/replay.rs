//! Today's workflow code must accept every history that a release has recorded.
//!
//! When this fails, put the change behind `ctx.patched` and add a history. Never record an existing one again.

#![allow(clippy::unwrap_used, reason = "a panic is how a test's helpers fail")]

use std::{collections::BTreeSet, fs, path::PathBuf, time::Duration};

use pinfold_domain::SandboxId;
use pinfold_workflows::{
    ErasureWorkflow, HousekeepingWorkflow, PoolWorkflow, SandboxWorkflow,
    artifacts::CollectionWorkflow,
    breakers::BreakerWorkflow,
    snapshots::SnapshotWorkflow,
    tasks::{TaskQueueWorkflow, TaskWorkflow},
    templates::TemplateWorkflow,
    triggers::{FiringWorkflow, TriggerWorkflow},
    volumes::VolumeWorkflow,
    webhooks::DeliveryWorkflow,
};
use temporalio_client::WorkflowHistory;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{
    WorkflowContext, WorkflowResult,
    workflow_replayer::{WorkflowReplayer, WorkflowReplayerOptions},
};

fn folder() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/histories")
}

fn history(file: PathBuf) -> WorkflowHistory {
    WorkflowHistory::from_json(&fs::read(file).unwrap()).unwrap()
}

fn files_beneath(path: PathBuf) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files_beneath(entry.unwrap().path())).collect()
}

#[tokio::test]
async fn recorded_histories_replay() {
    let options = WorkflowReplayerOptions::new();
    let options = options.register_workflow::<BreakerWorkflow>().unwrap();
    let options = options.register_workflow::<CollectionWorkflow>().unwrap();
    let options = options.register_workflow::<DeliveryWorkflow>().unwrap();
    let options = options.register_workflow::<ErasureWorkflow>().unwrap();
    let options = options.register_workflow::<FiringWorkflow>().unwrap();
    let options = options.register_workflow::<HousekeepingWorkflow>().unwrap();
    let options = options.register_workflow::<PoolWorkflow>().unwrap();
    let options = options.register_workflow::<SandboxWorkflow>().unwrap();
    let options = options.register_workflow::<SnapshotWorkflow>().unwrap();
    let options = options.register_workflow::<TaskQueueWorkflow>().unwrap();
    let options = options.register_workflow::<TaskWorkflow>().unwrap();
    let options = options.register_workflow::<TemplateWorkflow>().unwrap();
    let options = options.register_workflow::<TriggerWorkflow>().unwrap();
    let options = options.register_workflow::<VolumeWorkflow>().unwrap();
    let replayer = WorkflowReplayer::new(options.build()).unwrap();
    for file in files_beneath(folder()) {
        let outcome = replayer.replay_workflow(history(file.clone())).await;
        assert!(outcome.is_ok(), "{}: {outcome:?}", file.display());
    }
}

#[test]
fn every_workflow_has_a_history() {
    let mut defined: BTreeSet<String> = BTreeSet::new();
    for file in files_beneath(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("src")) {
        let source = fs::read_to_string(&file).unwrap();
        for rest in source.split("#[run").skip(1) {
            let named = rest.strip_prefix("(name = \"").and_then(|rest| rest.split_once('"'));
            let (name, _) = named.unwrap_or_else(|| panic!("a workflow in {} has no `name`", file.display()));
            defined.insert(name.to_owned());
        }
    }
    let mut recorded: BTreeSet<String> = BTreeSet::new();
    for file in files_beneath(folder()) {
        let json: serde_json::Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        let started = &json["events"][0]["attributes"]["WorkflowExecutionStartedEventAttributes"];
        recorded.insert(started["workflow_type"]["name"].as_str().unwrap().to_owned());
    }
    assert_eq!(defined, recorded, "record a history with examples/record_history.rs");
}

#[workflow]
#[derive(Default)]
struct ChangedWorkflow;

#[workflow_methods]
impl ChangedWorkflow {
    #[run(name = "sandbox")]
    async fn run(ctx: &mut WorkflowContext<Self>, _id: SandboxId) -> WorkflowResult<()> {
        ctx.timer(Duration::from_secs(1)).await;
        Ok(())
    }
}

#[tokio::test]
async fn a_workflow_that_takes_other_steps_is_caught() {
    let options = WorkflowReplayerOptions::new().register_workflow::<ChangedWorkflow>().unwrap().build();
    let outcome =
        WorkflowReplayer::new(options).unwrap().replay_workflow(history(folder().join("sandbox-warm.json"))).await;
    assert!(format!("{outcome:?}").contains("Nondetermin"), "{outcome:?}");
}
