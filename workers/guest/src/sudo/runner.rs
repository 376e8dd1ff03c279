//! Runs one `sudo` command. It begins as root, with the client's connection as its stdin.

use std::{
    error::Error,
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{Command, ExitStatus},
    thread,
};

use nix::{
    sys::{
        signal::{SigSet, Signal, killpg},
        socket::UnixCredentials,
    },
    unistd::{Gid, Pid, Uid, setgid, setgroups, setsid, setuid},
};
use prost::Message;

use super::{REQUEST_BYTES, REQUEST_DEADLINE, Request};
use crate::{
    processes::{DEFAULT_PATH, TreeId},
    sys,
    users::User,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub fn run() -> Result<()> {
    // First, or killing the caller's tree by its process groups would reach the agent.
    setsid()?;
    SigSet::empty().thread_set_mask()?;
    let mut client = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    client.set_read_timeout(Some(REQUEST_DEADLINE))?;
    let (length, streams, peer) = sys::receive_streams(client.as_fd())?;
    let mut errors = File::from(streams[2].try_clone()?);
    let code = match obey(&mut client, peer, length as usize, streams) {
        Ok(status) => status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
        Err(error) => {
            // The exit code says it too.
            let _ = writeln!(errors, "sudo: {error}");
            1
        }
    };
    drop(errors);
    Ok(client.write_all(&[code])?)
}

fn obey(
    client: &mut UnixStream,
    peer: UnixCredentials,
    length: usize,
    [stdin, stdout, stderr]: [OwnedFd; 3],
) -> Result<ExitStatus> {
    let mut bytes = vec![0; length.min(REQUEST_BYTES)];
    client.read_exact(&mut bytes)?;
    client.set_read_timeout(None)?;
    let (request, caller) = (Request::decode(bytes.as_slice())?, find(&peer.uid().to_string())?);
    if caller.uid != 0 && !User::find("0:sudo").is_ok_and(|root| caller.groups.contains(&root.gid)) {
        return Err(format!("{} is not in the group sudo", caller.name).into());
    }
    let Some((program, arguments)) = request.argv.split_first() else { return Ok(ExitStatus::default()) };
    let (user, program) = (find(&request.user)?, OsStr::from_bytes(program));
    // Looked at again afterwards, in case its tree was being killed meanwhile.
    let tree = || TreeId::of(Pid::from_raw(peer.pid())).ok_or("its caller has ended");
    let joined = tree()?;
    joined.join()?;
    if tree()? != joined {
        return Err("its caller has ended".into());
    }

    setgroups(&user.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
    setgid(Gid::from_raw(user.gid))?;
    setuid(Uid::from_raw(user.uid))?;
    let cwd = request.cwd.as_deref().map_or(user.home.as_ref(), OsStr::from_bytes);
    // A user who cannot enter the caller's directory starts at the top.
    let _ = std::env::set_current_dir(cwd);
    let given = request.env.iter().filter_map(|pair| {
        let (name, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
    });
    let spawned = Command::new(program)
        .args(arguments.iter().map(|argument| OsStr::from_bytes(argument)))
        .envs([("PATH", DEFAULT_PATH), ("HOME", &user.home), ("USER", &user.name), ("LOGNAME", &user.name)])
        .envs([("SUDO_USER", caller.name), ("SUDO_UID", peer.uid().to_string()), ("SUDO_GID", peer.gid().to_string())])
        .envs(given)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr)
        .process_group(0)
        .spawn();
    let mut child = spawned.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => format!("{}: command not found", program.display()),
        _ => format!("could not run {}: {error}", program.display()),
    })?;
    let (mut signals, group) = (client.try_clone()?, Pid::from_raw(child.id().cast_signed()));
    thread::Builder::new().spawn(move || {
        let mut number = [0];
        while signals.read_exact(&mut number).is_ok() {
            let _ = Signal::try_from(i32::from(number[0])).and_then(|signal| killpg(group, signal));
        }
    })?;
    Ok(child.wait()?)
}

fn find(user: &str) -> Result<User> {
    User::find(user).map_err(|status| status.message().into())
}
