//! The `Setup` service, and the defaults that it leaves for later calls.

mod mounts;

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use pinfold_protocol::guest::{ConfigureRequest, Empty, InlineFile, SealKeys, SealRequest, setup_server::Setup};
use prost::Message;
use tonic::{Request, Response};

use crate::{
    fault::{Result, blocking, invalid},
    files::{Replacement, make_directories},
    network::Network,
    seal::Fuse,
    users::User,
};

/// Up to this many files are written without waking another thread, which would slow a warm claim.
const FEW_FILES: usize = 32;

#[derive(Clone, Default)]
pub struct Defaults {
    /// Trust, package sources and placeholders. `env` overrides them.
    pub network_env: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub sandbox_id: String,
    workdir: PathBuf,
    user: String,
}

impl Defaults {
    /// The user that a call names, or else the sandbox's.
    pub fn user(&self, named: Option<&str>) -> Result<User> {
        User::find(named.unwrap_or(&self.user))
    }

    /// Makes a caller's path absolute, without `.` or `..`.
    pub fn resolve(&self, path: &str, user: &User) -> Result<PathBuf> {
        if path.contains('\0') {
            return Err(invalid("a path cannot contain a NUL character"));
        }
        let joined = match Path::new(path).strip_prefix("~") {
            Ok(rest) => Path::new(&user.home).join(rest),
            Err(_) => self.workdir.join(path),
        };
        let mut resolved = PathBuf::from("/");
        for component in joined.components() {
            match component {
                Component::Normal(name) => resolved.push(name),
                Component::ParentDir => {
                    // As for the kernel, the parent of a link is that of its target.
                    if resolved.is_symlink() {
                        resolved = resolved.canonicalize().unwrap_or(resolved);
                    }
                    resolved.pop();
                }
                _ => {}
            }
        }
        Ok(resolved)
    }

    fn furnish(&self, files: &[InlineFile]) -> Result<()> {
        let user = self.user(None)?;
        make_directories(&self.resolve("", &user)?, &user)?;
        for file in files {
            let mut replacement = Replacement::begin(&self.resolve(&file.path, &user)?, file.mode, &user)?;
            replacement.write(&file.content)?;
            replacement.commit()?;
        }
        Ok(())
    }
}

/// The current defaults, shared between the services.
#[derive(Clone, Default)]
pub struct Settings(Arc<Mutex<Arc<Defaults>>>);

impl Settings {
    pub fn current(&self) -> Arc<Defaults> {
        self.0.lock().clone()
    }

    pub fn set_network_env(&self, env: impl Iterator<Item = (String, String)>) {
        Arc::make_mut(&mut self.0.lock()).network_env = env.collect();
    }
}

pub struct SetupService {
    settings: Settings,
    network: Network,
    fuse: Fuse,
    hasher: RandomState,
    /// A digest of the request in force, so that a late retry does not overwrite what the user has changed since.
    applied: tokio::sync::Mutex<Option<u64>>,
}

impl SetupService {
    pub fn new(settings: Settings, network: Network, fuse: Fuse) -> Self {
        Self { settings, network, fuse, hasher: RandomState::new(), applied: tokio::sync::Mutex::default() }
    }
}

#[tonic::async_trait]
impl Setup for SetupService {
    async fn configure(&self, request: Request<ConfigureRequest>) -> Result<Response<Empty>> {
        let mut request = request.into_inner();
        let access = request.access.take();
        let digest = Some(self.hasher.hash_one(request.encode_to_vec()));
        let mut applied = self.applied.lock().await;
        self.fuse.require_whole()?;
        if *applied != digest {
            let ConfigureRequest { env, workdir, user, files, mounts, sandbox_id, .. } = request;
            let defaults = Arc::new(Defaults { env, sandbox_id, workdir: workdir.into(), user, ..Defaults::default() });
            mounts::bind_all(&mounts, &defaults)?;
            if files.len() <= FEW_FILES {
                defaults.furnish(&files)?;
            } else {
                let defaults = defaults.clone();
                blocking(move || defaults.furnish(&files)).await?;
            }
            *self.settings.0.lock() = defaults;
            *applied = digest;
        }
        self.network.allow(access.unwrap_or_default());
        Ok(Response::new(Empty {}))
    }

    async fn seal(&self, request: Request<SealRequest>) -> Result<Response<SealKeys>> {
        // No `Configure` is still writing files when the fuse blows.
        let _turn = self.applied.lock().await;
        self.fuse.blow(request.into_inner().client_public_key).map(Response::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_start_at_the_workdir_or_the_home() {
        let defaults = Defaults { workdir: "/srv/app".into(), ..Defaults::default() };
        let user = User { name: "ann".into(), home: "/home/ann".into(), uid: 1, gid: 1, groups: vec![1] };
        for (path, expected) in [
            ("", "/srv/app"),
            ("a//b/./c/", "/srv/app/a/b/c"),
            ("../../../x", "/x"),
            ("/etc", "/etc"),
            ("~", "/home/ann"),
            ("~/a", "/home/ann/a"),
            ("~a", "/srv/app/~a"),
            ("./~", "/srv/app/~"),
        ] {
            assert_eq!(defaults.resolve(path, &user).unwrap().as_os_str(), expected, "{path}");
        }
        assert!(defaults.resolve("a\0b", &user).is_err());
    }
}
