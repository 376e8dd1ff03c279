//! Safe forms of the few calls for which `nix` and `tokio` have none.
#![allow(unsafe_code)]

use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, setsockopt, sockopt};
use std::{
    ffi::c_int,
    io,
    io::IoSliceMut,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    os::fd::{FromRawFd, RawFd},
};

use nix::{errno::Errno, unistd::Pid};
use tokio::io::{Interest, unix::AsyncFd};

const CAP_SYS_ADMIN: libc::c_ulong = 21;
/// Blocks up to this size come from the heap, and this much free heap is kept.
const HEAP_SLACK_BYTES: libc::c_int = 4 << 20;

/// Undoes what the runtime or Rust's start-up ignored, `SIGPIPE` above all, since commands would inherit that.
pub fn reset_signal_dispositions() {
    for signal in 1..libc::SIGRTMIN() {
        // SAFETY: the default disposition runs no code in this process. Signals that cannot be changed give an error.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Stops the allocator from mapping and unmapping memory for each chunk of a stream: page faults are dear in gVisor.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in
        [(libc::M_MMAP_THRESHOLD, HEAP_SLACK_BYTES), (libc::M_TRIM_THRESHOLD, HEAP_SLACK_BYTES), (libc::M_ARENA_MAX, 1)]
    {
        // SAFETY: `mallopt` takes two integers and holds the allocator's lock while it stores one.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// The agent keeps `CAP_SYS_ADMIN`, but no program that it starts gains it.
pub fn withhold_admin_capability() -> nix::Result<()> {
    // SAFETY: this operation takes one integer and touches no memory.
    Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0) }).map(drop)
}

/// Lets the runtime wait on a descriptor.
pub fn register(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` names one open file until it is dropped, and the `AsyncFd` owns it from here on.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}

pub fn set_window_size(terminal: BorrowedFd, rows: u16, cols: u16) -> nix::Result<()> {
    let size = libc::winsize { ws_row: rows, ws_col: cols, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: `TIOCSWINSZ` reads one `winsize`, which outlives the call.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) }).map(drop)
}

/// Receives a number that comes with three descriptors and its sender's credentials, which the kernel has checked.
/// gVisor's `SO_PEERCRED` would give the caller's own.
pub fn receive_streams(socket: BorrowedFd) -> io::Result<(u32, [OwnedFd; 3], UnixCredentials)> {
    setsockopt(&socket, sockopt::PassCred, &true)?;
    let (mut number, mut space) = ([0; 4], nix::cmsg_space!([RawFd; 3], UnixCredentials));
    let (mut buffers, flags) = ([IoSliceMut::new(&mut number)], MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_WAITALL);
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), flags)?;
    let (mut streams, mut sender) = (Vec::new(), None);
    for control in message.cmsgs()? {
        match control {
            ControlMessageOwned::ScmRights(fds) => {
                // SAFETY: the kernel has just made these descriptors, and nothing else knows of them.
                streams.extend(fds.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
            }
            ControlMessageOwned::ScmCredentials(credentials) => sender = Some(credentials),
            _ => {}
        }
    }
    let (streams, sender) = streams.try_into().ok().zip(sender).ok_or(io::ErrorKind::InvalidData)?;
    Ok((u32::from_be_bytes(number), streams, sender))
}

/// Collects one child that has ended, with its raw status. `nix` would lose one that a real-time signal ended.
pub fn reap_one() -> Option<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: `waitpid` writes one integer, to a variable that outlives the call.
    let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL) };
    (pid > 0).then(|| (Pid::from_raw(pid), status))
}

/// Takes the place of libc's, so that tokio calls it.
///
/// A restore by runsc 20240729 can bring back a registration that was deleted, and report an event for it. Tokio would
/// take that event's token for the address of memory that it has freed. So a registration first gets the token 0, which
/// to tokio is a mere wake-up.
///
/// # Safety
///
/// `event` must be as the system call requires.
#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_ctl(epoll: c_int, operation: c_int, fd: c_int, event: *mut libc::epoll_event) -> c_int {
    let call = |operation: c_int, event: *mut libc::epoll_event| {
        let [epoll, operation, fd] = [epoll, operation, fd].map(libc::c_long::from);
        // SAFETY: the kernel only reads `event`, which is the caller's or outlives this call.
        unsafe { libc::syscall(libc::SYS_epoll_ctl, epoll, operation, fd, event) as c_int }
    };
    if operation == libc::EPOLL_CTL_DEL {
        call(libc::EPOLL_CTL_MOD, &mut libc::epoll_event { events: libc::EPOLLET as u32, u64: 0 });
    }
    call(operation, event)
}
