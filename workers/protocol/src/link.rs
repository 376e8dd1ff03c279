//! One byte stream that carries many, opened from either end.
//!
//! Each end first sends a greeting with the oldest and newest version it speaks. Yamux follows, and every yamux
//! stream starts with one byte that names its [`Service`]. A link holds no state worth keeping: either end may drop
//! it, and the dialler makes another.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufStream, ReadBuf},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    time::timeout,
};
use tokio_util::{
    compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt},
    sync::{CancellationToken, DropGuard},
};

const MAGIC: [u8; 7] = *b"pinfold";
const OLDEST_VERSION: u8 = 1;
const NEWEST_VERSION: u8 = 1;
/// How long a peer may take over its greeting, or over naming a stream's service.
const GREETING_DEADLINE: Duration = Duration::from_secs(30);
/// Receive window that a link's busy streams may share, beyond the 256 KiB that yamux gives each.
const SHARED_WINDOW_BYTES: usize = 8 << 20;
const FRAME_BYTES: usize = 128 << 10;
const BUFFER_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the link's greeting failed")]
    Greeting(#[from] io::Error),
    #[error("the peer sent no greeting within {GREETING_DEADLINE:?}")]
    Silent,
    #[error("the peer does not speak Pinfold's link protocol")]
    NotALink,
    #[error("the peer speaks link versions {oldest} to {newest}, and this build {OLDEST_VERSION} to {NEWEST_VERSION}")]
    Version { oldest: u8, newest: u8 },
    #[error("the link has too many open streams")]
    Full,
    #[error("the link is closed")]
    Closed,
}

/// What a stream is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Service {
    /// gRPC between server and worker, or from a worker to the agent's `Control`.
    Control = 1,
    /// gRPC to the agent's `Setup`.
    Setup = 2,
    /// gRPC to the agent's `Processes` and `Files`.
    Data = 3,
    /// HTTP/1.1 from a server to a worker's data routes, for a caller that the server has authorised.
    Relay = 4,
    /// One connection out of a sandbox, which its guest opens. See [`crate::tunnel`].
    Egress = 5,
    /// One connection to a port in a sandbox, which its worker opens.
    Port = 6,
    /// A client's TLS connection to a sealed agent, which the worker passes along. See [`crate::seal`].
    Sealed = 7,
}

impl Service {
    fn from_tag(tag: u8) -> Option<Self> {
        let all = [Self::Control, Self::Setup, Self::Data, Self::Relay, Self::Egress, Self::Port, Self::Sealed];
        all.into_iter().find(|service| *service as u8 == tag)
    }
}

/// Who holds this end. A guest dials its worker, and a worker dials a server.
#[derive(Debug, Clone, Copy)]
pub enum End {
    Guest,
    WorkerToGuest,
    WorkerToServer,
    Server,
}

impl End {
    fn mode(self) -> yamux::Mode {
        match self {
            Self::Guest | Self::WorkerToServer => yamux::Mode::Client,
            Self::WorkerToGuest | Self::Server => yamux::Mode::Server,
        }
    }

    /// The most streams that each end of the link may have opened.
    fn max_streams(self) -> usize {
        match self {
            // More than the connections that a worker allows a sandbox, so that the worker is the one to refuse.
            Self::Guest | Self::WorkerToGuest => 576,
            Self::WorkerToServer | Self::Server => 4096,
        }
    }
}

/// A handle on a link, which closes when the last handle is dropped.
#[derive(Clone)]
pub struct Link {
    requests: mpsc::Sender<oneshot::Sender<yamux::Stream>>,
    slots: Arc<Semaphore>,
    closed: CancellationToken,
    version: u8,
    _close_on_drop: Arc<DropGuard>,
}

impl Link {
    /// Greets the peer and runs the link in the background. Each stream that the peer opens goes to `accept`, in a
    /// task of its own.
    pub async fn establish<Io, Accept, Served>(mut io: Io, end: End, accept: Accept) -> Result<Self, LinkError>
    where
        Io: AsyncRead + AsyncWrite + Send + Unpin + 'static,
        Accept: Fn(Service, Stream) -> Served + Clone + Send + Sync + 'static,
        Served: Future<Output = ()> + Send,
    {
        let version = timeout(GREETING_DEADLINE, greet(&mut io)).await.map_err(|_| LinkError::Silent)??;

        // Yamux ends a connection that passes its limit. It gets room for both ends and for streams that are closing.
        let streams = 4 * end.max_streams();
        let mut config = yamux::Config::default();
        config
            .set_max_connection_receive_window(None)
            .set_max_num_streams(streams)
            .set_max_connection_receive_window(Some(streams * yamux::DEFAULT_CREDIT as usize + SHARED_WINDOW_BYTES))
            .set_split_send_size(FRAME_BYTES);
        let io = BufStream::with_capacity(BUFFER_BYTES, BUFFER_BYTES, io).compat();
        let connection = yamux::Connection::new(io, config, end.mode());

        let (requests, queue) = mpsc::channel(end.max_streams());
        let closed = CancellationToken::new();
        let token = closed.clone();
        tokio::spawn(async move {
            // Also after a panic, or the link would seem open for ever.
            let _close = token.clone().drop_guard();
            token.run_until_cancelled(drive(connection, queue, accept)).await;
        });
        let slots = Arc::new(Semaphore::new(end.max_streams()));
        Ok(Self { requests, slots, version, _close_on_drop: Arc::new(closed.clone().drop_guard()), closed })
    }

    pub async fn open(&self, service: Service) -> Result<Stream, LinkError> {
        let slot = self.slots.clone().try_acquire_owned().map_err(|_| LinkError::Full)?;
        let (reply, opened) = oneshot::channel();
        self.requests.send(reply).await.map_err(|_| LinkError::Closed)?;
        let mut stream = Stream { inner: opened.await.map_err(|_| LinkError::Closed)?.compat(), _slot: Some(slot) };
        stream.write_u8(service as u8).await.map_err(|_| LinkError::Closed)?;
        Ok(stream)
    }

    /// The newest version that both ends speak.
    pub fn version(&self) -> u8 {
        self.version
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }
}

async fn greet(io: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Result<u8, LinkError> {
    io.write_all(&[&MAGIC[..], &[OLDEST_VERSION, NEWEST_VERSION]].concat()).await?;
    io.flush().await?;
    let mut greeting = [0; MAGIC.len() + 2];
    io.read_exact(&mut greeting).await?;
    let [magic @ .., oldest, newest] = greeting;
    if magic != MAGIC {
        return Err(LinkError::NotALink);
    }
    let version = newest.min(NEWEST_VERSION);
    if version < oldest.max(OLDEST_VERSION) {
        return Err(LinkError::Version { oldest, newest });
    }
    Ok(version)
}

/// Moves the connection's bytes until it ends.
async fn drive<Io, Accept, Served>(
    mut connection: yamux::Connection<Io>,
    mut queue: mpsc::Receiver<oneshot::Sender<yamux::Stream>>,
    accept: Accept,
) where
    Io: futures::AsyncRead + futures::AsyncWrite + Unpin,
    Accept: Fn(Service, Stream) -> Served + Clone + Send + Sync + 'static,
    Served: Future<Output = ()> + Send,
{
    let mut waiting = None;
    poll_fn(|cx| {
        loop {
            if waiting.is_none()
                && let Poll::Ready(request) = queue.poll_recv(cx)
            {
                waiting = request;
            }
            let Some(reply) = waiting.take() else { break };
            match connection.poll_new_outbound(cx) {
                Poll::Ready(Ok(stream)) => drop(reply.send(stream)),
                Poll::Ready(Err(_)) => return Poll::Ready(()),
                Poll::Pending => {
                    waiting = Some(reply);
                    break;
                }
            }
        }
        while let Some(Ok(inbound)) = std::task::ready!(connection.poll_next_inbound(cx)) {
            let accept = accept.clone();
            tokio::spawn(async move {
                let mut stream = Stream { inner: inbound.compat(), _slot: None };
                if let Ok(Ok(tag)) = timeout(GREETING_DEADLINE, stream.read_u8()).await
                    && let Some(service) = Service::from_tag(tag)
                {
                    accept(service, stream).await;
                }
            });
        }
        Poll::Ready(())
    })
    .await;
}

/// One of a link's byte streams.
pub struct Stream {
    inner: Compat<yamux::Stream>,
    _slot: Option<OwnedSemaphorePermit>,
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(cx, buf)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    async fn echo(service: Service, mut stream: Stream) {
        stream.write_u8(service as u8).await.unwrap();
        let (mut reader, mut writer) = tokio::io::split(stream);
        let _ = tokio::io::copy(&mut reader, &mut writer).await;
    }

    async fn pair() -> (Link, Link) {
        let (near, far) = duplex(4096);
        tokio::try_join!(Link::establish(near, End::Guest, echo), Link::establish(far, End::WorkerToGuest, echo))
            .unwrap()
    }

    #[tokio::test]
    async fn either_end_opens_streams_and_a_stalled_one_blocks_no_other() {
        let (guest, worker) = pair().await;
        let mut stalled = worker.open(Service::Data).await.unwrap();
        tokio::spawn(async move { stalled.write_all(&vec![0; 64 << 20]).await });
        for link in [&guest, &worker] {
            let mut stream = link.open(Service::Setup).await.unwrap();
            stream.write_u8(42).await.unwrap();
            assert_eq!(stream.read_u16().await.unwrap().to_be_bytes(), [Service::Setup as u8, 42]);
        }
    }

    #[tokio::test]
    async fn one_stream_too_many_is_refused_and_the_link_lives_on() {
        let (guest, _worker) = pair().await;
        let mut streams = Vec::new();
        for _ in 0..End::Guest.max_streams() {
            streams.push(guest.open(Service::Data).await.unwrap());
        }
        assert!(matches!(guest.open(Service::Data).await, Err(LinkError::Full)));
        streams.pop();
        assert_eq!(guest.open(Service::Data).await.unwrap().read_u8().await.unwrap(), Service::Data as u8);
    }

    #[tokio::test]
    async fn dropping_one_end_closes_the_other() {
        let (guest, worker) = pair().await;
        drop(guest);
        worker.closed().await;
        assert!(matches!(worker.open(Service::Data).await, Err(LinkError::Closed)));
    }

    #[tokio::test]
    async fn the_greeting_settles_on_a_version_that_both_speak() {
        for (greeting, expected) in [
            (b"pinfold\x01\x09", Ok(1)),
            (b"pinfold\x05\x09", Err("the peer speaks link versions 5 to 9, and this build 1 to 1")),
            (b"GET / HTT", Err("the peer does not speak Pinfold's link protocol")),
        ] {
            let (near, mut far) = duplex(4096);
            far.write_all(greeting).await.unwrap();
            let link = Link::establish(near, End::Server, echo).await;
            assert_eq!(link.map(|link| link.version()).map_err(|e| e.to_string()), expected.map_err(String::from));
        }
    }
}
