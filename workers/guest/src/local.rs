//! The abstract sockets on which the agent serves the sandbox's own processes.

use std::time::Duration;

use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
};

use crate::{setup::Settings, sudo};

/// Gives the sandbox's id and then `NAME=value` for each of its variables, each followed by a NUL. A service that came
/// with a snapshot learns here that it has been cloned, and what its clone was given.
const IDENTITY_SOCKET: &str = "pinfold-sandbox";
/// After a failure to accept, such as for want of descriptors.
const PAUSE: Duration = Duration::from_millis(100);
const WRITE_DEADLINE: Duration = Duration::from_secs(10);

pub fn listen(settings: &Settings) {
    serve(IDENTITY_SOCKET, settings.clone(), tell_identity);
    serve(sudo::SOCKET, settings.clone(), sudo::hand_over);
}

fn serve(name: &str, settings: Settings, answer: fn(UnixStream, &Settings)) {
    let listener = match UnixListener::bind(format!("\0{name}")) {
        Ok(listener) => listener,
        Err(error) => return eprintln!("pinfold agent: could not listen on @{name}: {error}"),
    };
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((caller, _)) => answer(caller, &settings),
                Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
    });
}

fn tell_identity(mut caller: UnixStream, settings: &Settings) {
    let defaults = settings.current();
    let variables = defaults.network_env.iter().chain(&defaults.env).map(|(name, value)| format!("{name}={value}\0"));
    let reply: String = [format!("{}\0", defaults.sandbox_id)].into_iter().chain(variables).collect();
    tokio::spawn(async move { tokio::time::timeout(WRITE_DEADLINE, caller.write_all(reply.as_bytes())).await });
}
