//! The `Files` service.
//!
//! Single chunks and single system calls run on the agent's main thread. Whatever walks a tree runs on another.

mod batch;
mod changes;
mod destination;
mod details;
mod edit;
mod entry;
mod pack;
mod plan;
mod read;
mod search;
mod unpack;
mod upload;
mod walk;
mod watchers;
mod write;

use std::path::PathBuf;

use futures::stream::BoxStream;
use pinfold_protocol::guest::{
    Chunk, DescribeReply, DescribeRequest, Empty, Entries, Entry, Fault, FindRequest, ListDirectoryRequest, Location,
    MakeDirectoryRequest, MoveRequest, PlanReply, PlanRequest, ReadBatchReply, ReadBatchRequest, RemoveRequest,
    SearchReply, SearchRequest, SymlinkRequest, UnpackReply, Upload, WriteBatchReply, WriteBatchRequest,
    files_server::Files,
};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Streaming};

use self::upload::Incoming;
pub use self::{
    pack::{Packer, streamed},
    read::open_regular,
    watchers::WatchersService,
    write::{Replacement, create_temporary, make_directories, temporary_name},
};
use crate::{
    fault::{Result, blocking},
    setup::Settings,
    users::User,
};

pub type Chunks = BoxStream<'static, Result<Chunk>>;

pub struct FilesService {
    pub settings: Settings,
}

impl FilesService {
    fn locate(&self, location: Option<&Location>) -> Result<(PathBuf, User)> {
        let defaults = self.settings.current();
        let user = defaults.user(location.and_then(|location| location.user.as_deref()))?;
        Ok((defaults.resolve(location.map_or("", |location| &location.path), &user)?, user))
    }
}

/// Runs `work` on another thread, with a token that tells it when the caller has gone.
async fn abandonable<T: Send + 'static>(
    work: impl FnOnce(&CancellationToken) -> Result<T> + Send + 'static,
) -> Result<Response<T>> {
    let abandoned = CancellationToken::new();
    let _cancel_on_drop = abandoned.clone().drop_guard();
    blocking(move || work(&abandoned)).await.map(Response::new)
}

#[tonic::async_trait]
impl Files for FilesService {
    type ReadStream = Chunks;
    type PackStream = Chunks;

    async fn read(&self, request: Request<Location>) -> Result<Response<Chunks>> {
        let (path, _) = self.locate(Some(request.get_ref()))?;
        read::chunks(path).map(Response::new)
    }

    async fn write(&self, request: Request<Streaming<Upload>>) -> Result<Response<Entry>> {
        let mut upload = Incoming::open(request.into_inner()).await?;
        let (path, user) = self.locate(Some(&upload.location))?;
        if upload.location.path.ends_with('/') {
            return Err(Fault::NotAFile.status(format!("{}/ names a directory; add the file's name", path.display())));
        }
        let mut replacement = Replacement::begin(&path, upload.mode, &user)?;
        upload.attributes.iter().try_for_each(|(name, value)| replacement.set_attribute(name, value))?;
        while let Some(data) = upload.next().await? {
            replacement.write(&data)?;
        }
        entry::stat(&replacement.commit()?).map(Response::new)
    }

    async fn stat(&self, request: Request<Location>) -> Result<Response<Entry>> {
        let (path, _) = self.locate(Some(request.get_ref()))?;
        entry::stat(&path).map(Response::new)
    }

    async fn list(&self, request: Request<ListDirectoryRequest>) -> Result<Response<Entries>> {
        let request = request.into_inner();
        let (path, _) = self.locate(request.location.as_ref())?;
        blocking(move || entry::list(&path, request.limit, request.cursor.as_deref())).await.map(Response::new)
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> Result<Response<DescribeReply>> {
        let DescribeRequest { location, depth, cursor } = request.into_inner();
        let (path, _) = self.locate(location.as_ref())?;
        let work = move || details::describe(&path, depth, cursor.as_deref());
        if depth == 0 { work() } else { blocking(work).await }.map(Response::new)
    }

    async fn remove(&self, request: Request<RemoveRequest>) -> Result<Response<Empty>> {
        let request = request.into_inner();
        let (path, _) = self.locate(request.location.as_ref())?;
        if request.recursive {
            blocking(move || edit::remove(&path, true)).await?;
        } else {
            edit::remove(&path, false)?;
        }
        Ok(Response::new(Empty {}))
    }

    async fn make_directory(&self, request: Request<MakeDirectoryRequest>) -> Result<Response<Entry>> {
        let request = request.into_inner();
        let (path, user) = self.locate(request.location.as_ref())?;
        edit::make_directory(&path, request.mode, &user)?;
        entry::stat(&path).map(Response::new)
    }

    async fn r#move(&self, request: Request<MoveRequest>) -> Result<Response<Entry>> {
        let request = request.into_inner();
        let (from, user) = self.locate(request.location.as_ref())?;
        let to = self.settings.current().resolve(&request.destination, &user)?;
        let work = move || edit::rename(&from, &to, request.overwrite, &user).and_then(|()| entry::stat(&to));
        blocking(work).await.map(Response::new)
    }

    async fn symlink(&self, request: Request<SymlinkRequest>) -> Result<Response<Entry>> {
        let request = request.into_inner();
        let (path, user) = self.locate(request.location.as_ref())?;
        edit::link(&path, &request.target, &user)?;
        entry::stat(&path).map(Response::new)
    }

    async fn find(&self, request: Request<FindRequest>) -> Result<Response<Entries>> {
        let request = request.into_inner();
        let (root, _) = self.locate(request.location.as_ref())?;
        abandonable(move |abandoned| search::find(&root, &request, abandoned)).await
    }

    async fn search(&self, request: Request<SearchRequest>) -> Result<Response<SearchReply>> {
        let request = request.into_inner();
        let (root, _) = self.locate(request.location.as_ref())?;
        abandonable(move |abandoned| search::search(&root, &request, abandoned)).await
    }

    async fn pack(&self, request: Request<Location>) -> Result<Response<Chunks>> {
        let (path, _) = self.locate(Some(request.get_ref()))?;
        pack::chunks(path).map(Response::new)
    }

    async fn unpack(&self, request: Request<Streaming<Upload>>) -> Result<Response<UnpackReply>> {
        let upload = Incoming::open(request.into_inner()).await?;
        let (root, user) = self.locate(Some(&upload.location))?;
        upload.read_with(move |archive| unpack::unpack(archive, &root, &user)).await.map(Response::new)
    }

    async fn write_batch(&self, request: Request<WriteBatchRequest>) -> Result<Response<WriteBatchReply>> {
        let defaults = self.settings.current();
        blocking(move || batch::write(request.get_ref(), &defaults)).await.map(Response::new)
    }

    async fn plan(&self, request: Request<PlanRequest>) -> Result<Response<PlanReply>> {
        let defaults = self.settings.current();
        blocking(move || plan::plan(request.get_ref(), &defaults)).await.map(Response::new)
    }

    async fn read_batch(&self, request: Request<ReadBatchRequest>) -> Result<Response<ReadBatchReply>> {
        let defaults = self.settings.current();
        blocking(move || batch::read(request.get_ref(), &defaults)).await.map(Response::new)
    }
}

#[cfg(test)]
fn test_user() -> User {
    let (uid, gid) = (nix::unistd::getuid().as_raw(), nix::unistd::getgid().as_raw());
    User { name: "tester".into(), home: "/".into(), uid, gid, groups: vec![gid] }
}
