//! Giving a team a sandbox: quota, then a warm one if there is one, else a place for a cold one.

use std::time::Duration;

use pinfold_domain::{
    Quota, QuotaExceeded, SandboxId, Shape, SnapshotId, TaskId, TextMap, fleet::NotPermitted, image::Image,
    lifecycle::OnExpiry, limits, policy::Policy, snapshot::DEFAULT_RETENTION,
};
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, Row, types::Json};

use crate::{
    ClaimedSandbox, Result, Scope, StoredManifest, TenantTx,
    budgets::{Funding, SpendRefused},
    columns::{Columns, Query, bind_shape, parse, shape_columns},
    sandboxes::sandbox_columns,
    snapshots::{Fork, Whereabouts},
};

/// Tasks and triggers store these. Fields may be added, with defaults, and never renamed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    pub shape: Shape,
    pub name: Option<String>,
    pub labels: TextMap,
    pub manifest: StoredManifest,
    /// The manifest's files, one after another.
    #[serde(with = "hex_text")]
    pub file_contents: Vec<u8>,
    pub ttl: Duration,
    pub policy: Option<Policy>,
    /// The root, in place of the template's.
    pub image: Option<Image>,
    /// What it starts from, in place of `image` and the template.
    pub snapshot: Option<SnapshotId>,
    pub fork: Option<Fork>,
    pub task_id: Option<TaskId>,
    pub on_expiry: OnExpiry,
    pub funding: Funding,
    pub idle_pause: Option<Duration>,
    pub paused_retention: Duration,
    /// Seals it. In DER.
    pub client_public_key: Option<Vec<u8>>,
    #[serde(skip)]
    pub e2b: Option<crate::e2b::Extras>,
}

#[derive(Debug, thiserror::Error)]
pub enum ClaimRefused {
    #[error("sandbox {0} has that name already")]
    NameTaken(SandboxId),
    #[error("the team's quota is full: {0}")]
    TeamQuota(QuotaExceeded),
    #[error("the tenant's quota is full: {0}")]
    TenantQuota(QuotaExceeded),
    /// No worker of the namespace has ever offered the runtime.
    #[error("no worker offers the runtime")]
    NoSuchRuntime,
    /// No worker could hold the sandbox even if it were empty.
    #[error("it asks for more than any one worker has")]
    TooLarge,
    #[error("no connected worker has room for it")]
    Full,
    #[error("snapshot {0} has been deleted")]
    NoSuchSnapshot(SnapshotId),
    #[error("no worker has the runtime build `{0}`, which made its memory snapshot")]
    NoSuchBuild(String),
    #[error(transparent)]
    NotPermitted(NotPermitted),
    #[error("no worker has that many GPUs of the type `{0}`")]
    NoSuchGpu(String),
    #[error(transparent)]
    Spending(SpendRefused),
}

impl ClaimRefused {
    /// Whether another worker would help.
    pub fn is_unmet_demand(&self) -> bool {
        matches!(self, Self::Full | Self::NoSuchRuntime | Self::NoSuchGpu(_))
    }
}

impl Claim {
    /// A claim with every default.
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            name: None,
            labels: TextMap::new(),
            manifest: StoredManifest::default(),
            file_contents: Vec::new(),
            ttl: Duration::from_secs_f64(limits::DEFAULT_TTL_SECONDS),
            policy: None,
            image: None,
            snapshot: None,
            fork: None,
            task_id: None,
            on_expiry: OnExpiry::Stop,
            funding: Funding::default(),
            idle_pause: None,
            paused_retention: DEFAULT_RETENTION,
            client_public_key: None,
            e2b: None,
        }
    }

    /// A query whose `$1` to `$7` are the shape, and `$8` to `$20` what a warm and a cold claim both set.
    fn bind(&self, sql: &'static str, scope: &Scope) -> Query<'static> {
        bind_shape(sql, &self.shape)
            .bind(scope.tenant().as_str())
            .bind(scope.team().as_str())
            .bind(&self.name)
            .bind(Json(&self.labels))
            .bind(Json(&self.manifest))
            .bind(&self.file_contents)
            .bind(self.ttl.as_secs_f64())
            .bind(self.policy.as_ref().map(Json))
            .bind(self.task_id.as_ref().map(TaskId::as_str))
            .bind(self.on_expiry.as_str())
            .bind(self.idle_pause.map(|idle| idle.as_secs_f64()))
            .bind(self.paused_retention.as_secs_f64())
            .bind(&self.client_public_key)
    }
}

macro_rules! pool_of_shape {
    () => {
        concat!("(SELECT id FROM pools WHERE (", shape_columns!(), ") = ($1, $2, $3, $4, $5, $6, $7))")
    };
}

impl TenantTx<'_> {
    /// Needs an exclusive transaction. With `allow_warm`, the sandbox may be launched already; it is never bound yet.
    pub async fn claim(&mut self, claim: &Claim, allow_warm: bool) -> Result<Result<ClaimedSandbox, ClaimRefused>> {
        let fork_of = claim.fork.as_ref().map(|fork| &fork.source);
        let heritage = match self.admit_spending(&claim.funding, claim.task_id.as_ref(), fork_of).await? {
            Ok(heritage) => heritage,
            Err(refusal) => return Ok(Err(ClaimRefused::Spending(refusal))),
        };
        let mut claimed = self.take_or_place(claim, allow_warm).await?;
        if let Ok(sandbox) = &mut claimed
            && let Some(spending) = self.fund(&sandbox.row.id, &claim.funding, heritage).await?
        {
            sandbox.spending = spending;
        }
        if let (Ok(sandbox), Some(extras)) = (&mut claimed, &claim.e2b) {
            self.add_extras(sandbox, extras).await?;
        }
        Ok(claimed)
    }

    async fn take_or_place(&mut self, claim: &Claim, allow_warm: bool) -> Result<Result<ClaimedSandbox, ClaimRefused>> {
        if let Some(existing) = self.holder_of_name(claim.name.as_deref()).await? {
            return Ok(Err(ClaimRefused::NameTaken(existing)));
        }
        if let Err(refusal) = self.admit(&claim.shape).await? {
            return Ok(Err(refusal));
        }
        let mut whereabouts = Whereabouts::default();
        if let Some(snapshot) = &claim.snapshot {
            match self.hold_snapshot(snapshot).await? {
                Some(found) => whereabouts = found,
                None => return Ok(Err(ClaimRefused::NoSuchSnapshot(snapshot.clone()))),
            }
        } else if allow_warm
            && claim.image.is_none()
            && claim.shape.gpu_type.is_none()
            && let Some(sandbox) = self.take_warm(claim).await?
        {
            return Ok(Ok(sandbox));
        }
        match self.place_cold(claim, &whereabouts).await? {
            Some(sandbox) => Ok(Ok(sandbox)),
            None => self.why_no_place(&claim.shape, whereabouts.build).await.map(Err),
        }
    }

    /// Whether the team may run one more sandbox. Every claim and every resume passes here.
    pub(crate) async fn admit(&mut self, shape: &Shape) -> Result<Result<(), ClaimRefused>> {
        let standing = self.standing(self.scope.team()).await?;
        if let Err(refusal) = standing.hardware.permit(shape) {
            return Ok(Err(ClaimRefused::NotPermitted(refusal)));
        }
        let admit = |(quota, used): (Quota, _)| quota.admit(&used, &shape.resources);
        let admitted = admit(standing.team).map_err(ClaimRefused::TeamQuota);
        Ok(admitted.and(admit(standing.tenant).map_err(ClaimRefused::TenantQuota)))
    }

    async fn holder_of_name(&mut self, name: Option<&str>) -> Result<Option<SandboxId>> {
        let Some(name) = name else { return Ok(None) };
        let sql = "SELECT id FROM sandboxes WHERE team_id = $1 AND name = $2 AND state NOT IN ('stopping', 'stopped')";
        let id: Option<String> =
            sqlx::query_scalar(sql).bind(self.scope.team().as_str()).bind(name).fetch_optional(&mut *self.tx).await?;
        Ok(id.as_deref().map(parse).transpose()?)
    }

    async fn take_warm(&mut self, claim: &Claim) -> Result<Option<ClaimedSandbox>> {
        let sql = concat!(
            "UPDATE sandboxes SET tenant_id = $8, team_id = $9, name = $10, labels = $11, manifest = $12,
                 file_contents = $13, ttl_seconds = $14, policy = $15, task_id = $16, on_expiry = $17,
                 idle_pause_seconds = $18, paused_retention_seconds = $19, client_public_key = $20,
                 warm = true, created_at = statement_timestamp(),
                 expires_at = statement_timestamp() + make_interval(secs => $14)
             WHERE id = (
                 SELECT id FROM sandboxes s
                 WHERE tenant_id IS NULL AND state = 'starting' AND launched_at IS NOT NULL AND pool_id = ",
            pool_of_shape!(),
            "      AND EXISTS (SELECT FROM workers w WHERE w.id = s.worker_id AND is_connected(w) AND NOT w.draining)
                 ORDER BY launched_at LIMIT 1 FOR UPDATE SKIP LOCKED
             ) RETURNING ",
            sandbox_columns!()
        );
        let row = claim.bind(sql, self.scope).fetch_optional(&mut *self.tx).await?;
        Ok(row.as_ref().map(ClaimedSandbox::from_row).transpose()?)
    }

    async fn place_cold(&mut self, claim: &Claim, whereabouts: &Whereabouts) -> Result<Option<ClaimedSandbox>> {
        // A sandbox with a GPU or a root of its own is no demand on any pool.
        let sql = concat!(
            "INSERT INTO sandboxes (",
            shape_columns!(),
            ", tenant_id, team_id, name, labels, manifest, file_contents, ttl_seconds, policy, task_id, on_expiry,
               idle_pause_seconds, paused_retention_seconds, client_public_key, id, image, restore_id, forked_from,
               fork_group, snapshot_id, worker_id, created_at, expires_at, gpu_type, gpus, ends_by, pool_id)
             SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20,
                    $21, $22, $23, $24, $25, CASE WHEN $24 IS NULL THEN $23 END, worker,
                    statement_timestamp(), statement_timestamp() + make_interval(secs => $14),
                    $28, $29, (
                        SELECT statement_timestamp() + make_interval(secs => (policy #>> '{gpu,max_seconds}')::float8)
                        FROM teams WHERE id = $9 AND $29 > 0),
                    CASE WHEN $22 IS NULL AND $23 IS NULL AND $29 = 0 THEN ",
            pool_of_shape!(),
            " END FROM place_sandbox($1, $2, $5, $6, $7, true, $26, $27, $3, $28, $29) AS worker
              WHERE worker IS NOT NULL RETURNING ",
            sandbox_columns!()
        );
        let row = claim
            .bind(sql, self.scope)
            .bind(SandboxId::generate().as_str())
            .bind(claim.image.as_ref().map(Json))
            .bind(claim.snapshot.as_ref().map(SnapshotId::as_str))
            .bind(claim.fork.as_ref().map(|fork| fork.source.as_str()))
            .bind(claim.fork.as_ref().map(|fork| fork.group.as_str()))
            .bind(&whereabouts.build)
            .bind(&whereabouts.worker)
            .bind(&claim.shape.gpu_type)
            .bind(claim.shape.resources.gpus.cast_signed())
            .fetch_optional(&mut *self.tx)
            .await?;
        Ok(row.as_ref().map(ClaimedSandbox::from_row).transpose()?)
    }

    pub(crate) async fn why_no_place(&mut self, shape: &Shape, build: Option<String>) -> Result<ClaimRefused> {
        let sql = "SELECT count(*)::integer AS workers,
                          bool_or(max_millicpus >= $5 AND least(max_memory_mib, machine_memory_mib) >= $6
                                  AND max_disk_mib >= $7) AS could_fit,
                          bool_and($8 <> ALL (runtime_builds)) FILTER (WHERE is_connected(workers)) AS lack_build
                   FROM workers WHERE namespace = $1 AND $2 = ANY (runtimes) AND ($10 = 0 OR (gpus ->> $9)::bigint >= $10)";
        let query = bind_shape(sql, shape).bind(&build).bind(&shape.gpu_type).bind(shape.resources.gpus.cast_signed());
        let row = query.fetch_one(&mut *self.tx).await?;
        Ok(match (row.count("workers")?, build) {
            (0, _) => shape.gpu_type.clone().map_or(ClaimRefused::NoSuchRuntime, ClaimRefused::NoSuchGpu),
            (_, Some(build)) if row.try_get::<Option<bool>, _>("lack_build")? == Some(true) => {
                ClaimRefused::NoSuchBuild(build)
            }
            _ if row.try_get("could_fit")? => ClaimRefused::Full,
            _ => ClaimRefused::TooLarge,
        })
    }
}

/// Bytes as hexadecimal text, which is far smaller than JSON's list of numbers.
mod hex_text {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        hex::decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
