//! How the data routes reach a sandbox.

use std::{sync::Arc, time::Duration};

use pinfold_contract::{Code, Problem, token::Claims};
use pinfold_domain::{SandboxId, TeamId, limits};
use pinfold_protocol::{
    guest::{files_client::FilesClient, processes_client::ProcessesClient, watchers_client::WatchersClient},
    link::Link,
};
use tokio::time::timeout;
use tonic::transport::Channel;

use super::{
    Agent, Departure, Registry,
    instance::{Hold, Sandbox, until},
};
use crate::egress::Gate;

/// A dying sandbox's link breaks a moment before the worker learns of the death.
const STOP_REASON_WAIT: Duration = Duration::from_secs(2);

/// The right to use a sandbox. It is not frozen for idleness while a clone of this lives.
#[derive(Clone)]
pub(crate) struct Call {
    hold: Arc<Hold>,
    first_agent: Agent,
    registry: Registry,
}

impl Call {
    pub fn team(&self) -> Option<TeamId> {
        self.hold.0.team()
    }

    pub fn is_sealed(&self) -> bool {
        self.hold.0.read(|record| record.sealed)
    }

    pub fn agent(&self) -> Agent {
        self.hold.0.agent.borrow().as_ref().unwrap_or(&self.first_agent).clone()
    }

    pub fn gate(&self) -> &Gate {
        &self.hold.0.gate
    }

    pub fn processes(&self) -> ProcessesClient<Channel> {
        self.agent().processes()
    }

    pub fn files(&self) -> FilesClient<Channel> {
        self.agent().files()
    }

    pub fn watchers(&self) -> WatchersClient<Channel> {
        self.agent().watchers()
    }

    pub fn link(&self) -> Link {
        self.agent().link
    }

    pub fn allowed_programs(&self) -> Option<Vec<String>> {
        self.hold.0.read(|record| record.attached.allowed_programs.clone())
    }

    /// After a transport failure: how the sandbox left, if it did.
    pub async fn departure(&self) -> Option<Departure> {
        timeout(STOP_REASON_WAIT, self.hold.0.stopping()).await.ok()?;
        // So that a caller who then asks the api is not told that the sandbox is running.
        let _ = timeout(STOP_REASON_WAIT, self.registry.end_is_known(&self.hold.0)).await;
        self.hold.0.stop().map(|stop| stop.departure())
    }
}

impl Registry {
    pub fn verify_token(&self, token: &str, id: &SandboxId) -> Result<Claims, Problem> {
        self.lease.verifier().ok_or_else(lease_lapsed)?.verify(token, id)
    }

    /// Thaws a sandbox for a call. `sandbox_moved` from here means that nothing was done.
    pub async fn enter(&self, id: &SandboxId) -> Result<Call, Problem> {
        let usable = self.get(id).filter(|sandbox| sandbox.is_bound() && sandbox.stop().is_none());
        let sandbox = usable.ok_or_else(|| self.moved(id))?;
        let hold = self.wait_in_line(&sandbox).await?;
        let agent = match sandbox.thaw(&self.lease).await {
            Ok(true) => sandbox.connected().await,
            _ if sandbox.stop().is_some() => None,
            Ok(false) if self.lease.is_valid() => return Err(starved(id)),
            Ok(false) => return Err(lease_lapsed()),
            Err(error) => return Err(Problem::internal(&error)),
        };
        match agent {
            Some(agent) => Ok(Call { hold: Arc::new(hold), first_agent: agent, registry: self.clone() }),
            None if sandbox.stop().is_some() => Err(self.moved(id)),
            None => Err(Problem::new(
                Code::SandboxUnresponsive,
                format!("the agent in sandbox {id} does not answer; try again, or release the sandbox"),
            )),
        }
    }

    /// Waits while a snapshot keeps the sandbox still.
    async fn wait_in_line(&self, sandbox: &Arc<Sandbox>) -> Result<Hold, Problem> {
        loop {
            if *sandbox.still.borrow() {
                tokio::select! {
                    biased;
                    () = sandbox.stopping() => return Err(self.moved(&sandbox.id)),
                    _ = until(&sandbox.still, |still| !still) => {}
                    () = self.lease.lapsed() => return Err(lease_lapsed()),
                }
            }
            let hold = sandbox.hold().ok_or_else(too_many_calls)?;
            if !*sandbox.still.borrow() {
                return Ok(hold);
            }
        }
    }

    fn moved(&self, id: &SandboxId) -> Problem {
        let stop_reason = self.stop_reason(id);
        let detail = match stop_reason {
            Some(reason) => format!("sandbox {id} has stopped ({reason}); create another"),
            None => format!("this worker does not have sandbox {id}; ask `GET /v1/sandboxes/{id}` where it is"),
        };
        Problem { stop_reason, ..Problem::new(Code::SandboxMoved, detail) }
    }
}

fn lease_lapsed() -> Problem {
    Problem::new(Code::Unavailable, "the worker cannot reach a server, so its sandboxes are frozen; try again later")
}

fn starved(id: &SandboxId) -> Problem {
    let detail = format!("sandbox {id} has used all of the budget that its worker could lease; raise it, or try again");
    Problem::new(Code::BudgetExceeded, detail)
}

fn too_many_calls() -> Problem {
    let detail = format!("a sandbox takes {} calls at once; wait for one to end", limits::CONCURRENT_CALLS);
    Problem::new(Code::TooManyCalls, detail)
}
