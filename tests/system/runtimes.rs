//! One contract for every runtime, the hardening of `container`, and GPUs.
//!
//! `PINFOLD_TEST_RUNTIME=kata` runs the contract on Kata in place of `container`, with the host's containerd.

pub mod containerd;
mod contract;
pub mod gpus;
mod hardening;
mod limits;

use std::{env, fs};

use axum::{Router, http::HeaderMap, routing::post};
use serde_json::{Value, json};

use self::containerd::Containerd;
use crate::harness::{Api, Mock, Sandbox, Split, pinfold, scratch_dir, traces_of, until};

/// A server, and a worker that offers one runtime. Fields drop in this order.
struct Rig {
    runtime: String,
    split: Split,
    containerd: Option<Containerd>,
    _upstream: Mock,
    _volumes: tempfile::TempDir,
}

impl Rig {
    async fn start(runtime: &str) -> Self {
        let has_secret = async |headers: HeaderMap| (headers["authorization"] == "Bearer hunter-987654").to_string();
        let router = Router::new().route("/echo", post(async |body: String| body)).route("/secret", post(has_secret));
        let (upstream, volumes) = (Mock::start(&["api.test", "other.test"], router).await, scratch_dir());
        let containerd = match runtime {
            "gvisor" => None,
            "container" => Some(Containerd::private().await),
            _ => Some(Containerd::of_the_host()),
        };
        let mut worker = vec![format!("--runtimes={runtime}"), format!("--volumes-dir={}", volumes.path().display())];
        worker.extend(containerd.iter().flat_map(|it| [it.flag(), "--runsc=/nowhere".into()]));
        worker.extend(env::var("PINFOLD_KATA_SHIM").map(|shim| format!("--kata-shim={shim}")));
        let server = [upstream.args(), vec!["--pool-size=0".into()]].concat();
        let [server, worker] = [&server, &worker].map(|args| Vec::from_iter(args.iter().map(String::as_str)));
        let split = Split::start(&server, &worker).await;

        let secret = json!({"value": "hunter-987654", "hosts": ["api.test"]});
        split.api.put("/v1/secrets/key", secret).await.json(200);
        split.api.set_policy(json!({"rules": [{"effect": "allow", "host": "api.test", "secret": "key"}]})).await;
        Self { runtime: runtime.to_owned(), split, containerd, _upstream: upstream, _volumes: volumes }
    }

    fn api(&self) -> &Api {
        &self.split.api
    }

    fn request(&self, mut request: Value) -> Value {
        request["runtime"] = self.runtime.as_str().into();
        request
    }

    async fn sandbox(&self, request: Value) -> Sandbox {
        self.api().sandbox(self.request(request)).await
    }

    /// Stops the worker, and checks that nothing of any sandbox is left.
    async fn finish(mut self) {
        let worker = self.split.worker_id().await;
        assert!(self.split.worker.terminate().success());
        until_no_trace(&worker).await;
        let mut kept = fs::read_dir(self.split.worker_dir().join("sandboxes")).unwrap().flatten();
        assert_eq!(kept.find(|dir| dir.path().join("disk").exists()).map(|dir| dir.path()), None);
        let claims = fs::read_dir("/run/pinfold/claims").into_iter().flatten().flatten();
        let mut owners = claims.filter_map(|claim| fs::read_link(claim.path()).ok());
        assert_eq!(owners.find(|owner| owner.to_string_lossy().contains(&worker)), None);
        if let Some(containerd) = &self.containerd {
            assert!(!containerd.ctr(&["containers", "list"]).contains(&worker));
        }
        let state = self.split.worker_dir().display().to_string();
        until("no loop device is left", async || {
            let devices = fs::read_dir("/sys/block").unwrap().flatten();
            let mut files = devices.filter_map(|it| fs::read_to_string(it.path().join("loop/backing_file")).ok());
            !files.any(|file| file.contains(&state))
        })
        .await;
    }
}

/// containerd's shim takes a moment to exit.
async fn until_no_trace(id: &str) {
    until("no process, mount, cgroup or folder is left", async || traces_of(id).is_empty()).await;
}

async fn keeps_the_contract(runtime: &str) {
    let mut rig = Rig::start(runtime).await;
    let sandbox = rig.sandbox(json!({})).await;
    contract::commands_and_files(&sandbox).await;
    contract::egress_and_ports(&sandbox).await;
    if runtime == "container" {
        hardening::holds(&rig, &sandbox).await;
    }
    contract::disk_snapshots(&rig, &sandbox).await;
    sandbox.relayed.delete("").await.bytes(204);
    contract::sealing(&rig).await;
    contract::attachments(&rig).await;
    limits::memory(&rig).await;
    limits::disk(&rig).await;
    limits::processes(&rig).await;
    limits::cpu_is_limited_and_metered(&rig).await;
    contract::adoption(&mut rig).await;
    rig.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn gvisor_keeps_the_contract() {
    keeps_the_contract("gvisor").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn containerd_keeps_the_contract() {
    keeps_the_contract(&env::var("PINFOLD_TEST_RUNTIME").unwrap_or("container".into())).await;
}

#[tokio::test]
async fn a_worker_that_cannot_offer_a_runtime_says_why() {
    let (containerd, state) = (Containerd::private().await, scratch_dir());
    let doctor = pinfold().args(["doctor", "--runtimes=container", &containerd.flag()]).output().unwrap();
    let report = String::from_utf8(doctor.stdout).unwrap();
    assert!(doctor.status.success() && report.contains("a trial sandbox started"), "{report}");
    assert!(!report.contains("runsc"), "{report}");

    let absent = format!("--containerd-socket={}/absent.sock", state.path().display());
    let no_shim = ["--runtimes=kata", "--kata-shim=io.containerd.absent.v2", &containerd.flag()];
    for (args, why) in [(&["--runtimes=container", &absent][..], "absent.sock"), (&no_shim, "kata")] {
        let mut worker = pinfold();
        worker.args(["worker", "--server=http://127.0.0.1:1", "--state-dir"]).arg(state.path());
        let output = worker.args(args).env("PINFOLD_WORKER_KEY", "unused").output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.to_lowercase().contains(why), "{said}");
    }
}
