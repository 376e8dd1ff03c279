//! What is known of one sandbox, shared between the task that owns it and its callers.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use pinfold_domain::{SandboxId, StopReason, TeamId, limits};
use tokio::{
    net::UnixListener,
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Agent, Departure, LaunchError, capture::Captures, idle::Lull};
use crate::{
    cgroup::Cgroup,
    egress::Gate,
    files::{FileResult, blocking},
    lease::Lease,
    meter::Subject,
    state::{Ending, Record, StateDir},
};

/// How long a call waits for the agent to dial again, as it must after a worker restart.
const REDIAL_WAIT: Duration = Duration::from_secs(10);
/// How long a thaw waits for a meter to be leased more.
const STARVED_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub(super) enum Phase {
    Launching,
    /// Launched, and given to nobody.
    Ready,
    Bound,
    /// Removed from the registry, after a launch that failed or did not.
    Gone(Option<Arc<LaunchError>>),
}

/// Why the owning task is asked to remove the sandbox.
#[derive(Debug, Clone)]
pub(super) struct Stop {
    pub ending: Ending,
    /// The server did not ask for it, and so must be told.
    pub report: bool,
    /// The sandbox lives on in a snapshot, so `ending` means nothing.
    pub paused: bool,
}

impl Stop {
    /// As a server asks for it.
    pub fn ordered(departure: Departure) -> Self {
        let ending = Ending::new(departure.stop_reason().unwrap_or(StopReason::Released), "");
        Self { ending, report: false, paused: departure == Departure::Paused }
    }

    pub fn departure(&self) -> Departure {
        if self.paused { Departure::Paused } else { Departure::Stopped(self.ending.reason) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Usage {
    pub calls: usize,
    pub changed_at: Instant,
}

pub(super) struct Sandbox {
    pub id: SandboxId,
    pub epoch: u64,
    pub cgroup: Cgroup,
    pub phase: watch::Sender<Phase>,
    /// The newest link, open or not.
    pub agent: watch::Sender<Option<Agent>>,
    /// Held for the whole of a bind.
    pub binding: tokio::sync::Mutex<()>,
    /// Cancelled by a stop, or when the worker exits and leaves the sandbox running.
    pub interrupted: CancellationToken,
    pub gate: Gate,
    /// Where the agent dials. The owning task holds this while it watches over the sandbox.
    pub door: Arc<tokio::sync::Mutex<Option<UnixListener>>>,
    /// While this is set, the owning task stands aside and new calls wait.
    pub still: watch::Sender<bool>,
    /// Held for the whole of a capture, and of the hold that follows it.
    pub capturing: Arc<tokio::sync::Mutex<()>>,
    pub captures: Mutex<Captures>,
    pub lull: Mutex<Lull>,
    /// Shared by all of its connections, which so count as one call.
    connections_hold: Mutex<Weak<Hold>>,
    stop: watch::Sender<Option<Stop>>,
    usage: Mutex<Usage>,
    frozen: watch::Sender<bool>,
    /// Held from the decision to freeze or thaw until `frozen` says so.
    freezer: Arc<tokio::sync::Mutex<()>>,
    record: Mutex<Record>,
    state: StateDir,
}

impl Sandbox {
    pub fn new(record: Record, state: StateDir, frozen: bool, interrupted: CancellationToken) -> Arc<Self> {
        let phase = match (&record.process, record.bound) {
            (None, _) => Phase::Launching,
            (Some(_), false) => Phase::Ready,
            (Some(_), true) => Phase::Bound,
        };
        Arc::new(Self {
            id: record.id.clone(),
            epoch: record.epoch,
            cgroup: record.cgroup.clone(),
            phase: watch::Sender::new(phase),
            agent: watch::Sender::new(None),
            binding: tokio::sync::Mutex::new(()),
            interrupted,
            gate: Gate::new(record.told.clone()),
            door: Arc::default(),
            still: watch::Sender::new(false),
            capturing: Arc::default(),
            captures: Mutex::default(),
            lull: Mutex::new(Lull::starting_now()),
            connections_hold: Mutex::default(),
            stop: watch::Sender::new(None),
            usage: Mutex::new(Usage { calls: 0, changed_at: Instant::now() }),
            frozen: watch::Sender::new(frozen),
            freezer: Arc::default(),
            record: Mutex::new(record),
            state,
        })
    }

    pub fn record(&self) -> Record {
        self.record.lock().clone()
    }

    pub fn read<T>(&self, pick: impl FnOnce(&Record) -> T) -> T {
        pick(&self.record.lock())
    }

    /// Changes the record in memory only, for a sandbox that has yet to start.
    pub fn edit(&self, change: impl FnOnce(&mut Record)) {
        change(&mut self.record.lock());
    }

    pub fn team(&self) -> Option<TeamId> {
        self.record.lock().team_id.clone()
    }

    /// Changes the record, in memory and on disk, and brings its `told` up to date.
    pub async fn update(self: &Arc<Self>, change: impl FnOnce(&mut Record) + Send + 'static) -> FileResult {
        let sandbox = self.clone();
        blocking(move || {
            let mut record = sandbox.record.lock();
            change(&mut record);
            record.told = sandbox.gate.told.borrow().clone();
            sandbox.state.save_record(&record)
        })
        .await
    }

    pub fn is_bound(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Bound)
    }

    pub async fn launched(&self) -> Result<(), Arc<LaunchError>> {
        match until(&self.phase, |phase| !matches!(phase, Phase::Launching)).await {
            Phase::Gone(Some(error)) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn bound(&self) {
        until(&self.phase, |phase| matches!(phase, Phase::Bound)).await;
    }

    pub async fn gone(&self) {
        until(&self.phase, |phase| matches!(phase, Phase::Gone(_))).await;
    }

    /// The first request gives the reason.
    pub fn request_stop(&self, stop: Stop) {
        self.stop.send_modify(|current| *current = current.take().or(Some(stop)));
        self.interrupted.cancel();
    }

    pub fn stop(&self) -> Option<Stop> {
        self.stop.borrow().clone()
    }

    pub async fn stopping(&self) {
        until(&self.stop, Option::is_some).await;
    }

    /// The agent, as soon as it has an open link.
    pub async fn connected(&self) -> Option<Agent> {
        let open = until(&self.agent, |agent| agent.as_ref().is_some_and(|agent| !agent.link.is_closed()));
        self.interrupted.run_until_cancelled(timeout(REDIAL_WAIT, open)).await?.ok()?
    }

    /// Keeps the sandbox from being frozen for idleness. `None` when it has too many calls.
    pub fn hold(self: &Arc<Self>) -> Option<Hold> {
        let mut usage = self.usage.lock();
        (usage.calls < limits::CONCURRENT_CALLS).then(|| {
            *usage = Usage { calls: usage.calls + 1, changed_at: Instant::now() };
            Hold(self.clone())
        })
    }

    pub fn hold_for_connection(self: &Arc<Self>) -> Option<Arc<Hold>> {
        let mut shared = self.connections_hold.lock();
        let hold = shared.upgrade().or_else(|| self.hold().map(Arc::new))?;
        *shared = Arc::downgrade(&hold);
        Some(hold)
    }

    pub fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    pub fn is_frozen(&self) -> bool {
        *self.frozen.borrow()
    }

    pub async fn thawed(&self) {
        until(&self.frozen, |frozen| !frozen).await;
    }

    /// Freezes the sandbox if `still_wanted`. A caller takes its [`Hold`] before it thaws, so it is either seen by
    /// `still_wanted` or thaws after this.
    pub async fn freeze_if(self: &Arc<Self>, still_wanted: impl FnOnce() -> bool) -> FileResult {
        self.switch_freezer(true, still_wanted).await.map(drop)
    }

    pub fn may_run(&self, lease: &Lease) -> bool {
        lease.is_valid() && !self.gate.meter.is_starved()
    }

    pub fn as_subject(&self) -> Subject {
        let (resources, frozen) = (self.read(|record| record.resources), self.frozen.subscribe());
        let disk_file = self.read(|record| record.process.as_ref()?.disk_file.clone());
        Subject { id: self.id.clone(), epoch: self.epoch, resources, cgroup: self.cgroup.clone(), frozen, disk_file }
    }

    /// False if the lease has lapsed or the meter stays starved, in which case nothing may run.
    pub async fn thaw(self: &Arc<Self>, lease: &Lease) -> FileResult<bool> {
        let _ = self.interrupted.run_until_cancelled(timeout(STARVED_WAIT, self.gate.meter.fed())).await;
        self.switch_freezer(false, || self.may_run(lease)).await
    }

    /// Also a sandbox that is out of budget, which must be awake to be paused.
    pub async fn thaw_to_save(self: &Arc<Self>, lease: &Lease) -> FileResult<bool> {
        self.switch_freezer(false, || lease.is_valid()).await
    }

    async fn switch_freezer(self: &Arc<Self>, frozen: bool, allowed: impl FnOnce() -> bool) -> FileResult<bool> {
        let turn = self.freezer.clone().lock_owned().await;
        if !allowed() {
            return Ok(false);
        }
        if self.is_frozen() != frozen {
            let sandbox = self.clone();
            // The lock goes with the write, so that a caller that hangs up cannot leave `frozen` out of date.
            blocking(move || {
                let _turn = turn;
                sandbox.cgroup.set_frozen(frozen).inspect(|()| sandbox.frozen.send_modify(|state| *state = frozen))
            })
            .await?;
        }
        Ok(true)
    }
}

pub(super) struct Hold(pub Arc<Sandbox>);

impl Drop for Hold {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        *usage = Usage { calls: usage.calls - 1, changed_at: Instant::now() };
    }
}

pub(super) async fn until<T: Clone>(watched: &watch::Sender<T>, condition: impl FnMut(&T) -> bool) -> T {
    let mut values = watched.subscribe();
    // The sender is borrowed, so the channel cannot close.
    values.wait_for(condition).await.map_or_else(|_| watched.borrow().clone(), |value| value.clone())
}
