//! Imports OCI images from registries and archives into a team's blobs.
//!
//! Layers are stored as they come, once their digests are verified. Only workers look inside them.

mod archive;
mod auth;
mod blobs;
mod documents;
mod error;
#[cfg(test)]
mod fuzz;
mod registry;
mod spool;

pub use auth::Credentials;
pub use blobs::{Blobs, Hold};
pub use error::ImportError;
use futures::{StreamExt, TryStreamExt};
use pinfold_domain::image::{Digest, Image, Reference, Registries};
use pinfold_objects::Key;
use pinfold_outbound::Outbound;

use crate::{error::Result, registry::Repository};

const LAYERS_AT_ONCE: usize = 3;

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Registry {
        reference: &'a Reference,
        credentials: Option<&'a Credentials>,
    },
    /// An object in the store. `tag` chooses among several images.
    Archive {
        key: &'a Key,
        tag: Option<&'a str>,
    },
}

/// The digest that a reference stands for now. For a multi-platform image it is that of the index.
pub async fn resolve(
    outbound: &Outbound,
    registries: &Registries,
    reference: &Reference,
    credentials: Option<&Credentials>,
) -> Result<Digest> {
    match &reference.digest {
        Some(digest) => Ok(digest.clone()),
        None => Repository::new(outbound, registries, reference, credentials).resolve().await,
    }
}

/// May be repeated or dropped at any point. What was stored before is not fetched again.
pub async fn import(
    outbound: &Outbound,
    registries: &Registries,
    origin: Origin<'_>,
    blobs: &Blobs<'_>,
) -> Result<Image> {
    match origin {
        Origin::Registry { reference, credentials } => {
            pull(&Repository::new(outbound, registries, reference, credentials), blobs).await
        }
        Origin::Archive { key, tag } => archive::import(key, tag, blobs).await,
    }
}

async fn pull(repository: &Repository<'_>, blobs: &Blobs<'_>) -> Result<Image> {
    let image = documents::describe(repository, &repository.named_manifest().await?).await?;
    let mut copies = Vec::new();
    for (place, layer) in image.layers.iter().enumerate() {
        if !image.layers[..place].contains(layer) {
            copies.push(blobs.keep(layer, repository.layer(&layer.digest)));
        }
    }
    futures::stream::iter(copies).buffer_unordered(LAYERS_AT_ONCE).try_collect::<()>().await?;
    Ok(image)
}
