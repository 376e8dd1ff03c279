//! Starts commands and answers for all of them.

use std::{
    io,
    ops::RangeInclusive,
    sync::{Arc, atomic::Ordering},
    time::{Duration, SystemTime},
};

use nix::{errno::Errno, unistd::Pid};
use parking_lot::Mutex;
use pinfold_protocol::guest::{Fault, ListReply, ListRequest, StartRequest};
use prost::Message;
use tokio::{sync::Notify, time::Instant};
use tonic::Status;

use super::{
    exec::{Exec, Identity},
    groups::Groups,
    launch::Launch,
    log::Log,
    marks,
    reaper::{self, Reaper},
    records::{Budget, Records},
    spawn::{Failure, Limits, Spawned, Step, spawn},
    stdio::Stdio,
    stream_log::Sizes,
    supervise::Supervisor,
    tree::{Cgroup, Cgroups, TreeId, all_processes},
    watchdog,
};
use crate::{
    fault::{Result, invalid},
    options::Options,
    setup::Defaults,
};

/// How long output is held for the first watcher of a command that was started without waiting.
const WATCHER_GRACE: Duration = Duration::from_secs(2);
/// With both excerpts, this still fits in a reply.
const DESCRIPTION_BYTES: usize = 1536 << 10;
/// Of an exec's id, and of its task group's.
const ID_BYTES: RangeInclusive<usize> = 1..=128;
/// Commands that run at once may be this part of the sandbox's processes.
const RUNNING_SHARE: u32 = 2;

pub struct Table {
    pub(super) reaper: Arc<Reaper>,
    pub(super) records: Mutex<Records>,
    pub(super) groups: Mutex<Groups>,
    /// Wakes the watchdog.
    pub(super) started: Notify,
    cgroups: Option<Cgroups>,
    sizes: Arc<Sizes>,
    max_processes: u32,
    usual_processes: u32,
    native: bool,
}

impl Table {
    pub fn new(options: &Options) -> io::Result<Arc<Self>> {
        let cgroups = (!options.native).then(|| Cgroups::mount(options)).transpose().inspect_err(|error| {
            eprintln!("pinfold agent: without a pids cgroup, detached processes outlive a cancel: {error}");
        });
        let sizes = Sizes::for_disk(options.disk_bytes);
        let table = Arc::new(Self {
            groups: Mutex::default(),
            started: Notify::new(),
            reaper: Reaper::start()?,
            records: Mutex::new(Records::new(Budget::new(options.memory_bytes, sizes.ring))),
            cgroups: cgroups.ok().flatten(),
            sizes: Arc::new(sizes),
            max_processes: options.max_processes,
            usual_processes: options.usual_processes(),
            native: options.native,
        });
        tokio::spawn(watchdog::run(table.clone(), options.usual_processes()));
        Ok(table)
    }

    pub fn is_idle(&self) -> bool {
        !self.has_running_exec() && !reaper::has_children()
    }

    pub fn has_running_exec(&self) -> bool {
        self.records.lock().running() > 0
    }

    /// Marks the exec that a process belongs to as having run out of memory.
    pub fn blame_for_memory(&self, pid: Pid) {
        let tree = TreeId::of(pid);
        if let Some(exec) = self.records.lock().live().find(|exec| Some(exec.tree) == tree) {
            exec.out_of_memory.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn get(&self, id: &str) -> Result<Arc<Exec>> {
        self.records.lock().get(id).ok_or_else(|| {
            Fault::ExecNotFound.status(format!("the sandbox has no exec {id}; it remembers only its latest commands"))
        })
    }

    pub(super) fn list(&self, request: &ListRequest) -> ListReply {
        self.records.lock().list(request)
    }

    /// Starts a command or joins it. Nothing here yields, so a call that is dropped never leaves half a start.
    pub(super) fn start(self: &Arc<Self>, mut request: StartRequest, defaults: &Defaults) -> Result<Arc<Exec>> {
        let mut records = self.records.lock();
        if let Some(exec) = records.get(&request.id) {
            if exec.identity.fingerprint != request.fingerprint {
                return Err(
                    Fault::ExecConflict.status("this idempotency key started a different command; use a new key")
                );
            }
            return Ok(exec);
        }
        let max_running = self.max_processes.div_ceil(RUNNING_SHARE) as usize;
        if records.running() >= max_running {
            let message = format!("the sandbox already runs {max_running} commands; wait for one or cancel one");
            return Err(Fault::ProcessLimit.status(message));
        }
        let description = request.description.take().unwrap_or_default();
        if description.encoded_len() > DESCRIPTION_BYTES {
            return Err(invalid("the command and its labels are too long; put the command in a file and run that"));
        }
        if !description.task_group_id.iter().chain([&request.id]).all(|id| ID_BYTES.contains(&id.len())) {
            return Err(invalid(format!("`id` and `task_group_id` must have 1 to {} bytes", ID_BYTES.end())));
        }

        let started = SystemTime::now();
        let issued = description.task_group_id.as_deref().map(|group| self.groups.lock().issue(group));
        let (inherited, turn) =
            issued.map_or_else(|| (self.groups.lock().base(), None), |(base, turn)| (base, Some(turn)));
        let launch = Launch::new(&request, &description, defaults, &inherited)?;
        let mark = self.native.then(marks::next);
        let (Spawned { pid, failure }, mut stdio, cgroup) = self.spawn(&request, &launch, mark)?;

        let now = Instant::now();
        let identity = Identity { id: request.id, fingerprint: request.fingerprint.to_vec(), description };
        let tree = cgroup.as_ref().map(Cgroup::id).or(mark.map(TreeId::Marked)).unwrap_or(TreeId::ProcessGroup(pid));
        let log = Log::new(&self.sizes, (!request.wait).then(|| now + WATCHER_GRACE));
        let exec = Arc::new(Exec::new(identity, pid, tree, &mut stdio, log, started));
        if let Some(failure) = failure {
            exec.complain(&complaint(&launch, failure));
        }
        exec.feed(request.stdin, request.keep_stdin_open);
        records.insert(exec.clone());
        self.started.notify_waiters();

        let deadline = request.timeout_ms.and_then(|ms| now.checked_add(Duration::from_millis(ms)));
        let exit = self.reaper.exit_of(pid);
        let (table, capture) = (self.clone(), launch.capture.zip(turn));
        tokio::spawn(Supervisor { table, exec: exec.clone(), stdio, cgroup, exit, deadline, capture }.run());
        Ok(exec)
    }

    fn spawn(
        &self,
        request: &StartRequest,
        launch: &Launch,
        mark: Option<u64>,
    ) -> Result<(Spawned, Stdio, Option<Cgroup>)> {
        let (stdio, child_stdio) = match request.pty {
            Some(size) => Stdio::terminal(&launch.user, size)?,
            None => Stdio::pipes(&launch.user, request.keep_stdin_open || !request.stdin.is_empty())?,
        };
        // A user who has removed the cgroups can still run commands.
        let cgroup = self.cgroups.as_ref().and_then(|cgroups| cgroups.take().ok());
        let crowded =
            reaper::has_children() && all_processes().is_ok_and(|all| all.len() > self.max_processes as usize / 2);
        let soft_limit = if crowded { self.max_processes } else { self.usual_processes };
        let limits = Limits { processes: (crowded || self.native).then_some([soft_limit, self.max_processes]), mark };
        match spawn(launch, &child_stdio, cgroup.as_ref().map(Cgroup::entrance), &limits) {
            Ok(spawned) => Ok((spawned, stdio, cgroup)),
            Err(failure) => {
                self.release(cgroup, failure.step != Step::Prepare);
                Err(refusal(launch, failure))
            }
        }
    }

    pub(super) fn release(&self, cgroup: Option<Cgroup>, reusable: bool) {
        if let (Some(cgroups), Some(cgroup)) = (&self.cgroups, cgroup) {
            cgroups.give_back(cgroup, reusable);
        }
    }
}

/// What a shell would print about a program that it cannot run.
fn complaint(launch: &Launch, failure: Failure) -> String {
    let program = launch.program.argv[0].to_string_lossy();
    match failure.errno {
        Errno::ENOENT if !program.contains('/') => format!("{program}: command not found"),
        errno => format!("{program}: {}", errno.desc()),
    }
}

fn refusal(launch: &Launch, Failure { step, errno }: Failure) -> Status {
    let cause = errno.desc().to_lowercase();
    match step {
        Step::Fork => Fault::ProcessLimit.status(format!("the sandbox cannot start another process: {cause}")),
        Step::BecomeUser => invalid(format!("could not run as user `{}`: {cause}", launch.user.name)),
        Step::EnterDirectory => invalid(format!(
            "could not enter {}: {cause}; give a `cwd` that `{}` can enter",
            launch.cwd.to_string_lossy(),
            launch.user.name
        )),
        Step::Prepare | Step::Execute => Status::internal(format!("could not prepare the command's process: {cause}")),
    }
}
