//! Works out from a start request exactly what to run: program, arguments, environment and directory.

use std::{
    collections::BTreeMap,
    ffi::{CString, OsStr},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use nix::unistd::{AccessFlags, access};
use pinfold_protocol::guest::{Description, StartRequest};

use super::{
    capture::{Capture, may_change_environment},
    groups::Layer,
    plain::Plain,
};
use crate::{
    fault::{Result, invalid},
    setup::Defaults,
    users::User,
};

pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const DEFAULT_TERM: &str = "xterm-256color";
/// In order of preference. They do not depend on `PATH`, which a call may replace.
const SHELLS: [(&str, &str); 4] =
    [("bash", "/bin/bash"), ("bash", "/usr/bin/bash"), ("bash", "/usr/local/bin/bash"), ("sh", "/bin/sh")];

pub type Environment = BTreeMap<Bytes, Bytes>;

pub struct Program {
    /// Where it may be, in order.
    pub candidates: Vec<CString>,
    /// Never empty.
    pub argv: Vec<CString>,
    pub env: Vec<CString>,
}

impl Program {
    fn new(candidates: Vec<PathBuf>, argv: Vec<impl Into<Vec<u8>>>, env: &Environment) -> Result<Self> {
        Ok(Self {
            candidates: candidates.into_iter().map(c_path).collect::<Result<_>>()?,
            argv: argv.into_iter().map(c_string).collect::<Result<_>>()?,
            env: env.iter().map(|(name, value)| c_string([name, &b"="[..], value].concat())).collect::<Result<_>>()?,
        })
    }
}

pub struct Launch {
    /// Tried first, for a command that needs no shell.
    pub plain: Option<Program>,
    pub program: Program,
    pub cwd: CString,
    pub user: User,
    /// For a command of a task group that may change its environment.
    pub capture: Option<Capture>,
}

impl Launch {
    /// `inherited` is what earlier task groups have changed.
    pub fn new(
        request: &StartRequest,
        description: &Description,
        defaults: &Defaults,
        inherited: &Layer,
    ) -> Result<Self> {
        let user = defaults.user(request.user.as_deref())?;
        let cwd = defaults.resolve(request.cwd.as_deref().unwrap_or_default(), &user)?;
        let mut env = environment(request, defaults, inherited, &user)?;
        let search_path = env.get(&b"PATH"[..]).cloned().unwrap_or(DEFAULT_PATH.into());
        let search = |program| candidates(program, &search_path);

        let (mut capture, mut plain) = (None, None);
        let (candidates, argv) = match (&description.command, &description.argv[..]) {
            (Some(command), _) => {
                let shell = SHELLS.into_iter().find(|(_, path)| access(*path, AccessFlags::X_OK).is_ok());
                let (name, candidates) =
                    shell.map_or_else(|| ("sh", search("sh")), |(name, at)| (name, vec![at.into()]));
                let mut text = command.clone();
                if description.task_group_id.is_some() && may_change_environment(command) {
                    let (armed, to_run) = Capture::arm(command, name == "bash", &mut env, &user)?;
                    (capture, text) = (Some(armed), to_run);
                } else if name == "bash" {
                    plain = Plain::of(command, &env, &cwd);
                }
                (candidates, vec![name.to_owned(), "-c".to_owned(), text])
            }
            (None, argv @ [program, ..]) => (search(program), argv.to_vec()),
            (None, []) => return Err(invalid("give a `command`, or an `argv` that starts with a program")),
        };
        Ok(Self {
            plain: plain.map(|Plain { program, argv, env }| Program::new(vec![program], argv, &env)).transpose()?,
            program: Program::new(candidates, argv, &env)?,
            cwd: c_path(cwd)?,
            user,
            capture,
        })
    }
}

fn environment(request: &StartRequest, defaults: &Defaults, inherited: &Layer, user: &User) -> Result<Environment> {
    let pair = |name: &str, value: &str| {
        if name.is_empty() || name.contains('=') {
            return Err(invalid("the name of a variable cannot be empty or contain `=`"));
        }
        Ok((Bytes::copy_from_slice(name.as_bytes()), Bytes::copy_from_slice(value.as_bytes())))
    };
    let usual = [("PATH", DEFAULT_PATH), ("HOME", &user.home), ("USER", &user.name), ("LOGNAME", &user.name)];
    let usual = usual.into_iter().chain(request.pty.map(|_| ("TERM", DEFAULT_TERM)));
    let configured = defaults.network_env.iter().chain(&defaults.env).map(|(name, value)| pair(name, value));
    let mut env = Environment::new();
    for variable in usual.map(|(name, value)| pair(name, value)).chain(configured) {
        env.extend([variable?]);
    }
    for (name, value) in inherited.changes() {
        match value {
            Some(value) => env.insert(name.clone(), value.clone()),
            None => env.remove(name),
        };
    }
    for (name, value) in &request.env {
        env.extend([pair(name, value)?]);
    }
    Ok(env)
}

fn candidates(program: &str, search_path: &[u8]) -> Vec<PathBuf> {
    if program.is_empty() || program.contains('/') {
        return vec![program.into()];
    }
    search_path
        .split(|byte| *byte == b':')
        .map(|directory| Path::new(OsStr::from_bytes(directory)).join(program))
        .collect()
}

fn c_path(path: PathBuf) -> Result<CString> {
    c_string(path.into_os_string().into_vec())
}

fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| invalid("a command, argument or variable cannot contain a NUL character"))
}
