//! Remembers commands, within a budget for those that have ended.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use pinfold_protocol::guest::{ListReply, ListRequest};
use tokio::time::Instant;

use super::exec::Exec;
use crate::page::Page;

const KEPT_RECORDS: usize = 1000;
const KEPT_MEMORY_BYTES: u64 = 16 << 20;
/// A small sandbox spends at most this part of its memory on commands that have ended.
const MEMORY_SHARE: u64 = 16;
const KEPT_RINGS: u64 = 4;

/// What commands that have ended may take up together.
pub struct Budget {
    records: usize,
    memory_bytes: usize,
    disk_bytes: u64,
}

impl Budget {
    pub fn new(sandbox_memory_bytes: u64, ring_bytes: u64) -> Self {
        let memory_bytes = KEPT_MEMORY_BYTES.min(sandbox_memory_bytes / MEMORY_SHARE) as usize;
        Self { records: KEPT_RECORDS, memory_bytes, disk_bytes: KEPT_RINGS * ring_bytes }
    }
}

pub struct Records {
    budget: Budget,
    /// Numbers grow with each start, and serve as cursors.
    by_number: BTreeMap<u64, Arc<Exec>>,
    numbers: HashMap<String, u64>,
    next_number: u64,
    /// In the order in which they ended.
    ended: Vec<Arc<Exec>>,
}

impl Records {
    pub fn new(budget: Budget) -> Self {
        Self { budget, by_number: BTreeMap::new(), numbers: HashMap::new(), next_number: 0, ended: Vec::new() }
    }

    pub fn insert(&mut self, exec: Arc<Exec>) {
        self.numbers.insert(exec.identity.id.clone(), self.next_number);
        self.by_number.insert(self.next_number, exec);
        self.next_number += 1;
    }

    pub fn mark_ended(&mut self, exec: &Arc<Exec>) {
        self.ended.push(exec.clone());
    }

    pub fn running(&self) -> usize {
        self.by_number.len() - self.ended.len()
    }

    pub fn get(&self, id: &str) -> Option<Arc<Exec>> {
        self.by_number.get(self.numbers.get(id)?).cloned()
    }

    /// Those that may still have processes.
    pub fn live(&self) -> impl Iterator<Item = &Arc<Exec>> {
        self.by_number.values().filter(|exec| !exec.gone.is_cancelled())
    }

    pub fn list(&self, request: &ListRequest) -> ListReply {
        let mut page = Page::new(request.limit);
        for (&number, exec) in self.by_number.range(..request.cursor.unwrap_or(u64::MAX)).rev() {
            let labels = &exec.identity.description.labels;
            let wanted = request.status.is_none_or(|status| status == i32::from(exec.status()))
                && request.pid.is_none_or(|pid| pid == exec.pid.as_raw().unsigned_abs())
                && request.labels.iter().all(|(key, value)| labels.get(key) == Some(value));
            if wanted && !page.push(if request.omit_output { exec.summary() } else { exec.with_output() }, number) {
                break;
            }
        }
        let (execs, next_cursor) = page.finish();
        ListReply { execs, next_cursor }
    }

    /// Gets back within the budget, by dropping the oldest output first and whole records last.
    ///
    /// It spares output that a follower has yet to read, the command that ended last, and the record of one whose
    /// processes live on, which a cancel must still find.
    pub fn trim(&mut self) {
        let (mut memory, mut disk, mut records) = (0, 0, self.ended.len());
        for exec in &self.ended {
            let log = exec.log.lock();
            memory += exec.record_bytes + log.memory_bytes();
            disk += log.disk_bytes();
        }

        let (budget, now) = (&self.budget, Instant::now());
        let older = ..self.ended.len().saturating_sub(1);
        for exec in &self.ended[older] {
            if memory <= budget.memory_bytes && disk <= budget.disk_bytes {
                break;
            }
            let mut log = exec.log.lock();
            if !log.is_held(now) {
                (memory, disk) = (memory - log.memory_bytes(), disk - log.disk_bytes());
                if memory + log.memory_bytes() > budget.memory_bytes {
                    log.drop_all();
                } else {
                    log.drop_rings();
                }
                memory += log.memory_bytes();
            }
        }

        let forgotten = self.ended.extract_if(older, |exec| {
            let over = records > budget.records || memory > budget.memory_bytes;
            let forget = over && exec.gone.is_cancelled() && !exec.log.lock().is_held(now);
            if forget {
                records -= 1;
                memory -= exec.record_bytes + exec.log.lock().memory_bytes();
            }
            forget
        });
        for exec in forgotten {
            if let Some(number) = self.numbers.remove(&exec.identity.id) {
                self.by_number.remove(&number);
            }
        }
    }
}
