//! The program that users call as `sudo`.

use std::{
    env,
    error::Error,
    io::{IoSlice, Read, Write},
    os::{
        fd::AsRawFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    process::ExitCode,
    thread,
};

use nix::sys::{
    signal::{SigSet, Signal},
    socket::{ControlMessage, MsgFlags, UnixCredentials, sendmsg},
};
use prost::Message;

use super::{LINK, SOCKET, arguments};

const PASSED_ON: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGWINCH,
];

pub fn main() -> ExitCode {
    run().map(ExitCode::from).unwrap_or_else(|error| {
        eprintln!("sudo: {error}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<u8, Box<dyn Error>> {
    let cwd = env::current_dir().unwrap_or_else(|_| "/".into());
    let request = arguments::parse(env::args_os().skip(1).collect(), env::vars_os(), &cwd)?.encode_to_vec();
    let signals: SigSet = PASSED_ON.into_iter().collect();
    signals.thread_block()?;

    let mut runner = UnixStream::connect_addr(&SocketAddr::from_abstract_name(SOCKET)?)?;
    let length = u32::try_from(request.len())?.to_be_bytes();
    let own = UnixCredentials::new();
    let streams = [ControlMessage::ScmRights(&[0, 1, 2]), ControlMessage::ScmCredentials(&own)];
    sendmsg::<()>(runner.as_raw_fd(), &[IoSlice::new(&length)], &streams, MsgFlags::empty(), None)?;
    // A runner that refuses does not read it, and has said why.
    let _ = runner.write_all(&request);

    let mut signalled = runner.try_clone()?;
    thread::Builder::new()
        .spawn(move || while signals.wait().is_ok_and(|signal| signalled.write_all(&[signal as u8]).is_ok()) {})?;
    let mut code = [0];
    runner.read_exact(&mut code).map_err(|_| format!("the command was killed, or {LINK} is no link to the agent"))?;
    Ok(code[0])
}
