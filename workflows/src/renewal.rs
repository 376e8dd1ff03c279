//! Bounds a leak: a worker of Temporal's SDK 1.1.1 keeps a token of every activity that it has run, until it is dropped.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use temporalio_sdk::interceptors::{ActivityInboundInterceptor, ExecuteActivityInput, ExecuteActivityOutput, Next};
use tokio_util::sync::CancellationToken;

/// Stops the workers, so that new ones take over, once they have begun enough activities between them.
#[derive(Clone)]
pub(crate) struct Renewal {
    pub activities_left: Arc<AtomicU64>,
    pub stop: CancellationToken,
}

impl ActivityInboundInterceptor for Renewal {
    fn execute_activity<'a>(
        &'a self,
        input: ExecuteActivityInput,
        next: Next<'a, ExecuteActivityInput, ExecuteActivityOutput<'a>>,
    ) -> ExecuteActivityOutput<'a> {
        if self.activities_left.fetch_sub(1, Ordering::Relaxed) == 1 {
            tracing::info!("renewing the workflow workers");
            self.stop.cancel();
        }
        next.run(input)
    }
}
