//! Secrets. Each value is encrypted together with its team, name and settings, so that whoever can write to the
//! database can neither move a value to another row nor change the hosts that it goes to.

mod key_ring;
mod signing;

use chrono::{DateTime, Utc};
pub use key_ring::{KeyRing, KeyRingError, Unreadable};
use pinfold_domain::{
    TeamId, TextMap,
    secret::{Scheme, Secret, SecretSettings, SecretValue},
};
use sqlx::{FromRow, QueryBuilder};

use crate::{PageRequest, Paged, Result, Store, TenantTx};

const ROTATION_BATCH: i64 = 500;

/// A secret without its value.
#[derive(Debug, Clone)]
pub struct SecretRow {
    pub name: String,
    pub settings: SecretSettings,
    pub unreadable: Option<Unreadable>,
    /// Counts how often it has been set.
    pub version: i32,
    pub e2b_metadata: TextMap,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

/// What [`Store::rotate_secrets`] did and found.
#[derive(Debug, Default)]
pub struct Rotation {
    pub reencrypted: u64,
    pub unreadable: Vec<UnreadableSecret>,
}

#[derive(Debug)]
pub struct UnreadableSecret {
    pub team: String,
    pub name: String,
    pub why: Unreadable,
}

#[derive(FromRow)]
struct Stored {
    id: String,
    team_id: String,
    name: String,
    settings: String,
    sealed: Vec<u8>,
    version: i32,
    #[sqlx(json)]
    e2b_metadata: TextMap,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

impl Stored {
    fn context(&self) -> [&str; 3] {
        [&self.team_id, &self.name, &self.settings]
    }

    fn settings(&self) -> SecretSettings {
        serde_json::from_str(&self.settings).unwrap_or_default()
    }

    fn open(&self, ring: &KeyRing) -> Result<Secret, Unreadable> {
        let value = SecretValue::new(ring.open(&self.sealed, &self.context())?);
        // The row is authentic, so settings that do not pass were written by a later version.
        Secret::new(&self.name, &self.settings(), value).map_err(|_| Unreadable::UnknownFormat)
    }

    fn into_secret(self, ring: &KeyRing) -> Secret {
        let version = self.updated_at.timestamp_micros();
        let secret = self.open(ring).unwrap_or_else(|_| {
            let env = self.settings().env;
            Secret { name: self.name, hosts: Vec::new(), env, scheme: Scheme::default(), value: None, version }
        });
        Secret { version, ..secret }
    }

    fn into_row(self, ring: &KeyRing) -> SecretRow {
        let (settings, unreadable) = (self.settings(), ring.open(&self.sealed, &self.context()).err());
        let Self { name, version, e2b_metadata, created_at, updated_at, .. } = self;
        SecretRow { name, settings, unreadable, version, e2b_metadata, created_at, updated_at }
    }
}

impl Store {
    /// Decrypted, by name. One that no key opens comes without a value, so that it fails only what uses it.
    pub async fn team_secrets(&self, team: &TeamId) -> Result<Vec<Secret>> {
        let query = sqlx::query_as("SELECT * FROM secrets WHERE team_id = $1 ORDER BY name").bind(team.as_str());
        let rows: Vec<Stored> = query.fetch_all(&self.owner).await?;
        Ok(rows.into_iter().map(|row| row.into_secret(&self.secret_keys)).collect())
    }

    /// Encrypts under the first key whatever rests under another. A row that no key opens is left as it is.
    pub async fn rotate_secrets(&self) -> Result<Rotation> {
        let (mut rotation, mut after) = (Rotation::default(), String::new());
        loop {
            let query = sqlx::query_as("SELECT * FROM secrets WHERE id > $1 ORDER BY id LIMIT $2");
            let rows: Vec<Stored> = query.bind(&after).bind(ROTATION_BATCH).fetch_all(&self.owner).await?;
            let Some(last) = rows.last() else { break };
            after.clone_from(&last.id);
            for row in rows {
                match self.secret_keys.open(&row.sealed, &row.context()) {
                    Ok(_) if self.secret_keys.is_current(&row.sealed) => {}
                    Ok(value) => rotation.reencrypted += self.reencrypt(&row, &value).await?,
                    Err(why) => rotation.unreadable.push(UnreadableSecret { team: row.team_id, name: row.name, why }),
                }
            }
        }
        self.reencrypt_signing_secrets(&mut rotation).await?;
        // These keys may open more or fewer rows than the last start's did, so workers must fetch them again.
        sqlx::query(
            "UPDATE teams SET grant_revision = grant_revision + 1 WHERE id IN
             (SELECT id FROM teams WHERE id IN (SELECT team_id FROM secrets) ORDER BY id FOR NO KEY UPDATE)",
        )
        .execute(&self.owner)
        .await?;
        Ok(rotation)
    }

    /// Changes nothing if the secret has been set again since `row` was read.
    async fn reencrypt(&self, row: &Stored, value: &str) -> Result<u64> {
        let sealed = self.secret_keys.seal(value, &row.context())?;
        let query = sqlx::query("UPDATE secrets SET sealed = $1 WHERE id = $2 AND sealed = $3");
        Ok(query.bind(sealed).bind(&row.id).bind(&row.sealed).execute(&self.owner).await?.rows_affected())
    }
}

impl TenantTx<'_> {
    /// Creates or replaces a secret of the caller's team.
    pub async fn put_secret(
        &mut self,
        name: &str,
        settings: &SecretSettings,
        value: &SecretValue,
    ) -> Result<SecretRow> {
        self.note_secret_change().await?;
        let team = self.scope.team().as_str();
        let settings = serde_json::to_string(settings).map_err(|error| sqlx::Error::Encode(error.into()))?;
        let row: Stored = sqlx::query_as(
            "INSERT INTO secrets (id, tenant_id, team_id, name, settings, sealed) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (team_id, name) DO UPDATE SET settings = $5, sealed = $6, updated_at = clock_timestamp(),
                 version = secrets.version + 1
             RETURNING *",
        )
        .bind(hex::encode(rand::random::<[u8; 16]>()))
        .bind(self.scope.tenant().as_str())
        .bind(team)
        .bind(name)
        .bind(&settings)
        .bind(self.secret_keys.seal(value.expose(), &[team, name, &settings])?)
        .fetch_one(&mut *self.tx)
        .await?;
        Ok(row.into_row(&self.secret_keys))
    }

    pub async fn secret(&mut self, name: &str) -> Result<Option<SecretRow>> {
        let query = sqlx::query_as("SELECT * FROM secrets WHERE team_id = $1 AND name = $2");
        let row: Option<Stored> =
            query.bind(self.scope.team().as_str()).bind(name).fetch_optional(&mut *self.tx).await?;
        Ok(row.map(|row| row.into_row(&self.secret_keys)))
    }

    pub async fn secrets(&mut self, page: &PageRequest) -> Result<Paged<SecretRow>> {
        let mut query = QueryBuilder::new("SELECT * FROM secrets WHERE team_id = ");
        query.push_bind(self.scope.team().as_str());
        let Paged::<Stored> { rows, next } = page.fetch(query, &mut *self.tx).await?;
        Ok(Paged { rows: rows.into_iter().map(|row| row.into_row(&self.secret_keys)).collect(), next })
    }

    pub async fn count_secrets_besides(&mut self, name: &str) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT count(*) FROM secrets WHERE team_id = $1 AND name <> $2");
        Ok(query.bind(self.scope.team().as_str()).bind(name).fetch_one(&mut *self.tx).await?)
    }

    /// Tells whether there was one.
    pub async fn delete_secret(&mut self, name: &str) -> Result<bool> {
        self.note_secret_change().await?;
        let query = sqlx::query("DELETE FROM secrets WHERE team_id = $1 AND name = $2");
        Ok(query.bind(self.scope.team().as_str()).bind(name).execute(&mut *self.tx).await?.rows_affected() > 0)
    }

    async fn note_secret_change(&mut self) -> Result<()> {
        let query = sqlx::query("UPDATE teams SET grant_revision = grant_revision + 1 WHERE id = $1");
        query.bind(self.scope.team().as_str()).execute(&mut *self.tx).await?;
        Ok(())
    }
}
