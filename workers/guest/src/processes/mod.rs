//! The `Processes` service.
//!
//! [`table`] starts a command through [`launch`], [`plain`] and [`spawn`] and keeps its [`exec`] record. One [`supervise`] task
//! then moves its output into the [`log`], where [`watch`] reads it, and ends its [`tree`] when asked. For a command
//! of a task group, [`capture`] learns what it exported, and [`groups`] hands that on.

mod capture;
mod exec;
mod groups;
mod launch;
mod log;
mod marks;
mod plain;
mod reaper;
mod records;
mod spawn;
mod stdio;
mod stream_log;
mod supervise;
mod table;
mod tree;
mod watch;
mod watchdog;

use std::sync::Arc;

use futures::stream::BoxStream;
use nix::sys::signal::{Signal, killpg};
use pinfold_protocol::guest::{
    self as proto, CancelRequest, Empty, Event, GetRequest, InputRequest, ListReply, ListRequest, ResizeRequest,
    SignalRequest, StartRequest, WatchRequest, processes_server::Processes,
};
use tonic::{Request, Response};

pub use self::{
    capture::report_env,
    launch::DEFAULT_PATH,
    table::Table,
    tree::{TreeId, all_processes},
};
use crate::{
    fault::{Result, invalid},
    network::Network,
    setup::Settings,
};

pub struct ProcessesService {
    pub table: Arc<Table>,
    pub settings: Settings,
    pub network: Network,
}

#[tonic::async_trait]
impl Processes for ProcessesService {
    type WatchStream = BoxStream<'static, Result<Event>>;

    async fn start(&self, request: Request<StartRequest>) -> Result<Response<proto::Exec>> {
        let request = request.into_inner();
        let wait = request.wait;
        self.network.release_ports(|| self.table.is_idle());
        let exec = self.table.start(request, &self.settings.current())?;
        if wait {
            exec.ended.cancelled().await;
        }
        Ok(Response::new(exec.with_output()))
    }

    async fn get(&self, request: Request<GetRequest>) -> Result<Response<proto::Exec>> {
        let request = request.into_inner();
        let exec = self.table.get(&request.id)?;
        if request.wait {
            exec.ended.cancelled().await;
        }
        Ok(Response::new(if request.omit_output { exec.summary() } else { exec.with_output() }))
    }

    async fn list(&self, request: Request<ListRequest>) -> Result<Response<ListReply>> {
        Ok(Response::new(self.table.list(request.get_ref())))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Result<Response<Self::WatchStream>> {
        let request = request.into_inner();
        Ok(Response::new(watch::events(self.table.get(&request.id)?, &request)))
    }

    async fn input(&self, request: Request<InputRequest>) -> Result<Response<Empty>> {
        let request = request.into_inner();
        self.table.get(&request.id)?.input(&request.data, request.eof).await?;
        Ok(Response::new(Empty {}))
    }

    async fn resize(&self, request: Request<ResizeRequest>) -> Result<Response<Empty>> {
        let request = request.into_inner();
        self.table.get(&request.id)?.resize(request.size.unwrap_or_default())?;
        Ok(Response::new(Empty {}))
    }

    async fn signal(&self, request: Request<SignalRequest>) -> Result<Response<Empty>> {
        let SignalRequest { id, signal } = request.into_inner();
        let signal = Signal::try_from(signal).map_err(|_| invalid(format!("there is no signal {signal}")))?;
        let exec = self.table.get(&id)?;
        if !exec.ended.is_cancelled() {
            // It can only fail if the processes are gone already.
            let _ = killpg(exec.pid, signal);
        }
        Ok(Response::new(Empty {}))
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> Result<Response<proto::Exec>> {
        let exec = self.table.get(&request.get_ref().id)?;
        exec.kill(exec::Doom::Cancelled);
        exec.gone.cancelled().await;
        Ok(Response::new(exec.with_output()))
    }
}
