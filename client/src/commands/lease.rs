//! A sandbox that is made for one command and lasts as long as this process needs it.

use std::{convert::Infallible, process::ExitCode, time::Duration};

use anyhow::Result;
use pinfold_contract::{exec::StartExec, sandbox::UpdateSandbox};
use pinfold_domain::SandboxId;

use super::{
    Context,
    options::{Environment, NewSandbox},
    process, sealed,
};
use crate::{
    api::{Client, ClientKey},
    output,
    signals::Signals,
};

/// How long a sandbox outlives a client that was killed. It also covers the longest wait for a create's reply.
pub const TTL: Duration = Duration::from_secs(120);
pub const RENEWAL_INTERVAL: Duration = Duration::from_secs(15);

pub struct Lease {
    pub sandbox: NewSandbox,
    pub environment: Environment,
    pub keep: bool,
    pub sealed: bool,
}

impl Lease {
    /// Creates the sandbox, runs `exec` in it and, however that ends, releases it.
    pub async fn run(self, context: &Context, mut exec: StartExec) -> Result<ExitCode> {
        let client = &context.client;
        let mut manifest = self.environment.into_manifest();
        if !self.keep {
            // A manifest stays in the sandbox's record, and variables often hold credentials.
            exec.env = manifest.env.take();
        }
        let mut request = self.sandbox.request(manifest)?;
        let key = self.sealed.then(ClientKey::generate).transpose()?;
        request.client_public_key = key.as_ref().map(ClientKey::public_pem);
        let renews = request.ttl_seconds.is_none();
        if renews && !self.keep {
            request.ttl_seconds = Some(TTL.as_secs_f64());
        }

        let mut signals = Signals::catch()?;
        let _progress = super::template::show_first_build(context, request.template.as_deref());
        let (created, interrupted) = signals.defer(client.create_sandbox(&request)).await?;
        let sandbox = created?;
        let id = sandbox.id.clone();
        if self.keep {
            output::notice(format_args!("keeping sandbox {id}"));
        }
        let work = async {
            interrupted.map_or(Ok(()), Err)?;
            let sandbox = signals.race(client.wait_until_started(sandbox)).await??;
            match &key {
                Some(key) => signals.race(sealed::run(&client.sealed(&sandbox, key)?, exec)).await?,
                None => process::run(context, &client.data(&sandbox), exec, &mut signals).await,
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            never = keep_alive(client, &id), if renews => match never {},
        };
        if !self.keep {
            release(client, &id, &mut signals).await;
        }
        outcome
    }
}

async fn keep_alive(client: &Client, id: &SandboxId) -> Infallible {
    loop {
        tokio::time::sleep(RENEWAL_INTERVAL).await;
        // If renewals fail for a whole TTL, the command's own calls report that the sandbox expired.
        drop(client.update_sandbox(id, &UpdateSandbox::default()).await);
    }
}

/// A failure here is only reported: the command's exit code matters more, and the TTL does the same job later.
pub async fn release(client: &Client, id: &SandboxId, signals: &mut Signals) {
    let error = match signals.defer(client.release_sandbox(id)).await {
        Ok((Ok(()), _)) => return,
        Ok((Err(error), _)) => anyhow::Error::from(error),
        Err(interrupted) => interrupted.into(),
    };
    output::notice(format_args!("could not release sandbox {id}, which stops when its TTL ends: {error:#}"));
}
