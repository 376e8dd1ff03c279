//! Describes entries with their owners' names, their extended attributes and where their links lead.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use pinfold_protocol::guest::{DescribeReply, Details, EntryKind};

use super::{entry, walk::walk_down_to};
use crate::{fault::Result, page::Page, users::Names};

/// Of one entry's attributes together. Those beyond are left out.
const ATTRIBUTE_BYTES: usize = 64 << 10;

pub fn details(path: &Path, names: &Names) -> Result<Details> {
    let entry = entry::stat(path)?;
    let resolved = (entry.kind() == EntryKind::Symlink).then(|| path.canonicalize().ok()).flatten();
    Ok(Details {
        owner: names.user(entry.uid),
        group: names.group(entry.gid),
        attributes: attributes(resolved.as_deref().unwrap_or(path)),
        target: resolved.and_then(|target| entry::stat(&target).ok()),
        entry: Some(entry),
    })
}

fn attributes(path: &Path) -> BTreeMap<String, String> {
    let names = xattr::list(path).into_iter().flatten().filter_map(|name| name.into_string().ok());
    let pairs = names.filter(|name| name.starts_with("user.")).filter_map(|name| {
        let value = String::from_utf8(xattr::get(path, &name).ok()??).ok()?;
        Some((name, value))
    });
    let mut bytes = 0;
    let fits = |(name, value): &(String, String)| {
        bytes += name.len() + value.len();
        bytes <= ATTRIBUTE_BYTES
    };
    pairs.take_while(fits).collect()
}

/// The cursor is the relative path of the last entry given.
pub fn describe(root: &Path, depth: u32, cursor: Option<&[u8]>) -> Result<DescribeReply> {
    let names = Names::read();
    if depth == 0 {
        return Ok(DescribeReply { entries: vec![details(root, &names)?], next_cursor: None });
    }
    let (after, mut page) = (Path::new(OsStr::from_bytes(cursor.unwrap_or_default())), Page::new(0));
    for found in walk_down_to(depth as usize, root, after)? {
        let found = found?;
        if found.relative != after
            && let Ok(details) = details(&found.path, &names)
            && !page.push(details, found.relative.into_os_string().into_vec().into())
        {
            break;
        }
    }
    let (entries, next_cursor) = page.finish();
    Ok(DescribeReply { entries, next_cursor })
}
