//! Finds the programs that Pinfold runs.

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crate::files;

/// Where `pinfold setup` puts what the system's packages do not offer.
const OWN_BIN: &str = "/usr/local/lib/pinfold/bin";
/// Debian keeps Postgres's server programs off PATH, in a folder for each major version.
const POSTGRES_VERSIONS: &str = "/usr/lib/postgresql";

/// Looks on PATH, then among the programs that set-up installed, then in the newest Postgres.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .filter(|dir| dir.is_absolute())
        .chain([PathBuf::from(OWN_BIN)])
        .chain(newest_first(Path::new(POSTGRES_VERSIONS)))
        .map(|dir| dir.join(name))
        .find(|file| file.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0))
}

fn newest_first(versions: &Path) -> impl Iterator<Item = PathBuf> {
    let names = files::names_in(versions).unwrap_or_default();
    let mut majors: Vec<u32> = names.iter().filter_map(|name| name.parse().ok()).collect();
    majors.sort_unstable();
    majors.into_iter().rev().map(move |major| versions.join(format!("{major}/bin")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn postgres_versions_are_ordered_as_numbers() {
        let dir = tempfile::tempdir().unwrap();
        for name in ["9", "17", "15", "notes"] {
            std::fs::create_dir(dir.path().join(name)).unwrap();
        }
        let found: Vec<_> = newest_first(dir.path()).collect();
        assert_eq!(found, ["17/bin", "15/bin", "9/bin"].map(|tail| dir.path().join(tail)));
    }
}
