//! Browsers' sessions and one-time links. Neither holds a key: each names keys, and ends with them.

use std::time::Duration;

use pinfold_domain::Role;
use sqlx::{Row, postgres::PgRow};

use crate::{
    Result, Scope, Store,
    columns::Columns,
    scope::{scope, select_scope},
};

pub type TokenHash = [u8; 32];

/// What somebody has proved.
pub enum Proof {
    Team(Scope),
    Operator([u8; 32]),
}

pub struct SignedInTeam {
    pub scope: Scope,
    pub name: String,
    pub key_name: Option<String>,
}

impl Store {
    pub async fn add_sign_in(&self, hash: &TokenHash, is_link: bool, proof: &Proof, life: Duration) -> Result<()> {
        let (scope, operator) = match proof {
            Proof::Team(scope) => (Some(scope), None),
            Proof::Operator(proof) => (None, Some(proof.as_slice())),
        };
        sqlx::query("INSERT INTO sign_ins VALUES ($1, $2, $3, $4, $5, $6, now() + make_interval(secs => $7))")
            .bind(hash.as_slice())
            .bind(is_link)
            .bind(scope.map(|scope| scope.team().as_str()))
            .bind(scope.and_then(Scope::key).map(|key| key.as_str()))
            .bind(scope.map(|scope| scope.role().as_str()))
            .bind(operator)
            .bind(life.as_secs_f64())
            .execute(&self.owner)
            .await?;
        Ok(())
    }

    /// Uses up a link to begin a session. False if it is unknown, used or too old.
    pub async fn redeem_link(&self, link: &TokenHash, session: &TokenHash, life: Duration) -> Result<bool> {
        let sql = "UPDATE sign_ins SET hash = $2, is_link = false, expires_at = now() + make_interval(secs => $3)
                   WHERE hash = $1 AND is_link AND expires_at > now()";
        let query = sqlx::query(sql).bind(link.as_slice()).bind(session.as_slice()).bind(life.as_secs_f64());
        Ok(query.execute(&self.owner).await?.rows_affected() > 0)
    }

    /// Ends `old`, and gives `new` at most `most` of its teams, where `new` has no key of its own.
    pub async fn carry_session(&self, old: &TokenHash, new: &TokenHash, most: usize) -> Result<()> {
        sqlx::query(
            "WITH old AS (DELETE FROM sign_ins WHERE hash = $1 AND NOT is_link RETURNING *)
             INSERT INTO sign_ins SELECT $2, false, team_id, key_id, role, operator_proof, expires_at FROM old
             WHERE NOT EXISTS (SELECT FROM sign_ins WHERE hash = $2 AND team_id IS NOT DISTINCT FROM old.team_id)
             ORDER BY expires_at DESC LIMIT $3",
        )
        .bind(old.as_slice())
        .bind(new.as_slice())
        .bind(most as i64)
        .execute(&self.owner)
        .await?;
        Ok(())
    }

    pub async fn end_session(&self, session: &TokenHash) -> Result<()> {
        let query = sqlx::query("DELETE FROM sign_ins WHERE hash = $1").bind(session.as_slice());
        Ok(query.execute(&self.owner).await.map(drop)?)
    }

    /// The teams whose keys are still good, the first signed in to first. With `only`, at most that one.
    pub async fn session_teams(&self, session: &TokenHash, only: Option<&str>) -> Result<Vec<SignedInTeam>> {
        let sql = concat!(
            "SELECT good.*, s.role AS signed_role, teams.name AS team_name, api_keys.name AS key_name FROM sign_ins s
             JOIN (",
            select_scope!(),
            ") good ON good.id = s.key_id JOIN teams ON teams.id = s.team_id JOIN api_keys ON api_keys.id = s.key_id
             WHERE s.hash = $1 AND NOT is_link AND s.expires_at > now() AND s.team_id = coalesce($2, s.team_id)
             ORDER BY s.expires_at, teams.name"
        );
        let team = |row: PgRow| {
            let (name, key_name) = (row.try_get("team_name")?, row.try_get("key_name")?);
            let (signed, scope): (Role, _) = (row.parsed("signed_role")?, scope(row)?);
            // A person's role follows their latest token down, and never up.
            let scope = if scope.role().includes(signed) { scope.with_role(signed) } else { scope };
            Ok(SignedInTeam { scope, name, key_name })
        };
        Ok(sqlx::query(sql).bind(session.as_slice()).bind(only).try_map(team).fetch_all(&self.owner).await?)
    }

    pub async fn session_is_operators(&self, session: &TokenHash, proof: &[u8; 32]) -> Result<bool> {
        let sql = "SELECT EXISTS (
            SELECT FROM sign_ins WHERE hash = $1 AND NOT is_link AND expires_at > now() AND operator_proof = $2)";
        Ok(sqlx::query_scalar(sql).bind(session.as_slice()).bind(proof.as_slice()).fetch_one(&self.owner).await?)
    }
}
