//! Measures what each bound sandbox uses, and holds it to its lease whether or not a server can be reached.
//!
//! A [`Meter`] that has used up its lease is *starved*. Its sandbox's supervisor then keeps the sandbox frozen, and
//! [`Meters`] asks a server for more at once.

mod books;
mod history;
mod reports;
mod stream;

use std::{path::PathBuf, sync::Arc, time::Duration};

use chrono::Utc;
use parking_lot::Mutex;
use pinfold_contract::Chain;
use pinfold_domain::{Resources, SandboxId, budget::Measure};
pub(crate) use reports::Meters;
pub(crate) use stream::Metered;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout_at},
};

use self::{books::Books, history::History};
use crate::{
    cgroup::Cgroup,
    files::{self, FileResult, blocking},
};

const SHORTEST_POLL: Duration = Duration::from_millis(10);
/// How often the memory of a sandbox that is awake is sampled.
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// How long a server has to say that a spent budget was raised, before the worker acts by itself.
const LAST_WORD_WAIT: Duration = Duration::from_secs(2);
/// How long a call waits for other sandboxes to give back their leases.
const RESERVE_WAIT: Duration = Duration::from_secs(10);
/// A call leaves enough for this much compute, with which to read its reply.
const HEADROOM_SECONDS: f64 = 5.0;
const THROTTLED_MILLICPUS: u32 = 100;

/// What a meter measures.
#[derive(Clone)]
pub(crate) struct Subject {
    pub id: SandboxId,
    pub epoch: u64,
    pub resources: Resources,
    pub cgroup: Cgroup,
    pub frozen: watch::Receiver<bool>,
    pub disk_file: Option<std::path::PathBuf>,
}

/// It measures nothing and allows everything until [`Meters`] starts it.
#[derive(Default)]
pub(crate) struct Meter {
    running: Mutex<Option<Running>>,
    starved: watch::Sender<bool>,
    /// Sent with each lease: the amount that calls were refused, if they were.
    renewals: watch::Sender<Option<i64>>,
    /// Calls wait for a larger lease one at a time.
    asking: tokio::sync::Mutex<()>,
    /// Held from copying the books until the copy is on disk.
    saving: Mutex<()>,
}

struct Running {
    books: Books,
    /// `None` for a meter whose sandbox did not survive a restart.
    subject: Option<Subject>,
    file: PathBuf,
    urgent: Arc<Notify>,
    waiting: i64,
    /// Starved and frozen. It is not charged for that time, nor for a snapshot that is taken of it.
    halted: bool,
    /// It has been awake since its last report.
    active: bool,
    reported_at: Instant,
    memory_bytes: u64,
    history: History,
    /// When a throttled sandbox may next move bytes.
    next_turn: Instant,
}

#[derive(Debug, thiserror::Error)]
#[error("the budget cannot cover it")]
pub(crate) struct Unaffordable;

impl Running {
    /// A cgroup that cannot be read ends its sandbox, which its supervisor sees to.
    fn sample(&mut self) {
        let Some(Subject { cgroup, frozen, disk_file, .. }) = self.subject.as_ref().filter(|_| !self.books.closed)
        else {
            return;
        };
        let (Ok(cpu), Ok(memory_bytes)) = (cgroup.cpu_time(), cgroup.held_memory_bytes()) else { return };
        self.books.sample(Utc::now(), cpu, memory_bytes, !self.halted);
        self.memory_bytes = memory_bytes;
        self.history.record(cpu, memory_bytes, disk_file.as_deref());
        self.active |= !*frozen.borrow();
        self.halted = self.books.is_starved() && (self.halted || *frozen.borrow());
    }
}

impl Meter {
    pub fn is_starved(&self) -> bool {
        *self.starved.borrow()
    }

    pub async fn starved(&self) {
        // The sender is `self`'s, so the channel cannot close.
        let _ = self.starved.subscribe().wait_for(|starved| *starved).await;
    }

    pub async fn fed(&self) {
        let _ = self.starved.subscribe().wait_for(|starved| !starved).await;
    }

    /// Resolves if a budget that stops the sandbox stays spent. A server that can be reached stops it sooner.
    pub async fn overdrawn(&self) {
        loop {
            let is_overdrawn = || self.change(|running| running.books.is_overdrawn()) == Some(true);
            let was = is_overdrawn();
            sleep(LAST_WORD_WAIT).await;
            if was && is_overdrawn() {
                return;
            }
        }
    }

    /// Sets money aside for a priced call. It is on disk on return, so a crash cannot make the call free.
    pub async fn reserve(self: &Arc<Self>, amount: i64) -> Result<(), Unaffordable> {
        let needed = amount + self.change(|running| running.books.compute_cost_of(HEADROOM_SECONDS)).unwrap_or(0);
        let take = || {
            self.change(|Running { books, .. }| {
                let fits = !books.closed && !books.throttled && books.left()[Measure::Cost] > needed;
                books.held += if fits { amount } else { 0 };
                fits
            }) == Some(true)
        };
        if !take() {
            let is_final = self.change(|running| running.books.is_final[Measure::Cost as usize]);
            let deadline = Instant::now() + if is_final == Some(true) { LAST_WORD_WAIT } else { RESERVE_WAIT };
            let _turn = timeout_at(deadline, self.asking.lock()).await.map_err(|_| Unaffordable)?;
            let mut renewals = self.renewals.subscribe();
            let _waiting = Waiting::begin(self, needed);
            while !take() {
                let renewed = timeout_at(deadline, renewals.changed()).await.is_ok();
                if !renewed || renewals.borrow_and_update().is_some_and(|refused| refused <= needed.max(1)) {
                    return Err(Unaffordable);
                }
            }
        }
        // No await follows the taking, so a caller that hangs up cannot leave money held.
        self.save_or_warn();
        Ok(())
    }

    pub fn settle(self: &Arc<Self>, reserved: i64, cost: i64, tokens: [u64; 2]) {
        self.change(|running| {
            // Closing has charged it already.
            if !running.books.closed {
                running.books.settle(reserved, cost, tokens);
                running.active = true;
            }
        });
        self.save_or_warn();
    }

    /// Gives back a reservation for a call that was never sent.
    pub fn refund(&self, reserved: i64) {
        self.change(|running| running.books.held -= reserved.min(running.books.held));
        self.save_or_warn();
    }

    /// Every change goes through here, so that `starved` always follows the books.
    fn change<T>(&self, change: impl FnOnce(&mut Running) -> T) -> Option<T> {
        let mut running = self.running.lock();
        let running = running.as_mut()?;
        let outcome = change(running);
        let starved = running.books.is_starved() && !running.books.closed;
        running.halted &= starved;
        if self.starved.send_if_modified(|was| std::mem::replace(was, starved) != starved) && starved {
            running.urgent.notify_one();
        }
        Some(outcome)
    }

    /// Samples for as long as the meter is open: often near a cap, and never while a frozen sandbox is far from one.
    async fn watch(self: Arc<Self>, mut subject: Subject, is_adopted: bool) {
        let mut renewals = self.renewals.subscribe();
        // An earlier process may have left either quota.
        let mut throttled = (!is_adopted).then_some(false);
        loop {
            let frozen = *subject.frozen.borrow_and_update();
            let next = self.change(|running| {
                running.sample();
                let books = &running.books;
                let lasts = books.lasts(frozen.then_some(running.memory_bytes)).max(SHORTEST_POLL);
                let pause = if frozen { lasts } else { lasts.min(LONGEST_POLL) };
                (!books.closed).then_some((if running.halted { Duration::MAX } else { pause }, books.throttled))
            });
            let Some((pause, throttle)) = next.flatten() else { return };
            if throttled.replace(throttle) != Some(throttle) {
                set_cpu(&subject, throttle).await;
            }
            tokio::select! {
                () = sleep(pause) => {}
                _ = renewals.changed() => {}
                Ok(()) = subject.frozen.changed() => {
                    // A thaw is followed by a call, which should have the thread to itself.
                    sleep(SHORTEST_POLL).await;
                }
            }
        }
    }

    fn save(&self) -> FileResult {
        let _turn = self.saving.lock();
        let saved = self.change(|running| (running.file.clone(), serde_json::to_vec(&running.books)));
        match saved {
            Some((file, Ok(json))) => files::replace(&file, &json),
            _ => Ok(()),
        }
    }

    /// Only a restart needs the file, so a full disk is no reason to stop anything.
    fn save_or_warn(&self) {
        if let Err(error) = self.save() {
            tracing::warn!(error = %Chain(&error), "a meter will not survive a restart");
        }
    }
}

async fn set_cpu(subject: &Subject, throttled: bool) {
    let (cgroup, own) = (subject.cgroup.clone(), subject.resources.millicpus);
    let millicpus = if throttled { own.min(THROTTLED_MILLICPUS) } else { own };
    if let Err(error) = blocking(move || cgroup.set_cpu(millicpus)).await {
        tracing::warn!(session.id = %subject.id, error = %Chain(&error), "could not change a sandbox's CPU quota");
    }
}

/// Tells the server, for as long as it lives, that a call needs more than the lease has.
struct Waiting<'a>(&'a Meter);

impl<'a> Waiting<'a> {
    fn begin(meter: &'a Meter, amount: i64) -> Self {
        meter.change(|running| {
            running.waiting = amount.max(1);
            running.urgent.notify_one();
        });
        Self(meter)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.change(|running| running.waiting = 0);
    }
}
