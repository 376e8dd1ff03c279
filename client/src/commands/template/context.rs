//! The folder that a Dockerfile copies from, less what its `.dockerignore` names.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use globset::{GlobBuilder, GlobMatcher};
use pinfold_domain::template::STEPS_BYTES;
use tar::{Builder, Header, HeaderMode};
use walkdir::WalkDir;

use super::build::Payload;
use crate::{document, output};

pub struct BuildContext {
    root: PathBuf,
    /// The last that matches decides. True takes a file back in.
    rules: Vec<(GlobMatcher, bool)>,
}

/// What one `COPY` takes.
pub enum Packed {
    File { name: String, mode: u32, payload: Payload },
    Archive(Payload),
}

fn glob(pattern: &str) -> Result<GlobMatcher> {
    // Docker has no alternatives in braces.
    let plain = pattern.replace('{', r"\{").replace('}', r"\}");
    Ok(GlobBuilder::new(&plain).literal_separator(true).backslash_escape(true).build()?.compile_matcher())
}

/// As in Docker, `/` is the context's root and `..` stops there.
fn clean(path: &str) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => drop(clean.pop()),
            _ => {}
        }
    }
    clean
}

impl BuildContext {
    pub fn open(folder: &Path, dockerfile: &Path) -> Result<Self> {
        let mut own = dockerfile.as_os_str().to_owned();
        own.push(".dockerignore");
        let mut rules = Vec::new();
        if let Some(file) = [own.into(), folder.join(".dockerignore")].iter().find(|file: &&PathBuf| file.exists()) {
            let text = document::read_text(file, ".dockerignore", STEPS_BYTES)?;
            for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.starts_with('#')) {
                let line = line.trim();
                let (pattern, keeps) = line.strip_prefix('!').map_or((line, false), |pattern| (pattern.trim(), true));
                let pattern = clean(pattern).to_string_lossy().into_owned();
                // Docker reads `**.log` as `**/*.log`.
                let pattern = match pattern.strip_prefix("**") {
                    Some(rest) if !rest.is_empty() && !rest.starts_with('/') => format!("**/*{rest}"),
                    _ => pattern,
                };
                if !pattern.is_empty() {
                    let matcher = glob(&pattern).with_context(|| format!("{}: line {}", file.display(), index + 1))?;
                    rules.push((matcher, keeps));
                }
            }
        }
        Ok(Self { root: folder.canonicalize()?, rules })
    }

    fn is_ignored(&self, path: &Path) -> bool {
        let mut levels = path.ancestors().filter(|level| !level.as_os_str().is_empty());
        let last = self.rules.iter().rfind(|(glob, _)| levels.clone().any(|level| glob.is_match(level)));
        levels.next().is_some() && last.is_some_and(|(_, keeps)| !keeps)
    }

    /// The files below a folder that are not ignored, and the folders that hold them, in a fixed order.
    fn walk(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let has_exceptions = self.rules.iter().any(|(_, keeps)| *keeps);
        let relative = |path: &Path| path.strip_prefix(&self.root).unwrap_or(path).to_owned();
        let walk = WalkDir::new(self.root.join(folder)).min_depth(1).into_iter();
        let mut found = std::collections::BTreeSet::new();
        for entry in walk.filter_entry(|entry| has_exceptions || !self.is_ignored(&relative(entry.path()))) {
            match entry {
                Ok(entry) if self.is_ignored(&relative(entry.path())) => {}
                Ok(entry) => {
                    let path = relative(entry.path());
                    found.extend(path.ancestors().take_while(|level| *level != folder).map(Path::to_owned));
                }
                Err(error) if error.path().is_some_and(|path| self.is_ignored(&relative(path))) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(found.into_iter().collect())
    }

    /// Each match's name, and where it lies once links are followed.
    fn matches(&self, source: &str) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut paths = vec![PathBuf::new()];
        for part in &clean(source) {
            let pattern = part.to_string_lossy();
            if !pattern.contains(['*', '?', '[']) {
                paths.iter_mut().for_each(|path| path.push(part));
                continue;
            }
            let (matcher, mut next) = (glob(&pattern)?, Vec::new());
            for folder in paths.iter().filter(|folder| self.root.join(folder).is_dir()) {
                let names: Vec<_> = fs::read_dir(self.root.join(folder))?
                    .map(|entry| Ok(entry?.file_name()))
                    .collect::<io::Result<_>>()?;
                next.extend(names.iter().filter(|name| matcher.is_match(name)).map(|name| folder.join(name)));
            }
            next.sort();
            paths = next;
        }
        let mut found = Vec::new();
        for path in paths {
            let Ok(real) = self.root.join(&path).canonicalize() else { continue };
            let inside = real.strip_prefix(&self.root);
            if self.is_ignored(&path) && !inside.as_ref().is_ok_and(|inside| real.is_dir() && self.holds_any(inside)) {
                continue;
            }
            let inside =
                inside.ok().with_context(|| format!("`{}` leads out of the context folder", path.display()))?;
            if real.is_dir() || !self.is_ignored(inside) {
                found.push((path.file_name().unwrap_or_default().into(), inside.to_owned()));
            }
        }
        Ok(found)
    }

    fn holds_any(&self, folder: &Path) -> bool {
        self.walk(folder).is_ok_and(|files| !files.is_empty())
    }

    /// `None` if there are only wildcards, and they match nothing. The bytes do not depend on files' times or owners.
    pub fn pack(&self, sources: &[String], mode: Option<u32>) -> Result<Option<Packed>> {
        let mut all = Vec::new();
        for source in sources {
            let found = self.matches(source)?;
            ensure!(
                !found.is_empty() || source.contains(['*', '?', '[']),
                "`{source}` is not in the context folder, or .dockerignore leaves it out"
            );
            all.extend(found);
        }
        match all.as_slice() {
            [] => return Ok(None),
            [(name, path)] if self.root.join(path).is_file() => {
                let file = File::open(self.root.join(path)).with_context(|| path.display().to_string())?;
                let mode = mode.unwrap_or(file.metadata()?.permissions().mode() & 0o7777);
                let name = name.to_str().context("a file's name is not UTF-8")?.to_owned();
                return Ok(Some(Packed::File { name, mode, payload: Payload::of(file)? }));
            }
            _ => {}
        }
        let mut builder = Builder::new(BufWriter::new(tempfile::tempfile()?));
        for (name, path) in all {
            let entries = if self.root.join(&path).is_dir() {
                let below = |entry: PathBuf| (entry.strip_prefix(&path).unwrap_or(&entry).to_owned(), entry);
                self.walk(&path)?.into_iter().map(below).collect()
            } else {
                vec![(name, path)]
            };
            for (name, path) in entries {
                append(&mut builder, &self.root.join(&path), &name, mode)
                    .with_context(|| path.display().to_string())?;
            }
        }
        Ok(Some(Packed::Archive(Payload::of(builder.into_inner()?.into_inner()?)?)))
    }
}

fn append(builder: &mut Builder<impl Write>, path: &Path, name: &Path, mode: Option<u32>) -> Result<()> {
    let (metadata, mut header) = (fs::symlink_metadata(path)?, Header::new_gnu());
    header.set_metadata_in_mode(&metadata, HeaderMode::Deterministic);
    header.set_mode(mode.unwrap_or(metadata.permissions().mode() & 0o7777));
    if metadata.is_dir() {
        builder.append_data(&mut header, name, io::empty())?;
    } else if metadata.is_symlink() {
        builder.append_link(&mut header, name, fs::read_link(path)?)?;
    } else if metadata.is_file() {
        let mut content = File::open(path)?.take(metadata.len());
        builder.append_data(&mut header, name, &mut content)?;
        ensure!(content.limit() == 0, "it shrank while it was being read");
    } else {
        output::notice(format_args!("skipped {}: not a file, directory or link", path.display()));
    }
    Ok(())
}
