//! Control calls: everything that the server answers itself.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use pinfold_contract::Page;
use reqwest::{Response, header::HeaderValue};
use serde::de::DeserializeOwned;

use super::{
    Backoff, Error, Request, Result,
    origin::{self, Origin},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server that was never reached is more likely absent than restarting, so the user hears of it soon.
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(1);

/// Cheap to clone; clones share connections.
#[derive(Clone)]
pub struct Client {
    pub(super) server: Origin,
    credential: HeaderValue,
    reached: Arc<AtomicBool>,
}

impl Client {
    pub fn new(url: &str, api_key: &str) -> Result<Self> {
        let server = Origin::new(origin::parse_url(url)?, CONNECT_TIMEOUT)?;
        Ok(Self { server, credential: origin::bearer(api_key)?, reached: Arc::default() })
    }

    /// The server's URL without a final slash, and the credential.
    pub fn address(&self) -> (String, String) {
        let credential = String::from_utf8_lossy(self.credential.as_bytes()).replacen("Bearer ", "", 1);
        (self.server.url().as_str().trim_end_matches('/').to_owned(), credential)
    }

    /// Sends `request`, again if that is safe and may help, and gives the reply with its body unread.
    pub async fn send(&self, request: Request) -> Result<Response> {
        self.call(&request, |response| async { Ok(response) }).await
    }

    /// Like [`Self::send`], for a reply in JSON.
    pub async fn json<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.call(&request, origin::read_json).await
    }

    /// The items of every page of the list that `request` asks for.
    pub async fn list<T: DeserializeOwned>(&self, request: impl Fn() -> Request) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let page: Page<T> = self.json(request().query_each("cursor", cursor)).await?;
            items.extend(page.items);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    async fn call<T, F>(&self, request: &Request, read: impl Fn(Response) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (mut outage, mut first_contact) = (Backoff::default(), Backoff::new(FIRST_CONTACT_PATIENCE));
        loop {
            let error = match async { read(self.attempt("", request).await?).await }.await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            let backoff = if self.reached.load(Ordering::Relaxed) { &mut outage } else { &mut first_contact };
            if !(error.is_transient() && request.may_follow(&error) && backoff.wait().await) {
                return Err(error);
            }
        }
    }

    pub(super) async fn attempt(&self, prefix: &str, request: &Request) -> Result<Response> {
        let result = self.server.attempt(prefix, request, &self.credential).await;
        if matches!(result, Ok(_) | Err(Error::Problem(_))) {
            self.reached.store(true, Ordering::Relaxed);
        }
        result
    }
}
