//! The secrets of webhooks and triggers, and the headers of sandboxes. Each owner has a current one and, for a while
//! after a rotation, the one before.

use std::time::Duration;

use chrono::{DateTime, Utc};
use pinfold_domain::secret::SecretValue;
use sqlx::FromRow;

use super::{KeyRing, ROTATION_BATCH, Rotation, Unreadable, UnreadableSecret};
use crate::{Result, Store, TenantTx};

#[derive(FromRow)]
struct Stored {
    id: i64,
    team_id: String,
    owner_id: String,
    sealed: Vec<u8>,
}

/// It has another number of parts than a team secret's, so neither opens as the other.
fn context<'a>(team: &'a str, owner: &'a str) -> [&'a str; 2] {
    [team, owner]
}

impl Stored {
    fn open(&self, ring: &KeyRing) -> Result<String, Unreadable> {
        ring.open(&self.sealed, &context(&self.team_id, &self.owner_id))
    }
}

impl Store {
    /// Those that are still good, the current one first. It is an error only if none of them opens.
    pub async fn signing_secrets(&self, owner: &str) -> Result<Result<Vec<SecretValue>, Unreadable>> {
        let query = sqlx::query_as(
            "SELECT * FROM signing_secrets WHERE owner_id = $1 AND coalesce(expires_at > now(), true) ORDER BY id DESC",
        );
        let rows: Vec<Stored> = query.bind(owner).fetch_all(&self.owner).await?;
        let (mut secrets, mut why) = (Vec::new(), Unreadable::Altered);
        for row in rows {
            match row.open(&self.secret_keys) {
                Ok(value) => secrets.push(SecretValue::new(value)),
                Err(unreadable) => why = unreadable,
            }
        }
        Ok(if secrets.is_empty() { Err(why) } else { Ok(secrets) })
    }

    pub async fn purge_signing_secrets(&self) -> Result<()> {
        sqlx::query("DELETE FROM signing_secrets WHERE expires_at < now()").execute(&self.owner).await?;
        Ok(())
    }

    pub(super) async fn reencrypt_signing_secrets(&self, rotation: &mut Rotation) -> Result<()> {
        let mut after = 0_i64;
        loop {
            let query = sqlx::query_as("SELECT * FROM signing_secrets WHERE id > $1 ORDER BY id LIMIT $2");
            let rows: Vec<Stored> = query.bind(after).bind(ROTATION_BATCH).fetch_all(&self.owner).await?;
            let Some(last) = rows.last() else { return Ok(()) };
            after = last.id;
            for row in rows {
                match row.open(&self.secret_keys) {
                    Ok(_) if self.secret_keys.is_current(&row.sealed) => {}
                    Ok(value) => {
                        let sealed = self.secret_keys.seal(&value, &context(&row.team_id, &row.owner_id))?;
                        let query = sqlx::query("UPDATE signing_secrets SET sealed = $1 WHERE id = $2");
                        let done = query.bind(sealed).bind(row.id).execute(&self.owner).await?;
                        rotation.reencrypted += done.rows_affected();
                    }
                    Err(why) => {
                        rotation.unreadable.push(UnreadableSecret { team: row.team_id, name: row.owner_id, why });
                    }
                }
            }
        }
    }
}

impl TenantTx<'_> {
    /// Makes `secret` the current one, and gives the time until which the one before stays good.
    pub async fn set_signing_secret(
        &mut self,
        owner: &str,
        secret: &SecretValue,
        overlap: Duration,
    ) -> Result<DateTime<Utc>> {
        let team = self.scope.team().as_str();
        let query = sqlx::query_scalar(
            "WITH older AS (
                 DELETE FROM signing_secrets WHERE owner_id = $3 AND team_id = $2 AND expires_at IS NOT NULL
             ), previous AS (
                 UPDATE signing_secrets SET expires_at = now() + make_interval(secs => $5)
                 WHERE owner_id = $3 AND team_id = $2 AND expires_at IS NULL
             )
             INSERT INTO signing_secrets (tenant_id, team_id, owner_id, sealed) VALUES ($1, $2, $3, $4)
             RETURNING now() + make_interval(secs => $5)",
        )
        .bind(self.scope.tenant().as_str())
        .bind(team)
        .bind(owner)
        .bind(self.secret_keys.seal(secret.expose(), &context(team, owner))?)
        .bind(overlap.as_secs_f64());
        Ok(query.fetch_one(&mut *self.tx).await?)
    }

    pub(crate) async fn delete_signing_secrets(&mut self, owner: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM signing_secrets WHERE owner_id = $1 AND team_id = $2");
        query.bind(owner).bind(self.scope.team().as_str()).execute(&mut *self.tx).await?;
        Ok(())
    }
}
