//! A worker's periodic report, which renews its lease and settles any difference between it and the database.

use std::{sync::Arc, time::Duration};

use chrono::{DateTime, Utc};
use pinfold_domain::{
    DEFAULT_NAMESPACE, Resources, Runtime, Shape, StopReason, fleet::check_word, lifecycle::PauseReason,
};
use pinfold_protocol::worker::{DestroyRequest, Held, SyncReply, SyncRequest, fleet_server};
use pinfold_store::{Capacity, Store, StoreError, WorkerReport};
use tokio::sync::{Mutex, Notify};
use tonic::{Request, Response, Status};

use crate::{Fleet, FleetConfig, Member, differences::compare, dispatch::destroy_request};

/// A link that carries no report for this long is taken for dead.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

/// A revoked key ends its link this soon, whatever the worker sends or leaves unsent.
const KEY_POLL: Duration = Duration::from_secs(5);
/// More kinds of GPU than one machine can hold.
const GPU_TYPES: usize = 16;

/// The reports on one link.
pub(crate) struct Reports {
    store: Store,
    config: Arc<FleetConfig>,
    member: Member,
    link_id: i64,
    previous: Mutex<Previous>,
    heard: Notify,
}

struct Previous {
    /// The worker lists its sandboxes after this moment, so one that was launched before it must be in the list.
    at: DateTime<Utc>,
    in_service: bool,
}

impl Reports {
    pub async fn new(fleet: &Fleet, member: Member, link_id: i64) -> Result<Self, StoreError> {
        let previous = Mutex::new(Previous { at: fleet.store.now().await?, in_service: false });
        let (store, config) = (fleet.store.clone(), fleet.config.clone());
        Ok(Self { store, config, member, link_id, previous, heard: Notify::new() })
    }

    /// Resolves when the worker has fallen silent, or its key turns out to be revoked.
    pub async fn ended(&self) {
        let fallen_silent = async { while tokio::time::timeout(SILENCE_LIMIT, self.heard.notified()).await.is_ok() {} };
        let revoked = async {
            while !self.is_revoked().await.unwrap_or(false) {
                tokio::time::sleep(KEY_POLL).await;
            }
        };
        tokio::select! {
            () = fallen_silent => {}
            () = revoked => {}
        }
    }

    async fn is_revoked(&self) -> Result<bool, StoreError> {
        match &self.member.key {
            Some(key) => Ok(!self.store.worker_key_is_valid(key).await?),
            None => Ok(false),
        }
    }

    /// `None` if the worker's key has been revoked.
    async fn answer(&self, request: SyncRequest) -> Result<Option<SyncReply>, StoreError> {
        if self.is_revoked().await? {
            return Ok(None);
        }
        self.settle(request).await.map(Some)
    }

    async fn settle(&self, request: SyncRequest) -> Result<SyncReply, StoreError> {
        let mut previous = self.previous.lock().await;
        // First, so that nothing is given up between the comparison and the renewal that lets it run on.
        self.store.note_worker_back(&self.member.worker).await?;
        let mut differences = compare(&request, &self.store.placements(&self.member.worker).await?, previous.at);
        for (id, epoch, stop) in &differences.stop {
            self.store.lose_placement(id, *epoch, stop).await?;
        }
        for id in &differences.idle {
            self.store.request_pause(id, PauseReason::Idle).await?;
        }
        differences.destroy.extend(self.remove_strays(&differences.strays).await?);
        for id in &differences.removed {
            self.store.mark_stopped(id).await?;
        }
        // Only now may creates come here: a warm sandbox that did not survive is out of the pool.
        let at = self.store.renew_worker(&self.describe(&request), self.config.lease).await?;
        let in_service = !request.draining;
        if request.evacuating {
            for id in self.store.evacuate(&self.member.worker).await? {
                self.store.request_pause(&id, PauseReason::Drained).await?;
            }
        }
        // The server has made the default namespace's pool at its start.
        let namespace = self.member.namespace.as_str();
        let offers_gvisor = request.runtimes.iter().any(|name| name == Runtime::Gvisor.as_str());
        if in_service && !previous.in_service && offers_gvisor && namespace != DEFAULT_NAMESPACE {
            let base = Shape::base(namespace, Runtime::Gvisor, Resources::default());
            self.store.put_pool(&base, self.config.base_pool).await?;
        }
        if in_service && !(previous.in_service && differences.stop.is_empty()) {
            self.store.wake_pools(&self.member.namespace).await?;
        }
        *previous = Previous { at, in_service };
        Ok(SyncReply {
            token_key: self.config.token_key.clone().into(),
            lease_ms: self.config.lease.as_millis() as u64,
            destroy: differences.destroy,
            proceed: differences.proceed,
            unused_builds: self.unused_builds(&request).await?,
        })
    }

    async fn remove_strays(&self, strays: &[Held]) -> Result<Vec<DestroyRequest>, StoreError> {
        if strays.is_empty() {
            return Ok(Vec::new());
        }
        let ids: Vec<_> = strays.iter().map(|stray| stray.sandbox_id.as_str()).collect();
        let moved_on = self.store.moved_on(&ids).await?;
        let reason = |id| (!moved_on.contains(id)).then_some(StopReason::WorkerLost);
        Ok(strays.iter().map(|it| destroy_request(&it.sandbox_id, it.epoch, reason(&it.sandbox_id))).collect())
    }

    /// A worker keeps its current build in any case.
    async fn unused_builds(&self, request: &SyncRequest) -> Result<Vec<String>, StoreError> {
        match request.runtime_builds.get(1..) {
            Some(older @ [_, ..]) => self.store.unused_builds(older).await,
            _ => Ok(Vec::new()),
        }
    }

    fn describe(&self, request: &SyncRequest) -> WorkerReport {
        let capacity = request.capacity.unwrap_or_default();
        // A newer worker may offer a runtime that this server cannot name.
        let mut runtimes = Vec::new();
        for runtime in request.runtimes.iter().filter_map(|name| name.parse().ok()) {
            runtimes.extend((!runtimes.contains(&runtime)).then_some(runtime));
        }
        let gpus = request.gpus.iter().filter(|(kind, _)| check_word("type", kind).is_ok()).take(GPU_TYPES);
        WorkerReport {
            id: self.member.worker.clone(),
            namespace: self.member.namespace.clone(),
            link_id: self.link_id,
            hostname: request.hostname.clone(),
            version: request.version.clone(),
            data_url: request.data_url.clone(),
            runtimes,
            runtime_builds: request.runtime_builds.clone(),
            capacity: Capacity {
                sandboxes: capacity.sandboxes.into(),
                millicpus: capacity.millicpus,
                memory_mib: capacity.memory_mib,
                disk_mib: capacity.disk_mib,
                machine_memory_mib: request.machine_memory_mib,
            },
            gpus: gpus.map(|(kind, count)| (kind.clone(), *count)).collect(),
            key: self.member.key.clone(),
            peer_address: self.config.peers.address.clone(),
            draining: request.draining,
        }
    }
}

#[tonic::async_trait]
impl fleet_server::Fleet for Reports {
    async fn sync(&self, request: Request<SyncRequest>) -> Result<Response<SyncReply>, Status> {
        self.heard.notify_one();
        let reply = self.answer(request.into_inner()).await.map_err(|error| {
            tracing::warn!(worker = %self.member.worker, error = &error as &dyn std::error::Error, "could not take a report");
            Status::unavailable("the server could not reach its database")
        })?;
        reply.map(Response::new).ok_or_else(|| Status::unauthenticated("the worker's key has been revoked"))
    }
}
