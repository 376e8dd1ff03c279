//! A team's secrets on a worker.

use std::{
    collections::HashMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    http::{Request, uri},
};
use parking_lot::Mutex;
use pinfold_domain::{
    TextMap,
    policy::{GitAccess, Host},
    secret::{Scheme, Secret, placeholder},
};
use pinfold_outbound::Outbound;

use crate::{
    InjectError, ScrubError, Scrubber,
    entry::Entry,
    inject,
    scrub::{Needles, Search},
};

/// How long a replaced secret is still masked: as long as a token that it obtained is likely to work.
const RETIRED_FOR: Duration = Duration::from_secs(3600);
const MAX_RETIRED: usize = 64;
/// Different sets of secrets whose searches are kept ready.
const MAX_SEARCHES: usize = 64;
/// AWS SDKs sign nothing unless they find both.
const AWS_VARIABLES: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];

/// Cheap to clone; clones share tokens.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// The current ones come first, and have no time of retirement.
    entries: Vec<(Arc<Entry>, Option<Instant>)>,
    /// By positions in `entries`, each with the number of tokens that those had obtained.
    searches: Mutex<Searches>,
}

type Searches = HashMap<Vec<usize>, (u64, Arc<Search>)>;

impl Secrets {
    pub fn new(secrets: Vec<Secret>) -> Self {
        Self::default().replaced_by(secrets)
    }

    /// The next revision. Unchanged secrets keep their tokens, and the others are still masked for a while.
    pub fn replaced_by(&self, secrets: Vec<Secret>) -> Self {
        let mut earlier = self.0.entries.clone();
        let mut entries: Vec<_> = (secrets.into_iter())
            .map(|secret| match earlier.iter().position(|(entry, _)| entry.secret == secret) {
                Some(position) => (earlier.remove(position).0, None),
                None => (Arc::new(Entry::new(secret)), None),
            })
            .collect();
        let retired = earlier.into_iter().map(|(entry, since)| (entry, since.or_else(|| Some(Instant::now()))));
        let recent = retired.filter(|(_, since)| since.is_some_and(|since| since.elapsed() < RETIRED_FOR));
        entries.extend(recent.take(MAX_RETIRED));
        Self(Arc::new(Shared { entries, searches: Mutex::default() }))
    }

    /// The same secrets, whose scrubbers also mask `more`.
    pub(crate) fn also_masking(&self, more: Vec<Secret>) -> Self {
        // Retired for good, so that nothing can name them.
        let never = Some(Instant::now() + 10_000 * RETIRED_FOR);
        let more = more.into_iter().map(|secret| (Arc::new(Entry::new(secret)), never));
        Self(Arc::new(Shared {
            entries: self.0.entries.iter().cloned().chain(more).collect(),
            searches: Mutex::default(),
        }))
    }

    pub(crate) fn current(&self) -> impl Iterator<Item = &Entry> {
        self.0.entries.iter().filter(|(_, retired)| retired.is_none()).map(|(entry, _)| &**entry)
    }

    /// The variables that sandboxes get.
    pub fn placeholders(&self) -> TextMap {
        let mut variables = TextMap::new();
        for Entry { secret, .. } in self.current() {
            let Some(variable) = secret.env.as_deref() else { continue };
            let is_aws_pair = matches!(secret.scheme, Scheme::AwsSigv4(_)) && AWS_VARIABLES.contains(&variable);
            for variable in if is_aws_pair { AWS_VARIABLES.to_vec() } else { vec![variable] } {
                variables.entry(variable.to_owned()).or_insert_with(|| placeholder(&secret.name));
            }
        }
        variables
    }

    /// Puts the secret `name` in the place of any credential that `request` has. Its URI must be absolute. A signature
    /// covers the URI, the body, `Content-Type` and the `x-amz-` headers, so those must not change afterwards.
    pub async fn inject(
        &self,
        name: &str,
        outbound: &Outbound,
        git: Option<&GitAccess>,
        request: Request<Body>,
    ) -> Result<Request<Body>, InjectError> {
        let entry = self.current().find(|entry| entry.secret.name == name);
        let entry = entry.ok_or_else(|| InjectError::Unknown(name.to_owned()))?;
        let value = entry.secret.value.as_ref().ok_or_else(|| InjectError::Unreadable(name.to_owned()))?;
        if request.uri().scheme() != Some(&uri::Scheme::HTTPS) {
            return Err(InjectError::NotTls(name.to_owned()));
        }
        let host = request.uri().host().unwrap_or_default();
        let Some(host) = host.parse().ok().filter(|host| entry.is_bound_to(host)) else {
            return Err(InjectError::Unbound { name: name.to_owned(), host: host.to_owned() });
        };
        let request = inject::inject(entry, value, outbound, git, request).await?;
        let bound = self.bound_to(&host);
        self.search(&bound).prepare(|| self.spellings(&bound)).await;
        Ok(request)
    }

    /// `None` where no secret is bound to `host`. It also masks tokens that are obtained after this call.
    pub fn scrubber(&self, host: &Host) -> Option<Scrubber> {
        let bound = self.bound_to(host);
        (!bound.is_empty()).then(|| Scrubber::new(self.clone(), bound))
    }

    fn bound_to(&self, host: &Host) -> Vec<usize> {
        let entries = self.0.entries.iter().enumerate().filter(|(_, (entry, retired))| {
            entry.is_bound_to(host) && retired.is_none_or(|since| since.elapsed() < RETIRED_FOR)
        });
        entries.map(|(position, _)| position).collect()
    }

    /// The search for the secrets at the positions `bound`, and for their tokens up to now.
    pub(crate) fn needles(&self, bound: &[usize]) -> Result<Arc<Needles>, ScrubError> {
        Ok(self.search(bound).get(|| self.spellings(bound))?)
    }

    fn spellings(&self, bound: &[usize]) -> Vec<Vec<u8>> {
        bound.iter().flat_map(|position| self.0.entries[*position].0.spellings()).collect()
    }

    fn search(&self, bound: &[usize]) -> Arc<Search> {
        let mut searches = self.0.searches.lock();
        let obtained = bound.iter().map(|position| self.0.entries[*position].0.tokens.obtained()).sum();
        match searches.get(bound) {
            Some((then, search)) if *then == obtained => return search.clone(),
            None if searches.len() >= MAX_SEARCHES => searches.clear(),
            _ => {}
        }
        let search = Arc::<Search>::default();
        searches.insert(bound.to_vec(), (obtained, search.clone()));
        search
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.current().map(|entry| &entry.secret.name)).finish()
    }
}
