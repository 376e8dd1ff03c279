//! The `Watchers` service.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::stream::BoxStream;
use parking_lot::Mutex;
use pinfold_protocol::guest::{Change, Changes, Empty, Fault, WatcherId, WatcherRequest, watchers_server::Watchers};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status};

use super::{FilesService, changes::ChangeReader, temporary_name};
use crate::{
    fault::{Result, blocking},
    page::Page,
    setup::Settings,
};

const WATCHERS: usize = 128;
/// That wait to be taken from one watcher.
const KEPT_CHANGES: usize = 20_000;
/// Lets changes that have been made already reach their watcher before it is asked.
const SETTLE: Duration = Duration::from_millis(2);

pub struct WatchersService {
    files: FilesService,
    room: Arc<Semaphore>,
    kept: Mutex<HashMap<String, Kept>>,
}

struct Kept {
    backlog: Arc<Mutex<Backlog>>,
    _task: AbortOnDropHandle<()>,
    _place: OwnedSemaphorePermit,
}

#[derive(Default)]
struct Backlog {
    changes: VecDeque<Change>,
    /// Why no more will come.
    failure: Option<Status>,
}

impl Backlog {
    fn take_page(&mut self) -> Changes {
        let mut page = Page::new(0);
        while self.changes.front().is_some_and(|change| page.push(change.clone(), ())) {
            self.changes.pop_front();
        }
        Changes { changes: page.finish().0 }
    }
}

impl WatchersService {
    pub fn new(settings: Settings) -> Self {
        Self { files: FilesService { settings }, room: Arc::new(Semaphore::new(WATCHERS)), kept: Mutex::default() }
    }

    async fn open(&self, request: WatcherRequest) -> Result<(ChangeReader, OwnedSemaphorePermit)> {
        let full = |_| Fault::LimitReached.status(format!("the sandbox has {WATCHERS} watchers already; stop one"));
        let place = self.room.clone().try_acquire_owned().map_err(full)?;
        let (root, _) = self.files.locate(request.location.as_ref())?;
        Ok((blocking(move || ChangeReader::open(root, request.recursive, request.with_details)).await?, place))
    }
}

fn no_such_watcher() -> Status {
    Fault::FileNotFound.status("the sandbox has no such watcher")
}

#[tonic::async_trait]
impl Watchers for WatchersService {
    type FollowStream = BoxStream<'static, Result<Changes>>;

    async fn follow(&self, request: Request<WatcherRequest>) -> Result<Response<Self::FollowStream>> {
        let (mut reader, place) = self.open(request.into_inner()).await?;
        Ok(Response::new(Box::pin(async_stream::try_stream! {
            let _place = place;
            yield Changes::default();
            loop {
                let changes;
                (reader, changes) = reader.next().await?;
                let mut backlog = Backlog { changes: changes.into(), failure: None };
                while !backlog.changes.is_empty() {
                    yield backlog.take_page();
                }
            }
        })))
    }

    async fn create(&self, request: Request<WatcherRequest>) -> Result<Response<WatcherId>> {
        let (mut reader, place) = self.open(request.into_inner()).await?;
        let (id, backlog) = (temporary_name().replace('.', ""), Arc::<Mutex<Backlog>>::default());
        let filled = backlog.clone();
        let task = tokio::spawn(async move {
            let failure = loop {
                match reader.next().await {
                    Ok(_) if filled.lock().changes.len() >= KEPT_CHANGES => {
                        break Fault::LimitReached
                            .status(format!("over {KEPT_CHANGES} changes went unread; watch again"));
                    }
                    Ok((again, changes)) => {
                        reader = again;
                        filled.lock().changes.extend(changes);
                    }
                    Err(status) => break status,
                }
                tokio::task::yield_now().await;
            };
            filled.lock().failure = Some(failure);
        });
        self.kept.lock().insert(id.clone(), Kept { backlog, _task: AbortOnDropHandle::new(task), _place: place });
        Ok(Response::new(WatcherId { id }))
    }

    async fn take(&self, request: Request<WatcherId>) -> Result<Response<Changes>> {
        let backlog = self.kept.lock().get(&request.get_ref().id).ok_or_else(no_such_watcher)?.backlog.clone();
        tokio::time::sleep(SETTLE).await;
        let mut backlog = backlog.lock();
        match &backlog.failure {
            Some(failure) if backlog.changes.is_empty() => Err(failure.clone()),
            _ => Ok(Response::new(backlog.take_page())),
        }
    }

    async fn delete(&self, request: Request<WatcherId>) -> Result<Response<Empty>> {
        self.kept.lock().remove(&request.get_ref().id).map(|_| Response::new(Empty {})).ok_or_else(no_such_watcher)
    }
}
