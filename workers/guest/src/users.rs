//! Finds users in `/etc/passwd` and `/etc/group`. A static program has no NSS, and commands can add users at any time,
//! so the files are read for each call.

use std::{io::Read, path::Path};

use pinfold_protocol::guest::Fault;

use crate::{
    fault::{Result, invalid},
    files::open_regular,
};

/// How much of each file is read.
const DATABASE_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User {
    /// The number, for an id without an entry.
    pub name: String,
    pub home: String,
    pub uid: u32,
    pub gid: u32,
    /// All of its groups, `gid` first.
    pub groups: Vec<u32>,
}

impl User {
    /// `spec` is a name or number, optionally followed by `:group`. An empty one means root.
    pub fn find(spec: &str) -> Result<Self> {
        Self::find_in(spec, &read("/etc/passwd"), &read("/etc/group"))
    }

    fn find_in(spec: &str, passwd: &str, groups: &str) -> Result<Self> {
        let (name, group) = spec.split_once(':').unwrap_or((spec, ""));
        let name = match name {
            "" => "0",
            name => name,
        };
        let mut user = Self::account(name, passwd).ok_or_else(|| {
            Fault::UnknownUser
                .status(format!("the sandbox has no user `{name}`; give a name from its /etc/passwd, or a number"))
        })?;

        let mut entries = records(groups).filter_map(|[name, _, gid, members]| Some((name, id(gid)?, members)));
        if group.is_empty() {
            let joined = entries.filter(|(_, _, members)| members.split(',').any(|member| member == user.name));
            user.groups.extend(joined.map(|(_, gid, _)| gid).filter(|&gid| gid != user.gid));
        } else {
            user.gid = id(group).or_else(|| Some(entries.find(|(name, ..)| *name == group)?.1)).ok_or_else(|| {
                invalid(format!("the sandbox has no group `{group}`; give a name from its /etc/group, or a number"))
            })?;
            user.groups = vec![user.gid];
        }
        Ok(user)
    }

    fn account(wanted: &str, passwd: &str) -> Option<Self> {
        let new = |name: &str, uid, gid, home: &str| {
            let home = if home.starts_with('/') { home } else { "/" };
            Self { name: name.into(), home: home.into(), uid, gid, groups: vec![gid] }
        };
        let number = id(wanted);
        let listed = records(passwd).find_map(|[name, _, uid, gid, _, home]| {
            let (uid, gid) = (id(uid)?, id(gid)?);
            number.map_or(name == wanted, |number| number == uid).then(|| new(name, uid, gid, home))
        });
        listed.or_else(|| match (wanted, number) {
            ("root", _) | (_, Some(0)) => Some(new("root", 0, 0, "/root")),
            (_, number) => number.map(|uid| new(wanted, uid, uid, "/")),
        })
    }
}

/// The names of users and groups, as they were when this was made.
pub struct Names {
    passwd: String,
    groups: String,
}

impl Names {
    pub fn read() -> Self {
        Self { passwd: read("/etc/passwd"), groups: read("/etc/group") }
    }

    pub fn user(&self, uid: u32) -> String {
        name_in(&self.passwd, uid)
    }

    pub fn group(&self, gid: u32) -> String {
        name_in(&self.groups, gid)
    }
}

/// The number stands in for a name that is missing.
fn name_in(database: &str, wanted: u32) -> String {
    let found = records(database).find(|[_, _, number]| id(number) == Some(wanted));
    found.map_or_else(|| wanted.to_string(), |[name, ..]| name.to_owned())
}

/// The kernel reads the largest id as "leave it unchanged", which would run the command as root.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

/// The first `N` fields of each line. Missing ones are empty.
fn records<const N: usize>(text: &str) -> impl Iterator<Item = [&str; N]> {
    text.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let mut fields = line.split(':');
        std::array::from_fn(|_| fields.next().unwrap_or_default())
    })
}

/// An image need not have these files, so one that cannot be read lists nobody.
fn read(path: &str) -> String {
    let mut bytes = Vec::new();
    if let Ok((file, metadata)) = open_regular(Path::new(path)) {
        let size = metadata.len().min(DATABASE_BYTES);
        bytes.reserve(size as usize);
        let _ = file.take(size).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use pinfold_protocol::guest::Fault;

    use super::*;

    const PASSWD: &str = "# ann:x:1:1::/no\nbroken\nann:x:oops:1\nann:x:1000:100:Ann:/home/ann:/bin/sh\nbo:x:7:7";
    const GROUP: &str = "users:x:100:ann\nsudo:x:27:bo,ann\nannex:x:28:anne\nstaff:x:50";

    #[test]
    fn names_numbers_and_groups_resolve() {
        for (spec, name, home, uid, groups) in [
            ("ann", "ann", "/home/ann", 1000, &[100, 27][..]),
            ("1000", "ann", "/home/ann", 1000, &[100, 27]),
            ("ann:staff", "ann", "/home/ann", 1000, &[50]),
            ("bo:9", "bo", "/", 7, &[9]),
            ("4242", "4242", "/", 4242, &[4242]),
            ("root", "root", "/root", 0, &[0]),
            ("", "root", "/root", 0, &[0]),
        ] {
            let expected = User { name: name.into(), home: home.into(), uid, gid: groups[0], groups: groups.into() };
            assert_eq!(User::find_in(spec, PASSWD, GROUP).unwrap(), expected, "{spec}");
        }
    }

    #[test]
    fn unknown_names_and_impossible_ids_are_refused() {
        for spec in ["nobody", "broken", "ann:wheel", "-1", "4294967295", "ann:4294967295"] {
            let status = User::find_in(spec, PASSWD, GROUP).unwrap_err();
            let fault = if spec.contains(':') { Fault::InvalidRequest } else { Fault::UnknownUser };
            assert_eq!(Fault::of(&status), Some(fault), "{spec}");
        }
    }
}
