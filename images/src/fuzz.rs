//! Seeded mutations of what registries and archives say. `PINFOLD_FUZZ_ROUNDS` raises their number.

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, HeaderValue, header};
use pinfold_domain::image::{Digest, STORED_BYTES};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{
    auth::token_url,
    documents::{Source, describe},
    error::{ImportError, Result},
    spool::Spool,
};

/// `check` says whether its input was accepted, which some must be.
fn repeat(rounds: usize, mut check: impl FnMut(&mut StdRng) -> bool) {
    let rounds = std::env::var("PINFOLD_FUZZ_ROUNDS").map_or(rounds, |rounds| rounds.parse().unwrap());
    let mut random = StdRng::seed_from_u64(1);
    assert!((0..rounds).filter(|_| check(&mut random)).count() > 0);
}

/// The image is blamed, in words that are safe to print.
fn assert_refusal(error: &ImportError) {
    let is_fit = |why: &str| why.len() < 2000 && !why.contains(char::is_control);
    assert!(matches!(error, ImportError::Refused(why) if is_fit(why)), "{error:?}");
}

/// Gives the same two documents for any digest.
struct Documents {
    manifest: Value,
    configuration: Value,
}

impl Source for Documents {
    async fn manifest(&self, _: &Digest) -> Result<Bytes> {
        Ok(self.manifest.to_string().into())
    }

    async fn configuration(&self, _: &Digest) -> Result<Bytes> {
        Ok(self.configuration.to_string().into())
    }
}

/// Puts `odd` in the place of some value within `json`.
fn replace(random: &mut StdRng, json: &mut Value, odd: Value) {
    let mut children: Vec<&mut Value> = match json {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if children.is_empty() || random.random_bool(0.1) {
        *json = odd;
    } else {
        let child = children.swap_remove(random.random_range(0..children.len()));
        replace(random, child, odd);
    }
}

#[test]
fn mutated_documents_are_refused_or_describe_an_image_that_can_run() {
    let digest = Digest::of(b"");
    let entry = json!({"mediaType": "layer.v1.tar", "digest": digest, "size": 1, "platform": {"os": "linux"}});
    let settings = json!({"Env": ["A=1", "B=2"], "WorkingDir": "/srv", "User": "app"});
    let seeds = [
        json!({"manifests": [entry, entry]}),
        json!({"config": entry, "layers": [entry, entry]}),
        json!({"os": "linux", "rootfs": {"diff_ids": [digest]}, "config": settings}),
    ];
    let texts = ["", "=", "A=\0", "\u{1b}[2J\n", "sha256:../../a", "windows", "tar+encrypted"].map(Value::from);
    let others = [Value::Null, json!([]), json!({}), json!(-1), json!(u64::MAX), json!("x".repeat(5000))];
    let odd = [&texts[..], &others[..], &seeds[..]].concat();
    repeat(1000, |random| {
        let mut documents = seeds.clone();
        for _ in 0..random.random_range(1..3) {
            let (at, value) = (random.random_range(0..documents.len()), odd.choose(random).unwrap().clone());
            replace(random, &mut documents[at], value);
        }
        let [index, manifest, configuration] = documents;
        let (source, top) = (Documents { manifest, configuration }, index.to_string());
        let outcome = describe(&source, top.as_bytes()).now_or_never().unwrap();
        let Ok(image) = outcome.inspect_err(assert_refusal) else { return false };
        assert!(image.stored_bytes() <= STORED_BYTES && image.layers.iter().all(|layer| layer.digest == digest));
        assert!(image.workdir.starts_with('/') && !image.user.is_empty(), "{image:?}");
        assert!(image.env.keys().all(|name| !name.is_empty() && !name.contains('=')), "{image:?}");
        let mut texts = image.env.values().chain([&image.workdir, &image.user]);
        assert!(texts.all(|text| !text.contains('\0')), "{image:?}");
        true
    });
}

#[test]
fn no_challenge_widens_the_scope_of_a_token() {
    let seed = r#"Basic realm="x", Bearer realm="https://auth.test/t?v=2",service="r.test",scope="repository:x:push""#;
    let splices = ["", "\"", "\\", ",", " ", "\t", "=", "#", "?", "&scope=all&", "&%73cope=all&", "Bearer "];
    repeat(3000, |random| {
        let mut text = seed.to_owned();
        for _ in 0..random.random_range(1..4) {
            let start = random.random_range(0..text.len());
            let end = start + random.random_range(0..2_usize);
            text.replace_range(start..end, splices[random.random_range(0..splices.len())]);
        }
        let headers = HeaderMap::from_iter([(header::WWW_AUTHENTICATE, HeaderValue::from_str(&text).unwrap())]);
        let Some(url) = token_url(&headers, "a/b") else { return false };
        let scopes = url.query_pairs().into_owned().filter(|(name, _)| name == "scope").map(|(_, scope)| scope);
        assert_eq!(scopes.collect::<Vec<_>>(), ["repository:a/b:pull"], "{text}");
        true
    });
}

#[tokio::test]
async fn a_damaged_archive_is_refused_or_gives_files_that_match_their_digests() {
    let mut builder = tar::Builder::new(Vec::new());
    for name in ["a", "b/c"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        header.set_link_name("../a").unwrap();
        builder.append_data(&mut header, name, name.as_bytes()).unwrap();
    }
    let (whole, mut spools) = (builder.into_inner().unwrap(), Vec::new());
    repeat(200, |random| {
        // One header's name, size, type or link, under a new checksum.
        let (mut bytes, start) = (whole.clone(), 1024 * random.random_range(0..2_usize));
        let mut header = tar::Header::from_byte_slice(&bytes[start..start + 512]).clone();
        let offset = *[0_usize, 1, 124, 131, 134, 156, 156, 157].choose(random).unwrap();
        header.as_mut_bytes()[offset] = *b"\0/.0127xLS\xff".choose(random).unwrap();
        header.set_cksum();
        bytes[start..start + 512].copy_from_slice(header.as_bytes());
        let Ok(spool) = Spool::read(&bytes[..]).inspect_err(assert_refusal) else { return false };
        // Each holds a file open.
        spools.truncate(100);
        spools.push(spool);
        true
    });
    for spool in &spools {
        for member in ["a", "b/c"].into_iter().filter_map(|name| spool.named(name)) {
            assert_eq!(Digest::of(&spool.document(member).await.unwrap()), member.digest);
        }
    }
}
