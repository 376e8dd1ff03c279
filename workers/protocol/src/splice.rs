//! The socket beneath a sandbox's link, which can be cut and joined again without the link noticing.
//!
//! gVisor cannot save a sandbox that has a host socket open. So the worker warns the agent and ends its half of the
//! socket, the agent closes its own, and each keeps all that the other had sent. The agent then dials as usual. If the
//! worker's first byte is [`REJOIN`], the link goes on; a restored copy gets a greeting instead, and starts a new one.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, BytesMut};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::UnixStream,
    sync::Notify,
};

/// No greeting starts with this.
pub const REJOIN: u8 = 0;
/// More than a link's windows let an honest peer have under way.
const MOST_UNREAD_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Splice(Arc<Shared>);

/// The link's end. Dropping it closes the socket.
pub struct Spliced(Splice);

struct Shared {
    state: Mutex<State>,
    was_cut: Notify,
}

#[derive(Default)]
struct State {
    socket: Option<UnixStream>,
    /// From an earlier socket.
    unread: BytesMut,
    expects_cut: bool,
    dropped: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl State {
    fn wake(&mut self) {
        self.reader.take().into_iter().chain(self.writer.take()).for_each(Waker::wake);
    }
}

impl Splice {
    /// `read` has been taken from the socket already.
    pub fn new(socket: UnixStream, read: &[u8]) -> (Self, Spliced) {
        let state = Mutex::new(State { socket: Some(socket), unread: read.into(), ..State::default() });
        let splice = Self(Arc::new(Shared { state, was_cut: Notify::new() }));
        (splice.clone(), Spliced(splice))
    }

    /// For the agent: the socket's next end is a cut, and not the end of the link.
    pub fn expect_cut(&self) {
        self.state().expects_cut = true;
    }

    pub async fn was_cut(&self) {
        self.0.was_cut.notified().await;
    }

    /// For the worker. Returns once the agent has closed its socket. Unless that succeeds, the link must be closed.
    pub async fn cut(&self) -> io::Result<()> {
        let mut socket = self.state().socket.take().ok_or(io::ErrorKind::NotConnected)?;
        socket.shutdown().await?;
        let mut rest = Vec::new();
        socket.take(MOST_UNREAD_BYTES as u64).read_to_end(&mut rest).await?;
        let mut state = self.state();
        if state.unread.len() + rest.len() >= MOST_UNREAD_BYTES {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        state.unread.extend_from_slice(&rest);
        state.wake();
        Ok(())
    }

    pub fn join(&self, socket: UnixStream) {
        let mut state = self.state();
        if !state.dropped {
            state.socket = Some(socket);
            state.wake();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsyncRead for Spliced {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.state();
        if !state.unread.is_empty() {
            let count = state.unread.len().min(buf.remaining());
            buf.put_slice(&state.unread[..count]);
            state.unread.advance(count);
            return Poll::Ready(Ok(()));
        }
        // Also while there is a socket, which may be taken away with the waker that it holds.
        state.reader = Some(cx.waker().clone());
        let Some(socket) = &mut state.socket else { return Poll::Pending };
        if buf.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        // `poll_read` takes a short read for a drained socket, and gVisor sends no event for an end that came with it:
        // that of a cut, or of a worker that died while the sandbox was frozen.
        let count = loop {
            ready!(socket.poll_read_ready(cx))?;
            match socket.try_read_buf(buf) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => break read?,
            }
        };
        if count == 0 && state.expects_cut {
            (state.socket, state.expects_cut) = (None, false);
            self.0.0.was_cut.notify_one();
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Spliced {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.state();
        let written = state.socket.as_mut().map_or(Poll::Pending, |socket| Pin::new(socket).poll_write(cx, buf));
        if written.is_pending() {
            state.writer = Some(cx.waker().clone());
        }
        written
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.state().socket.as_mut().map_or(Poll::Ready(Ok(())), |socket| Pin::new(socket).poll_shutdown(cx))
    }
}

impl Drop for Spliced {
    fn drop(&mut self) {
        *self.0.state() = State { dropped: true, ..State::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_byte_is_lost_or_repeated_across_cuts() {
        let (near, far) = UnixStream::pair().unwrap();
        let ((worker, worker_io), (agent, agent_io)) = (Splice::new(near, &[]), Splice::new(far, &[]));
        tokio::spawn(async move {
            let (mut reader, mut writer) = tokio::io::split(agent_io);
            tokio::io::copy(&mut reader, &mut writer).await
        });
        let sent: Vec<u8> = (0..4_000_000_u32).map(|number| (number % 251) as u8).collect();
        let (mut reader, mut writer) = tokio::io::split(worker_io);
        let mut echoed = vec![0; sent.len()];
        let cuts = async {
            for _ in 0..20 {
                agent.expect_cut();
                worker.cut().await.unwrap();
                agent.was_cut().await;
                let (near, far) = UnixStream::pair().unwrap();
                worker.join(near);
                agent.join(far);
                tokio::task::yield_now().await;
            }
        };
        let (written, read, ()) = tokio::join!(writer.write_all(&sent), reader.read_exact(&mut echoed), cuts);
        assert!(written.is_ok() && read.is_ok() && echoed == sent);
    }
}
