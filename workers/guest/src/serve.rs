//! Keeps a link to the worker and serves calls on it. All state lives outside the link, so losing it loses nothing.

use std::{convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use pinfold_protocol::{
    grpc::{self, MAX_REQUEST_BYTES},
    guest::{
        SOCKET_PATH, control_server::ControlServer, files_server::FilesServer, network_server::NetworkServer,
        processes_server::ProcessesServer, setup_server::SetupServer, watchers_server::WatchersServer,
    },
    link::{End, Link, Service, Stream},
    splice::{REJOIN, Splice},
};
use tokio::{io::AsyncReadExt, net::UnixStream, time::sleep};
use tonic::service::Routes;

use crate::{
    control::ControlService,
    files::{FilesService, WatchersService},
    network::{Network, Relay},
    processes::{ProcessesService, Table},
    seal::Fuse,
    setup::{Settings, SetupService},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);

struct Services {
    setup: Routes,
    control: Routes,
    data: Routes,
    /// What a sealed sandbox's client gets.
    sealed: Routes,
    fuse: Fuse,
}

impl Services {
    fn new(table: Arc<Table>, relay: Relay, splice: Arc<Mutex<Option<Splice>>>, native: bool) -> Self {
        let (settings, fuse) = (Settings::default(), Fuse::default());
        let network = Network::new(relay, settings.clone(), fuse.clone(), native);
        let setup = SetupServer::new(SetupService::new(settings.clone(), network.clone(), fuse.clone()));
        let processes = ProcessesService { table: table.clone(), settings: settings.clone(), network: network.clone() };
        let processes = ProcessesServer::new(processes);
        crate::local::listen(&settings);
        let watchers = WatchersServer::new(WatchersService::new(settings.clone()));
        let files = FilesServer::new(FilesService { settings });
        let sealed = Routes::new(processes.max_decoding_message_size(MAX_REQUEST_BYTES))
            .add_service(files.max_decoding_message_size(MAX_REQUEST_BYTES));
        Self {
            setup: Routes::new(setup.max_decoding_message_size(MAX_REQUEST_BYTES)),
            control: Routes::new(ControlServer::new(ControlService { table, splice, fuse: fuse.clone() }))
                .add_service(NetworkServer::new(network)),
            data: sealed.clone().add_service(crate::layer::service(native)).add_service(watchers),
            sealed,
            fuse,
        }
    }

    async fn serve(self: Arc<Self>, service: Service, stream: Stream) {
        match service {
            // The connection that carried the seal stays open for its reply, and refuses each further call.
            Service::Setup if !self.fuse.is_blown() => grpc::serve(stream, self.setup.clone()).await,
            Service::Control => grpc::serve(stream, self.control.clone()).await,
            Service::Data => self.fuse.while_whole(grpc::serve(stream, self.data.clone())).await,
            Service::Port => self.fuse.while_whole(crate::ports::serve(stream)).await,
            Service::Sealed => self.fuse.serve(stream, self.sealed.clone()).await,
            Service::Setup | Service::Relay | Service::Egress => {}
        }
    }
}

/// A worker that is restarting or taking a checkpoint refuses the dial for a while, so failures are not reported.
pub async fn forever(table: Arc<Table>, native: bool) -> Infallible {
    let (relay, newest) = (Relay::default(), Arc::default());
    let services = Arc::new(Services::new(table, relay.clone(), Arc::clone(&newest), native));
    let accept = move |service, stream| services.clone().serve(service, stream);
    let (mut backoff, mut kept) = (FIRST_BACKOFF, None::<(Link, Splice)>);
    loop {
        if let Ok(mut socket) = UnixStream::connect(SOCKET_PATH).await
            && let Ok(first) = socket.read_u8().await
        {
            if first == REJOIN {
                kept.as_ref().inspect(|(_, splice)| splice.join(socket));
            } else {
                kept.take().inspect(|(link, _)| link.close());
                let (splice, io) = Splice::new(socket, &[first]);
                *newest.lock() = Some(splice.clone());
                kept = Link::establish(io, End::Guest, accept.clone()).await.ok().map(|link| (link, splice));
            }
            if let Some((link, splice)) = &kept {
                relay.use_link(link.clone());
                tokio::select! {
                    () = link.closed() => {}
                    () = splice.was_cut() => {}
                }
                backoff = FIRST_BACKOFF;
            }
        }
        sleep(backoff).await;
        backoff = (backoff * 2).min(LONGEST_BACKOFF);
    }
}
