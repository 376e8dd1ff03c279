//! The flags of the control plane.

use std::num::NonZeroU32;

use anyhow::ensure;
use clap::Args;
use pinfold_api::{Oidc, OidcClient, OidcConfig};
use pinfold_domain::{
    estimator::PoolBounds,
    image::{Mirror, Registries, RegistryPrefix},
    oidc::Mapping,
};
use pinfold_objects::Location;

use crate::{network::NetworkOptions, secret_keys::SecretKeyOptions};

const DEFAULT_POOL: PoolBounds = PoolBounds { min: 4, max: 16 };

// What `dev` and `server` share. A doc comment here would become the help of both.
#[derive(Debug, Clone, Args)]
pub struct ControlOptions {
    /// Keep this many `base` sandboxes warm [default: 4, growing to 16 with demand]
    #[arg(long, env = "PINFOLD_POOL_SIZE", value_name = "N", value_parser = clap::value_parser!(u32).range(..=10_000))]
    pool_size: Option<u32>,
    /// Let the pool grow to this many with demand [default: the pool size]
    #[arg(long, env = "PINFOLD_POOL_MAX", value_name = "N", value_parser = clap::value_parser!(u32).range(..=10_000))]
    pool_max: Option<u32>,
    /// How long sandboxes keep running while their worker cannot reach a server
    #[arg(long, env = "PINFOLD_LEASE_SECONDS", value_name = "N", default_value_t = 600)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub(super) lease_seconds: u64,
    /// The most requests a second that one tenant may make to this server
    #[arg(long, env = "PINFOLD_RATE_LIMIT", value_name = "N", default_value = "1000")]
    pub(super) rate_limit: NonZeroU32,
    /// Remove the records of sandboxes, tasks and workers that ended this long ago
    #[arg(long, env = "PINFOLD_RECORD_RETENTION_DAYS", value_name = "N", default_value_t = 90)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=36_500))]
    pub(super) record_retention_days: u64,
    /// Replace the workflow workers after this many activities, which frees the memory that they leak
    #[arg(long, env = "PINFOLD_ACTIVITIES_PER_RENEWAL", value_name = "N", default_value_t = 250_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(10..))]
    pub(super) activities_per_renewal: u64,
    #[command(flatten)]
    pub(super) oidc: OidcOptions,
    /// Where snapshots, images, artifacts and audit checkpoints go: s3://, gs://, az:// or a folder [default for dev: in its data directory]
    #[arg(long, env = "PINFOLD_OBJECT_STORE", value_name = "URL")]
    pub object_store: Option<Location>,
    #[command(flatten)]
    pub(super) console: crate::console::ConsoleOptions,
    #[command(flatten)]
    pub metrics: crate::metrics::MetricsOptions,
    #[command(flatten)]
    pub(super) prices: crate::prices::PriceOptions,
    #[command(flatten)]
    pub previews: crate::previews::PreviewOptions,
    #[command(flatten)]
    pub audit: crate::audit::AuditOptions,
    #[command(flatten)]
    pub secret_keys: SecretKeyOptions,
    #[command(flatten)]
    pub network: NetworkOptions,
    #[command(flatten)]
    pub(super) registries: RegistryOptions,
}

impl ControlOptions {
    pub fn pool_bounds(&self) -> anyhow::Result<PoolBounds> {
        let max = self.pool_max.or(self.pool_size).unwrap_or(DEFAULT_POOL.max);
        let min = self.pool_size.unwrap_or(DEFAULT_POOL.min.min(max));
        ensure!(min <= max, "--pool-max must be at least --pool-size");
        Ok(PoolBounds { min, max })
    }
}

#[derive(Debug, Clone, Args)]
pub(super) struct RegistryOptions {
    /// The registry of image names that have none
    #[arg(long, env = "PINFOLD_DEFAULT_REGISTRY", value_name = "HOST[/PATH]")]
    default_registry: Option<RegistryPrefix>,
    /// Fetch the images of the registry NAME from another host (repeatable)
    #[arg(long, env = "PINFOLD_REGISTRY_MIRROR", value_name = "NAME=HOST[/PATH]", value_delimiter = ',')]
    registry_mirror: Vec<Mirror>,
}

impl RegistryOptions {
    pub fn settings(&self) -> Registries {
        Registries { default: self.default_registry.clone(), mirrors: self.registry_mirror.clone(), ..<_>::default() }
    }
}

#[derive(Debug, Clone, Args)]
pub(super) struct OidcOptions {
    /// Accept JWTs from this OpenID Connect provider, as its tokens spell it in `iss`
    #[arg(long, env = "PINFOLD_OIDC_ISSUER", value_name = "URL", requires = "oidc_audience", value_parser = https)]
    oidc_issuer: Option<String>,
    /// What they must have in `aud`
    #[arg(long, env = "PINFOLD_OIDC_AUDIENCE", value_name = "TEXT", requires = "oidc_issuer")]
    oidc_audience: Option<String>,
    /// Where the provider's keys are [default: as its discovery document says]
    #[arg(long, env = "PINFOLD_OIDC_JWKS_URL", value_name = "URL", requires = "oidc_issuer", value_parser = https)]
    oidc_jwks_url: Option<String>,
    /// The claim, by name or JSON pointer, whose values give teams and roles
    #[arg(long, env = "PINFOLD_OIDC_CLAIM", value_name = "NAME", default_value = "groups")]
    oidc_claim: String,
    /// Give a role in a team to whoever has VALUE in that claim (repeatable)
    #[arg(long, env = "PINFOLD_OIDC_MAP", value_name = "VALUE=TEAM_ID:ROLE", value_delimiter = ';')]
    #[arg(requires = "oidc_issuer")]
    oidc_map: Vec<Mapping>,
    /// Let people sign in to the console at the provider, which knows the console by this id
    #[arg(long, env = "PINFOLD_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// That client's secret, if it has one
    #[arg(long, env = "PINFOLD_OIDC_CLIENT_SECRET", value_name = "SECRET", hide_env_values = true)]
    #[arg(requires = "oidc_client_id")]
    oidc_client_secret: Option<String>,
    /// The scopes that it asks for
    #[arg(long, env = "PINFOLD_OIDC_SCOPES", value_name = "TEXT", default_value = "openid email profile")]
    oidc_scopes: String,
}

impl OidcOptions {
    pub fn provider(&self) -> anyhow::Result<Option<Oidc>> {
        let Self { oidc_issuer, oidc_audience, oidc_jwks_url: jwks_url, oidc_claim: claim, oidc_map: mappings, .. } =
            self.clone();
        let client = |id| OidcClient { id, secret: self.oidc_client_secret.clone(), scopes: self.oidc_scopes.clone() };
        let client = self.oidc_client_id.clone().map(client);
        let config = |(issuer, audience)| OidcConfig { issuer, audience, jwks_url, claim, mappings, client };
        Ok(oidc_issuer.zip(oidc_audience).map(config).map(Oidc::new).transpose()?)
    }
}

fn https(text: &str) -> Result<String, &'static str> {
    let is_https = url::Url::parse(text).is_ok_and(|url| url.scheme() == "https");
    is_https.then(|| text.to_owned()).ok_or("give an https:// URL")
}
