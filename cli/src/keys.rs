//! Keys come from files or variables and never from arguments, which other users of the machine can read.

use std::{collections::HashSet, env, path::Path};

use anyhow::{Context, Result, ensure};
use pinfold_client::document;

/// Begins each key that `pinfold dev` makes, so that production can tell.
pub const DEVELOPMENT_PREFIX: &str = "dev-";
/// Of 32 random hex digits, about one key in a thousand million has fewer.
const DISTINCT_CHARACTERS: usize = 7;
/// Of a file of keys or certificates.
pub const FILE_BYTES: usize = 1 << 20;

/// A key from `file`, else from `variable`, as an editor may have saved it.
pub fn read_optional(file: Option<&Path>, variable: &str, flag: &str) -> Result<Option<String>> {
    let text = match file {
        Some(file) => document::read_text(file, "key", FILE_BYTES)?,
        None => env::var(variable).unwrap_or_default(),
    };
    let key = text.trim_start_matches('\u{feff}').trim();
    ensure!(!key.is_empty() || file.is_none(), "the file in {flag} holds no key");
    ensure!(
        key.bytes().all(|byte| byte.is_ascii_graphic()),
        "the key in {variable} or {flag} must be one word of ASCII"
    );
    Ok(Some(key.to_owned()).filter(|key| !key.is_empty()))
}

pub fn read_key(file: Option<&Path>, variable: &str, flag: &str) -> Result<String> {
    read_optional(file, variable, flag)?.with_context(|| format!("a key is missing; set {variable} or give {flag}"))
}

pub fn require_fit_for_production(name: &str, key: &str) -> Result<()> {
    let remedy = "make one with `openssl rand -hex 32`";
    ensure!(
        !key.starts_with(DEVELOPMENT_PREFIX),
        "the {name} is a development key, which production refuses; {remedy}"
    );
    ensure!(key.bytes().collect::<HashSet<_>>().len() >= DISTINCT_CHARACTERS, "the {name} is not random; {remedy}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_file_is_read_as_editors_and_powershell_save_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| {
            std::fs::write(file.path(), bytes).unwrap();
            read_key(Some(file.path()), "KEY", "--key-file").map_err(|error| error.to_string())
        };
        for bytes in [&b"k1"[..], b"\xEF\xBB\xBFk1 \r\n\r\n", b"\xFF\xFEk\x001\x00\r\x00\n\x00"] {
            assert_eq!(read(bytes).unwrap(), "k1");
        }
        assert!(read(b"\r\n").unwrap_err().contains("holds no key"));
    }
}
