//! The worker's meters: starting and closing them, and reporting them to a server, which renews their leases.

use std::{
    collections::HashMap,
    convert::Infallible,
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use pinfold_contract::{Chain, stats::MetricSample};
use pinfold_domain::{SandboxId, budget::Amounts};
use pinfold_protocol::worker::{Allowance, MeterReport, MeterReports, ledger_client::LedgerClient};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tonic::{Status, transport::Channel};

use super::{
    Meter, Running, Subject,
    books::{self, Books},
};
use crate::files::{self, During, FileResult, blocking};

const TICK: Duration = Duration::from_secs(1);
/// How often a frozen sandbox is reported: with a lease, which others may want a part of, and without.
const LEASED_INTERVAL: Duration = Duration::from_secs(3);
const IDLE_INTERVAL: Duration = Duration::from_secs(10);
/// The first pause between reports while a meter wants more than it was given. It doubles up to a tick.
const HUNGRY_PAUSE: Duration = Duration::from_millis(10);
const DEADLINE: Duration = Duration::from_secs(20);
/// How long a removal waits for the last report, so that a stopped sandbox's usage is final.
const LAST_REPORT_WAIT: Duration = Duration::from_secs(1);
const REPORTS_PER_CALL: usize = 2000;

type Placement = (String, u64);

pub(crate) struct Meters {
    dir: PathBuf,
    table: Mutex<HashMap<Placement, Arc<Meter>>>,
    urgent: Arc<Notify>,
    /// The last report was answered.
    is_heard: AtomicBool,
}

impl Meters {
    /// Meters that an earlier process left are closed, unless their sandboxes are adopted before the first report.
    pub fn open(dir: &Path) -> FileResult<Self> {
        files::make_private_dir(dir)?;
        let meters =
            Self { dir: dir.to_owned(), table: Mutex::default(), urgent: Arc::default(), is_heard: false.into() };
        for file in files::names_in(dir)?.into_iter().map(|name| dir.join(name)) {
            let is_draft = file.extension().is_none_or(|extension| extension != "json");
            let json = fs::read(&file).during("read", &file)?;
            if !is_draft && files::format_of(&json).is_some_and(|format| format != books::FORMAT) {
                tracing::warn!(file = %file.display(), "a newer release wrote this meter");
                continue;
            }
            match serde_json::from_slice::<Books>(&json) {
                Ok(mut books) if !is_draft => {
                    books.forfeit_reservations();
                    meters.insert(&Arc::default(), books.with_closed(true), None);
                }
                // A power cut can leave a file empty. What had been reported from it is in the ledger.
                _ => fs::remove_file(&file).during("remove", &file)?,
            }
        }
        Ok(meters)
    }

    /// Starts a sandbox's meter when it is bound, or goes on with it when it is adopted. A repeat changes nothing.
    pub fn start(&self, meter: &Arc<Meter>, subject: Subject, allowance: Option<&Allowance>) {
        if meter.running.lock().is_some() {
            return;
        }
        let earlier = self.table.lock().remove(&(subject.id.to_string(), subject.epoch));
        let mut books = match earlier.and_then(|earlier| earlier.running.lock().take()) {
            Some(Running { books, .. }) => books.with_closed(false),
            None => {
                let cpu = subject.cgroup.cpu_time().unwrap_or_default();
                Books::new(subject.id.clone(), subject.epoch, subject.resources, cpu)
            }
        };
        allowance.inspect(|allowance| books.obey(allowance));
        self.insert(meter, books, Some(subject.clone()));
        let (meter, is_adopted) = (meter.clone(), allowance.is_none());
        tokio::spawn(async move {
            let saved = meter.clone();
            blocking(move || saved.save_or_warn()).await;
            meter.watch(subject, is_adopted).await;
        });
    }

    /// Takes the last sample. It must come before the cgroup is removed.
    pub fn close(&self, meter: &Meter) {
        let closed = meter.change(|running| {
            running.sample();
            running.books.forfeit_reservations();
            running.books.closed = true;
        });
        if closed.is_some() {
            meter.save_or_warn();
            meter.renewals.send_replace(None);
            self.urgent.notify_one();
        }
    }

    /// Waits a moment for a closed meter's last report. If that is not enough, it is sent later.
    pub async fn booked(&self, meter: &Meter) {
        let mut renewals = meter.renewals.subscribe();
        if self.is_heard.load(Relaxed) {
            let _ = timeout(LAST_REPORT_WAIT, renewals.wait_for(|_| meter.running.lock().is_none())).await;
        }
    }

    pub async fn keep_reporting(&self, channel: Channel) -> Infallible {
        let mut ledger = LedgerClient::new(channel);
        let mut pause = HUNGRY_PAUSE;
        loop {
            let outcome = self.report(&mut ledger).await;
            self.is_heard.store(outcome.is_ok(), Relaxed);
            let is_hungry = outcome.unwrap_or_else(|status| {
                tracing::warn!(code = ?status.code(), message = status.message(), "usage could not be reported");
                false
            });
            let is_urgent = timeout(if is_hungry { pause } else { TICK }, self.urgent.notified()).await.is_ok();
            pause = if is_urgent || !is_hungry { HUNGRY_PAUSE } else { (pause * 2).min(TICK) };
        }
    }

    /// Gives whether a meter still wants more.
    async fn report(&self, ledger: &mut LedgerClient<Channel>) -> Result<bool, Status> {
        let all: Vec<_> = self.table.lock().values().cloned().collect();
        let is_hungry = |meter: &Arc<Meter>| meter.is_starved() || meter.change(|one| one.waiting > 0) == Some(true);
        let any_hungry = all.iter().any(is_hungry);
        let due: Vec<_> =
            all.into_iter().filter(|meter| meter.change(|one| one.is_due(any_hungry)) == Some(true)).collect();
        for batch in due.chunks(REPORTS_PER_CALL) {
            let meters = batch.to_vec();
            // A lease is given back on disk first, or a restart would take it up again.
            let reports = blocking(move || meters.iter().map(|meter| meter.prepare_report()).collect::<Vec<_>>()).await;
            let asked = MeterReports { reports: reports.iter().flatten().cloned().collect() };
            let reply =
                timeout(DEADLINE, ledger.report(asked)).await.map_err(|_| Status::deadline_exceeded("no answer"))??;
            let allowances = reply.into_inner().allowances;
            let allowances: HashMap<_, _> = allowances.iter().map(|one| ((&one.sandbox_id, one.epoch), one)).collect();
            for (meter, report) in batch.iter().zip(reports) {
                let Some(report) = report else { continue };
                let allowance = allowances.get(&(&report.sandbox_id, report.epoch));
                meter.change(|running| {
                    allowance.inspect(|allowance| running.books.obey(allowance));
                    // Somebody may be waiting for what it gives back, which counts once it has been reported.
                    running.active |= running.books.caps.0.iter().zip(&report.caps).any(|(now, before)| now < before);
                });
                if report.closed {
                    self.forget(meter, &report);
                }
                let refused = allowance.is_some_and(|allowance| allowance.refuses_calls) && report.waiting > 0;
                meter.renewals.send_replace(refused.then_some(report.waiting));
            }
        }
        Ok(due.iter().any(is_hungry))
    }

    /// Empty for a sandbox that is not running here. It wakes nothing.
    pub fn history(&self, id: &SandboxId) -> Vec<MetricSample> {
        let table = self.table.lock();
        let latest =
            table.iter().filter(|((sandbox, _), _)| sandbox == id.as_str()).max_by_key(|((_, epoch), _)| *epoch);
        let meter = latest.map(|(_, meter)| meter.clone());
        drop(table);
        let read = |running: &mut Running| {
            running.sample();
            running.history.samples()
        };
        meter.and_then(|meter| meter.change(read)).unwrap_or_default()
    }

    fn insert(&self, meter: &Arc<Meter>, books: Books, subject: Option<Subject>) {
        let placement = (books.sandbox.to_string(), books.epoch);
        *meter.running.lock() = Some(Running {
            file: self.dir.join(format!("{}-{}.json", books.sandbox, books.epoch)),
            books,
            subject,
            urgent: self.urgent.clone(),
            waiting: 0,
            halted: false,
            active: true,
            reported_at: Instant::now(),
            memory_bytes: 0,
            history: <_>::default(),
            next_turn: Instant::now(),
        });
        meter.change(|_| ());
        self.table.lock().insert(placement, meter.clone());
    }

    fn forget(&self, meter: &Meter, last: &MeterReport) {
        self.table.lock().remove(&(last.sandbox_id.clone(), last.epoch));
        let _turn = meter.saving.lock();
        if let Some(Running { file, .. }) = meter.running.lock().take()
            && let Err(error) = files::if_present(fs::remove_file(&file).during("remove", &file))
        {
            tracing::warn!(error = %Chain(&error), "a closed meter will be reported again");
        }
    }
}

impl Running {
    fn is_due(&self, any_hungry: bool) -> bool {
        let (age, is_leased) = (self.reported_at.elapsed(), self.books.caps != Amounts::UNLIMITED);
        let interval = match () {
            () if self.books.closed || self.waiting > 0 || (is_leased && any_hungry) => Duration::ZERO,
            () if self.active => TICK / 2,
            () if is_leased || self.books.throttled => LEASED_INTERVAL,
            () => IDLE_INTERVAL,
        };
        age >= interval
    }
}

impl Meter {
    fn prepare_report(&self) -> Option<MeterReport> {
        let report = self.change(|running| {
            running.active = false;
            running.sample();
            running.reported_at = Instant::now();
            running.books.report(running.waiting)
        });
        self.save_or_warn();
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_of_a_newer_format_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let newer = format!(r#"{{"format":{}}}"#, books::FORMAT + 1);
        for (name, content) in [("newer.json", newer.as_str()), ("draft.new", newer.as_str()), ("empty.json", "")] {
            fs::write(dir.path().join(name), content).unwrap();
        }
        let meters = Meters::open(dir.path()).unwrap();
        assert!(meters.table.lock().is_empty());
        assert_eq!(files::names_in(dir.path()).unwrap(), ["newer.json"]);
    }
}
