//! How fast each tenant and each key may call this server.

use std::{hash::Hash, num::NonZeroU32, sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::sync::Cache;
use pinfold_contract::{Code, Problem};
use pinfold_domain::{ApiKeyId, TenantId};
use pinfold_store::Scope;

/// A caller that has been quiet may make this many seconds' requests at once.
const BURST_SECONDS: NonZeroU32 = NonZeroU32::new(2).unwrap();
/// For a caller that ignores `Retry-After`, which could otherwise keep the server busy with refusing it.
const SLOW_REFUSAL: Duration = Duration::from_secs(1);

pub struct Rates {
    most: NonZeroU32,
    tenants: Limiters<TenantId>,
    keys: Limiters<ApiKeyId>,
}

impl Rates {
    /// `most` is in requests a second, for all of a tenant's keys together, since a tenant can make more keys.
    pub fn new(most: NonZeroU32) -> Self {
        Self { most, tenants: Limiters::new(), keys: Limiters::new() }
    }

    pub async fn admit(&self, scope: &Scope) -> Result<(), Problem> {
        // First, so that what a key is refused costs its tenant nothing.
        if let Some((key, own)) = scope.key().zip(scope.rate_limit().and_then(NonZeroU32::new)) {
            self.keys.admit("this key", key, own).await?;
        }
        self.tenants.admit("this tenant", scope.tenant(), self.most).await
    }
}

struct Limiters<Id>(Cache<Id, Arc<Limiter>>);

struct Limiter {
    requests: DefaultDirectRateLimiter,
    quick_refusals: DefaultDirectRateLimiter,
}

impl<Id: Clone + Hash + Eq + Send + Sync + 'static> Limiters<Id> {
    fn new() -> Self {
        Self(Cache::builder().max_capacity(100_000).time_to_idle(Duration::from_secs(60)).build())
    }

    async fn admit(&self, who: &str, id: &Id, rate: NonZeroU32) -> Result<(), Problem> {
        let direct = || RateLimiter::direct(Quota::per_second(rate).allow_burst(rate.saturating_mul(BURST_SECONDS)));
        let limiter = self.0.get_with_by_ref(id, || Arc::new(Limiter { requests: direct(), quick_refusals: direct() }));
        if limiter.requests.check().is_ok() {
            return Ok(());
        }
        if limiter.quick_refusals.check().is_err() {
            tokio::time::sleep(SLOW_REFUSAL).await;
        }
        Err(Problem::new(Code::RateLimited, format!("{who} may make {rate} requests a second; slow down")))
    }
}
