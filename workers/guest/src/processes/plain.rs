//! Runs a command that is only a program and its arguments without starting bash, which would double its time.
//!
//! Bash would replace itself with that program too. This gives it the same arguments and variables, and leaves to bash
//! every command for which that is in doubt, or whose program does not start.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use bytes::Bytes;

use super::launch::Environment;

/// Bash's keywords and builtins.
const OWN_WORDS: &str = "\
    . : alias bg bind break builtin caller case cd command compgen complete compopt continue coproc declare dirs disown \
    do done echo elif else enable esac eval exec exit export false fc fg fi for function getopts hash help history if \
    in jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly return select set shift shopt \
    source suspend test then time times trap true type typeset ulimit umask unalias unset until wait while";
/// Bash acts on the variables whose names begin so, or hands on other values for them.
const OWN_VARIABLES: &str = "\
    BASH COMP_ DIRSTACK ENV EPOCH EUID EXECIGNORE FUNCNAME GROUPS HISTCMD IFS LINENO OLDPWD OPTERR OPTIND POSIX PPID \
    PS1 PS2 PS4 PWD RANDOM SECONDS SHELLOPTS SHLVL SRANDOM SSH2_CLIENT SSH_CLIENT UID";

#[derive(Debug, PartialEq, Eq)]
pub struct Plain<'a> {
    pub program: PathBuf,
    pub argv: Vec<&'a str>,
    pub env: Environment,
}

impl<'a> Plain<'a> {
    pub fn of(command: &'a str, env: &Environment, cwd: &Path) -> Option<Self> {
        let is_literal = |byte: u8| byte.is_ascii_alphanumeric() || b" _./:,+@=-".contains(&byte);
        let argv: Vec<_> = command.bytes().all(is_literal).then(|| command.split_ascii_whitespace().collect())?;
        let name = *argv.first()?;
        let is_own = |variable: &Bytes| OWN_VARIABLES.split(' ').any(|own| variable.starts_with(own.as_bytes()));
        if name.contains('=') || name.starts_with(['-', '+']) || OWN_WORDS.split(' ').any(|word| word == name) {
            return None;
        }
        if env.keys().any(is_own) {
            return None;
        }
        let program = if name.contains('/') { name.into() } else { find(name, env.get(&b"PATH"[..])?)? };
        let bytes = |path: &Path| Bytes::copy_from_slice(path.as_os_str().as_bytes());
        let added = [("PWD", bytes(&fs::canonicalize(cwd).ok()?)), ("SHLVL", "0".into()), ("_", bytes(&program))];
        let env = env.clone().into_iter().chain(added.map(|(name, value)| (name.into(), value))).collect();
        Some(Self { program, argv, env })
    }
}

fn find(name: &str, search_path: &[u8]) -> Option<PathBuf> {
    let folders = str::from_utf8(search_path).ok()?.split(':').take_while(|folder| folder.starts_with('/'));
    let is_program = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    folders.map(|folder| Path::new(folder).join(name)).find(is_program)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn env(more: &[(&'static str, &'static str)]) -> Environment {
        [("PATH", "/nowhere:/usr/bin:/bin")]
            .iter()
            .chain(more)
            .map(|&(name, value)| (name.into(), value.into()))
            .collect()
    }

    fn bash(command: &str, cwd: &Path) -> Vec<String> {
        let mut bash = Command::new("/bin/bash");
        bash.args(["-c", command]).current_dir(cwd).env_clear().env("PATH", "/nowhere:/usr/bin:/bin");
        let mut lines: Vec<_> =
            String::from_utf8(bash.output().unwrap().stdout).unwrap().lines().map(Into::into).collect();
        lines.sort();
        lines
    }

    #[test]
    fn a_plain_command_gets_the_variables_that_bash_would_give_it() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        std::os::unix::fs::symlink(".", &link).unwrap();
        for command in ["env", " /usr/bin/env  -u A "] {
            let plain = Plain::of(command, &env(&[]), &link).unwrap();
            let line = |(name, value): (&Bytes, &Bytes)| format!("{}={}", name.escape_ascii(), value.escape_ascii());
            assert_eq!(plain.env.iter().map(line).collect::<Vec<_>>(), bash(command, &link));
            assert_eq!(plain.argv.join(" "), command.trim().replace("  ", " "));
        }
    }

    #[test]
    fn whatever_bash_would_act_on_is_left_to_it() {
        let root = Path::new("/");
        let others =
            ["", "A=1 env", "ls *", "ls ~", "ls $A", "ls 'a'", "ls;ls", "ls\nls", "ls >a", "ls #", "no-such", "-x"];
        for command in bash("compgen -b; compgen -k", root).iter().map(String::as_str).chain(others) {
            assert_eq!(Plain::of(command, &env(&[]), root), None, "{command}");
        }
        for variable in [("BASH_ENV", "/a"), ("BASH_FUNC_ls%%", "() { :; }"), ("SHLVL", "2"), ("PATH", ".:/usr/bin")] {
            assert_eq!(Plain::of("ls", &env(&[variable]), root), None, "{variable:?}");
        }
    }
}
