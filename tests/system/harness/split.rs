//! `pinfold server` and `pinfold worker` as processes of their own.

use std::{path::PathBuf, process::Command};

use super::{Api, Process, Stack, free_port, pinfold, until};

/// Fields drop in this order, so the worker ends before the server, and the server before its services.
pub struct Split {
    /// With the first team's admin key.
    pub api: Api,
    pub operator: Api,
    /// SIGTERM makes it end its sandboxes; `kill()` leaves them for the next `start()`.
    pub worker: Process,
    pub server: Process,
    /// Postgres and Temporal.
    pub services: Stack,
}

impl Split {
    pub async fn start(server_args: &[&str], worker_args: &[&str]) -> Self {
        let services = Stack::with(&["--services-only"]).await;
        let address = format!("127.0.0.1:{}", free_port());
        let api = Api::new(&format!("http://{address}"), Some(services.setting("api_key")));

        let mut server = server_command(&services, &address);
        server.args(server_args);
        let server = Process::spawn(server, services.home.path().join("server.log"));

        let mut worker = worker_command(&services, &api, "worker");
        worker.args(worker_args);
        let worker = Process::spawn(worker, services.home.path().join("worker.log"));

        let operator = api.using(Some(services.setting("operator_key")));
        let split = Self { api, operator, worker, server, services };
        split.ready().await;
        split
    }

    /// Waits until the server answers and a worker is connected to it.
    pub async fn ready(&self) {
        until("the server is ready", async || self.api.answers("/readyz").await).await;
        until("a worker has connected", async || {
            self.operator.items("/v1/workers").await.iter().any(|worker| worker["connected"] == true)
        })
        .await;
    }

    /// The first worker's id.
    pub async fn worker_id(&self) -> String {
        self.operator.items("/v1/workers").await[0]["id"].as_str().unwrap().to_owned()
    }

    /// The first worker's state directory.
    pub fn worker_dir(&self) -> PathBuf {
        self.services.home.path().join("worker")
    }

    /// The command for another server.
    pub fn server_command(&self, address: &str) -> Command {
        server_command(&self.services, address)
    }

    /// The command for another worker, whose state directory is called `name`.
    pub fn worker_command(&self, name: &str) -> Command {
        worker_command(&self.services, &self.api, name)
    }

    /// Starts another worker, which dials `server` with `key`.
    pub fn start_worker(&self, name: &str, server: &str, key: &str, args: &[&str]) -> Process {
        let mut command = worker_command(&self.services, &Api::new(server, None), name);
        command.env("PINFOLD_WORKER_KEY", key).args(args);
        Process::spawn(command, self.services.home.path().join(format!("{name}.log")))
    }
}

fn server_command(services: &Stack, address: &str) -> Command {
    let mut server = pinfold();
    server.args(["server", "--listen", address]);
    server.arg("--master-key-file").arg(services.data_dir().join("master.key"));
    server.env("PINFOLD_OBJECT_STORE", services.data_dir().join("objects"));
    for name in ["database_url", "temporal_address", "temporal_namespace", "operator_key", "worker_key"] {
        server.env(format!("PINFOLD_{}", name.to_uppercase()), services.setting(name));
    }
    server
}

fn worker_command(services: &Stack, api: &Api, name: &str) -> Command {
    let mut command = pinfold();
    command.args(["worker", "--on-exit", "stop", "--server", &api.base]);
    command.arg("--state-dir").arg(services.home.path().join(name));
    command.env("PINFOLD_WORKER_KEY", services.setting("worker_key"));
    command
}

impl Drop for Split {
    fn drop(&mut self) {
        self.worker.terminate_for_good();
    }
}
