//! The worker's end of the link to a sandbox's agent. The agent is untrusted: every call here has a deadline.

use std::{sync::Arc, time::Duration};

use axum::http::{Request, header};
use pinfold_domain::ExecId;
use pinfold_protocol::{
    grpc,
    guest::{
        Access, ActivityReply, ConfigureRequest, Empty, Exec, GetRequest, MAX_REPLY_BYTES, NetworkSetup, SealKeys,
        SealRequest, control_client::ControlClient, files_client::FilesClient, network_client::NetworkClient,
        processes_client::ProcessesClient, setup_client::SetupClient, watchers_client::WatchersClient,
    },
    link::{End, Link, LinkError, Service, Stream},
    splice::{REJOIN, Splice},
};
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    sync::Semaphore,
    time::timeout,
};
use tonic::{Response, Status, body::Body, transport::Channel};
use tower::ServiceExt;

/// Generous, because the agent shares a CPU quota with whatever it is being asked about.
const CONTROL_DEADLINE: Duration = Duration::from_secs(20);
/// Enough for a manifest with the most files allowed.
const CONFIGURE_DEADLINE: Duration = Duration::from_secs(60);
/// Leaves room on the data channel for users' calls. The ends of further execs are learned late.
const AWAITED_EXECS: usize = 512;

#[derive(Clone)]
pub(crate) struct Agent {
    pub link: Link,
    splice: Splice,
    control: Channel,
    setup: Channel,
    data: Channel,
    awaited_execs: Arc<Semaphore>,
}

impl Agent {
    /// Each stream that the guest opens goes to `serve`.
    pub async fn accept<Served: Future<Output = ()> + Send>(
        listener: &UnixListener,
        serve: impl Fn(Service, Stream) -> Served + Clone + Send + Sync + 'static,
    ) -> Result<Self, LinkError> {
        Self::over(listener.accept().await?.0, serve).await
    }

    pub async fn over<Served: Future<Output = ()> + Send>(
        socket: UnixStream,
        serve: impl Fn(Service, Stream) -> Served + Clone + Send + Sync + 'static,
    ) -> Result<Self, LinkError> {
        let (splice, io) = Splice::new(socket, &[]);
        let link = Link::establish(io, End::WorkerToGuest, serve).await?;
        let [control, setup, data] =
            [Service::Control, Service::Setup, Service::Data].map(|service| grpc::channel(&link, service));
        Ok(Self { link, splice, control, setup, data, awaited_execs: Arc::new(Semaphore::new(AWAITED_EXECS)) })
    }

    /// Opens the channels that a claim and its first call use, with a request that names no method.
    pub async fn warm(&self) -> Result<(), tonic::transport::Error> {
        for channel in [&self.setup, &self.data] {
            let mut request = Request::new(Body::empty());
            request.headers_mut().insert(header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
            channel.clone().oneshot(request).await?;
        }
        Ok(())
    }

    /// Makes the agent close its socket, and keeps the link. If that fails, the link must be closed.
    pub async fn unplug(&self) -> bool {
        within(CONTROL_DEADLINE, self.control().expect_cut(Empty {})).await.is_ok()
            && timeout(CONTROL_DEADLINE, self.splice.cut()).await.is_ok_and(|cut| cut.is_ok())
    }

    /// Carries the link on over the agent's next dial. If that fails, the link must be closed.
    pub async fn plug(&self, listener: &UnixListener) -> bool {
        let joined = async {
            let (mut socket, _) = listener.accept().await?;
            socket.write_u8(REJOIN).await.map(|()| self.splice.join(socket))
        };
        timeout(CONTROL_DEADLINE, joined).await.is_ok_and(|joined| joined.is_ok())
    }

    pub fn data(&self) -> Channel {
        self.data.clone()
    }

    pub fn processes(&self) -> ProcessesClient<Channel> {
        ProcessesClient::new(self.data.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn files(&self) -> FilesClient<Channel> {
        FilesClient::new(self.data.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub fn watchers(&self) -> WatchersClient<Channel> {
        WatchersClient::new(self.data.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    pub async fn configure(&self, request: ConfigureRequest) -> Result<(), Status> {
        within(CONFIGURE_DEADLINE, self.setup().configure(request)).await.map(drop)
    }

    pub async fn seal(&self, request: SealRequest) -> Result<SealKeys, Status> {
        within(CONTROL_DEADLINE, self.setup().seal(request)).await
    }

    pub async fn seal_keys(&self) -> Result<SealKeys, Status> {
        within(CONTROL_DEADLINE, self.control().get_seal_keys(Empty {})).await
    }

    /// Lasts as long as the command, so its only deadline is the sandbox's own.
    pub async fn await_exec(&self, id: &ExecId) -> Result<Exec, Status> {
        let _turn = self.awaited_execs.acquire().await;
        let request = GetRequest { id: id.to_string(), wait: true, omit_output: true };
        self.processes().get(request).await.map(Response::into_inner)
    }

    pub async fn prepare_network(&self, setup: NetworkSetup) -> Result<(), Status> {
        within(CONTROL_DEADLINE, self.network().prepare(setup)).await.map(drop)
    }

    pub async fn update_network(&self, access: Access) -> Result<(), Status> {
        within(CONTROL_DEADLINE, self.network().update(access)).await.map(drop)
    }

    pub async fn activity(&self) -> Result<ActivityReply, Status> {
        within(CONTROL_DEADLINE, self.control().activity(Empty {})).await
    }

    /// False when there was nothing left to kill.
    pub async fn kill_largest(&self) -> Result<bool, Status> {
        Ok(within(CONTROL_DEADLINE, self.control().kill_largest(Empty {})).await?.killed)
    }

    fn setup(&self) -> SetupClient<Channel> {
        SetupClient::new(self.setup.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    fn network(&self) -> NetworkClient<Channel> {
        NetworkClient::new(self.control.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    fn control(&self) -> ControlClient<Channel> {
        ControlClient::new(self.control.clone()).max_decoding_message_size(MAX_REPLY_BYTES)
    }
}

async fn within<T>(deadline: Duration, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded(format!("the agent did not answer within {deadline:?}"));
    timeout(deadline, call).await.map_err(late)?.map(Response::into_inner)
}
