//! Reads `sudo`'s command line.

use std::{
    collections::VecDeque,
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use super::Request;

const USAGE: &str = "usage: sudo [-EHiknsSv] [-u user] [-g group] [-D directory] [NAME=value]... [command]";
const SHELL: &str = "/bin/bash";
const LONG_OPTIONS: [(&str, char); 13] = [
    ("chdir", 'D'),
    ("group", 'g'),
    ("login", 'i'),
    ("non-interactive", 'n'),
    ("preserve-env", 'E'),
    ("prompt", 'p'),
    ("remove-timestamp", 'K'),
    ("reset-timestamp", 'k'),
    ("set-home", 'H'),
    ("shell", 's'),
    ("stdin", 'S'),
    ("user", 'u'),
    ("validate", 'v'),
];
/// Variables that pass without `-E`, by how their names begin.
const KEPT: [&str; 5] = ["TERM", "COLORTERM", "LANG", "LC_", "TZ"];

#[derive(Default)]
struct Options {
    user: String,
    group: Option<String>,
    directory: Option<String>,
    keeps_all: bool,
    kept: Vec<String>,
    login: bool,
    shell: bool,
    needs_no_command: bool,
}

impl Options {
    /// `attached` is what followed the option in its own word.
    fn set(&mut self, option: char, attached: Option<&str>, rest: &mut VecDeque<OsString>) -> Result<(), String> {
        let mut value = || {
            let value = attached.map(str::to_owned).or_else(|| rest.pop_front()?.into_string().ok());
            value.map(|value| value.trim_start_matches('#').to_owned()).ok_or(format!("-{option} needs a value"))
        };
        match (option, attached) {
            ('u', _) => self.user = value()?,
            ('g', _) => self.group = Some(value()?),
            ('D', _) => self.directory = Some(value()?),
            ('p', _) => drop(value()?),
            ('E', Some(names)) => self.kept.extend(names.split(',').map(str::to_owned)),
            ('E', None) => self.keeps_all = true,
            ('i', _) => self.login = true,
            ('s', _) => self.shell = true,
            ('v' | 'k' | 'K', _) => self.needs_no_command = true,
            // No password is ever asked for, and `HOME` is always set.
            ('n' | 'S' | 'A' | 'H', _) => {}
            _ => return Err(format!("-{option} is not supported here\n{USAGE}")),
        }
        Ok(())
    }

    /// Takes the options off the front of `words`.
    fn read(words: &mut VecDeque<OsString>) -> Result<Self, String> {
        let mut options = Self::default();
        while let Some(word) = words.pop_front_if(|word| word.len() > 1 && word.as_bytes().starts_with(b"-")) {
            let word = word.to_string_lossy();
            match word.strip_prefix("--") {
                Some("") => break,
                Some(long) => {
                    let (name, value) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
                    let known = LONG_OPTIONS.iter().find(|(known, _)| *known == name);
                    options.set(known.ok_or(format!("--{name} is not supported here\n{USAGE}"))?.1, value, words)?;
                }
                None => {
                    for (at, option) in word.char_indices().skip(1) {
                        let takes_value = "ugDp".contains(option);
                        let attached = takes_value.then(|| &word[at + 1..]).filter(|rest| !rest.is_empty());
                        options.set(option, attached, words)?;
                        if takes_value {
                            break;
                        }
                    }
                }
            }
        }
        Ok(options)
    }

    fn keeps(&self, name: &str) -> bool {
        self.kept.iter().any(|kept| kept == name)
            || KEPT.iter().any(|start| name.starts_with(start))
            || (self.keeps_all && !["PATH", "HOME", "USER", "LOGNAME"].contains(&name))
    }
}

pub(super) fn parse(
    mut words: VecDeque<OsString>,
    env: impl Iterator<Item = (OsString, OsString)>,
    cwd: &std::path::Path,
) -> Result<Request, String> {
    let options = Options::read(&mut words)?;
    let kept = env.filter(|(name, _)| options.keeps(&name.to_string_lossy()));
    let mut env: Vec<_> = kept.map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()).collect();
    let is_assignment = |word: &mut OsString| {
        word.to_string_lossy().split_once('=').is_some_and(|(name, _)| !name.is_empty() && !name.contains('/'))
    };
    while let Some(assignment) = words.pop_front_if(is_assignment) {
        env.push(assignment.into_vec());
    }
    let mut argv: Vec<_> = words.into_iter().map(OsString::into_vec).collect();
    if options.login || options.shell {
        let script = (!argv.is_empty()).then(|| [b"-c".to_vec(), for_shell(&argv)]);
        let shell = [SHELL].into_iter().chain(options.login.then_some("-l")).map(Vec::from);
        argv = shell.chain(script.into_iter().flatten()).collect();
    }
    if argv.is_empty() && !options.needs_no_command {
        return Err(USAGE.to_owned());
    }
    let cwd = options.directory.map(|directory| cwd.join(directory)).or_else(|| (!options.login).then(|| cwd.into()));
    let user = options.user + &options.group.map(|group| format!(":{group}")).unwrap_or_default();
    Ok(Request { argv, env, cwd: cwd.map(|cwd| cwd.into_os_string().into_vec()), user })
}

/// Words stay words, but the shell still fills in their variables.
fn for_shell(words: &[Vec<u8>]) -> Vec<u8> {
    let quote = |word: &Vec<u8>| {
        let escaped = word.iter().flat_map(|byte| b"\"\\`".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
        [b'"'].into_iter().chain(escaped).chain([b'"']).collect::<Vec<_>>()
    };
    words.iter().map(quote).collect::<Vec<_>>().join(&b' ')
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use super::*;

    fn read(line: &str) -> Result<String, String> {
        let env = [("TERM", "t"), ("A", "1"), ("PATH", "/p")].map(|(name, value)| (name.into(), value.into()));
        let request = parse(line.split_whitespace().map(Into::into).collect(), env.into_iter(), "/here".as_ref())?;
        let text = |words: &[Vec<u8>]| String::from_utf8_lossy(&words.join(&b' ')).into_owned();
        let cwd = text(request.cwd.as_slice());
        Ok(format!("{}|{cwd}|{}|{}", request.user, text(&request.env), text(&request.argv)))
    }

    #[test]
    fn options_end_at_the_command() {
        for (line, expected) in [
            ("ls -u", "|/here|TERM=t|ls -u"),
            ("-nEunobody B=2 env C=3", "nobody|/here|TERM=t A=1 B=2|env C=3"),
            ("--user #7 -g adm --preserve-env=PATH -- -x", "7:adm|/here|TERM=t PATH=/p|-x"),
            ("-i echo $HOME", r#"||TERM=t|/bin/bash -l -c "echo" "$HOME""#),
            ("-D sub -s", "|/here/sub|TERM=t|/bin/bash"),
            ("-v", "|/here|TERM=t|"),
        ] {
            assert_eq!(read(line).as_deref(), Ok(expected));
        }
        assert!(read("-b sleep").unwrap_err().starts_with("-b is not supported"));
        assert_eq!(read("-u"), Err("-u needs a value".to_owned()));
        assert_eq!(read(""), Err(USAGE.to_owned()));
    }

    fn rounds() -> usize {
        std::env::var("PINFOLD_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap())
    }

    /// Up to five words, made of pieces of options, of shell syntax and of broken UTF-8.
    fn random_words(random: &mut StdRng) -> Vec<Vec<u8>> {
        let pieces: &[u8] = b"|-|-|--|-u|--user|--shell|u|g|D|E|i|s|v|n|=|/|#|a| |\n|\"|'|\\|`|;|*|\xc3\xa9|\xff";
        let pieces: Vec<&[u8]> = pieces.split(|byte| *byte == b'|').collect();
        let mut words = vec![Vec::<u8>::new(); random.random_range(0..6_usize)];
        for word in &mut words {
            for _ in 0..random.random_range(1..4_usize) {
                word.extend_from_slice(pieces[random.random_range(0..pieces.len())]);
            }
        }
        words
    }

    fn parse_bytes(words: &[Vec<u8>]) -> Result<Request, String> {
        parse(words.iter().cloned().map(OsString::from_vec).collect(), std::iter::empty(), "/here".as_ref())
    }

    #[test]
    fn random_words_are_refused_or_their_last_ones_are_the_command() {
        let (mut random, mut accepted) = (StdRng::seed_from_u64(1), false);
        for _ in 0..rounds() {
            let words = random_words(&mut random);
            match parse_bytes(&words) {
                Err(error) => assert!(error.ends_with(USAGE) || error.ends_with("needs a value"), "{error}"),
                Ok(request) if request.argv.first().is_some_and(|program| program.as_slice() == SHELL.as_bytes()) => {}
                Ok(request) => {
                    assert!(request.env.iter().all(|variable| variable.contains(&b'=')), "{words:?}");
                    accepted |= !request.argv.is_empty();
                    assert!(words.ends_with(&[request.env, request.argv].concat()), "{words:?}");
                }
            }
        }
        assert!(accepted);
    }

    #[test]
    fn every_spelling_names_the_user_and_no_argument_of_the_command_does() {
        let mut random = StdRng::seed_from_u64(2);
        let spellings = ["-u é", "-ué", "-nHu é", "-Su#é", "--user é", "--user=é", "-u root -p -u -u é --"];
        for round in 0..rounds() {
            let mut words: Vec<Vec<u8>> = spellings[round % spellings.len()].split(' ').map(Vec::from).collect();
            let command = [vec![b"ls".to_vec()], random_words(&mut random)].concat();
            words.extend_from_slice(&command);
            let request = parse_bytes(&words).unwrap();
            assert_eq!(request.user, "é", "{words:?}");
            assert_eq!(request.argv, command);
            assert_eq!(request.cwd, Some(b"/here".to_vec()));
            assert!(request.env.is_empty(), "{words:?}");
        }
    }

    #[test]
    fn the_shell_reads_random_words_as_they_were_given() {
        let mut random = StdRng::seed_from_u64(3);
        let words: Vec<Vec<u8>> = (0..500).flat_map(|_| random_words(&mut random)).collect();
        let script = for_shell(&[vec![b"printf".to_vec(), b"%s|".to_vec()], words.clone()].concat());
        let mut shell = std::process::Command::new(SHELL);
        let printed = shell.env_clear().arg("-c").arg(OsString::from_vec(script)).output().unwrap().stdout;
        assert_eq!(printed, [words.join(&b'|'), vec![b'|']].concat());
    }
}
