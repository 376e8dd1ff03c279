#[path = "../../../../../tests/fuzz/archives.rs"]
mod archives;

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    time::{Duration, UNIX_EPOCH},
};

use archives::{archive, assert_confined, names};

use super::*;
use crate::files::{pack::pack, test_user};

fn refusal(archive: &[u8], root: &Path) -> String {
    let status = unpack(archive, root, &test_user()).unwrap_err();
    assert_eq!(Fault::of(&status), Some(Fault::InvalidArchive), "{status:?}");
    status.message().into()
}

#[test]
fn a_tree_survives_packing_and_unpacking_twice() {
    let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (from, to, long) = (from.path(), to.path(), "n".repeat(200));
    let time = UNIX_EPOCH + Duration::from_secs(1_000_000);
    fs::create_dir_all(from.join("dir/empty")).unwrap();
    fs::write(from.join("dir").join(&long), "text").unwrap();
    fs::hard_link(from.join("dir").join(&long), from.join("hard")).unwrap();
    symlink("./dir//empty/", from.join("short")).unwrap();
    symlink(&long, from.join("dir/soft")).unwrap();
    for (name, mode) in [("hard", 0o777), ("dir", 0o700)] {
        fs::set_permissions(from.join(name), Permissions::from_mode(mode)).unwrap();
        File::open(from.join(name)).unwrap().set_modified(time).unwrap();
    }
    let mut packed = Vec::new();
    pack(from, &mut packed).unwrap();

    for _ in 0..2 {
        assert_eq!(unpack(&packed[..], to, &test_user()).unwrap(), UnpackReply { entries: 6, bytes: 4 });
        assert_eq!((names(to), names(&to.join("dir"))), (names(from), names(&from.join("dir"))));
        assert_eq!(fs::read_to_string(to.join("dir/soft")).unwrap(), "text");
        assert_eq!(fs::read_link(to.join("short")).unwrap().as_os_str(), "./dir//empty/");
        for name in ["hard", "dir"] {
            let facts = |root: &Path| root.join(name).metadata().map(|m| (m.mode(), m.mtime(), m.nlink())).unwrap();
            assert_eq!(facts(to), facts(from), "{name}");
        }
    }
}

#[test]
fn nothing_lands_outside_the_destination() {
    use EntryType::{Char, Directory, Link, Regular, Symlink};
    let outside = tempfile::tempdir().unwrap();
    let (root, precious) = (outside.path().join("root"), outside.path().join("precious"));
    fs::write(&precious, "old").unwrap();
    for entries in [
        &[(Regular, "../precious", "new")][..],
        &[(Regular, "a/../../precious", "new")],
        &[(Regular, precious.to_str().unwrap(), "new")],
        &[(Symlink, "up", ".."), (Regular, "up/precious", "new")],
        &[(Symlink, "up", ".."), (Directory, "up/made", "")],
        &[(Symlink, "up", ".."), (Link, "hard", "up/precious")],
        &[(Link, "hard", "../precious")],
        &[(Link, "hard", "missing")],
        &[(Char, "device", "")],
    ] {
        refusal(&archive(entries), &root);
    }
    let replaces_link = archive(&[(Symlink, "link", "../precious"), (Regular, "link", "new")]);
    unpack(&replaces_link[..], &root, &test_user()).unwrap();
    assert_eq!(names(outside.path()), ["precious", "root"]);
    assert_eq!((fs::read_to_string(&precious).unwrap().as_str(), precious.metadata().unwrap().nlink()), ("old", 1));
}

#[test]
fn a_truncated_archive_is_refused_and_leaves_no_half_file() {
    let root = tempfile::tempdir().unwrap();
    let text = "x".repeat(1024);
    fs::write(root.path().join("old"), "old").unwrap();
    for name in ["old", "new"] {
        assert!(refusal(&archive(&[(EntryType::Regular, name, &text)])[..1000], root.path()).contains("truncated"));
    }
    assert_eq!(names(root.path()), ["old"]);
    assert_eq!(fs::read_to_string(root.path().join("old")).unwrap(), "old");
    let without_end_marker = &archive(&[(EntryType::Regular, "new", &text)])[..1536];
    assert!(refusal(without_end_marker, root.path()).contains("truncated"));
}

#[test]
fn other_input_is_refused_with_the_reason() {
    let root = tempfile::tempdir().unwrap();
    let huge_name = archive(&[(EntryType::GNULongName, "name", &"n".repeat(2 << 20))]);
    for (input, reason) in [
        (&b""[..], "not a tar archive"),
        (&[b'x'; 2000], "not a tar archive"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (&huge_name, "too large"),
    ] {
        assert!(refusal(input, root.path()).contains(reason), "{reason}");
    }
}

#[test]
fn mutated_archives_stay_inside_the_destination_and_each_refusal_is_a_known_fault() {
    assert_confined(|bytes, root| {
        unpack(bytes, root, &test_user())
            .inspect_err(|status| assert!(Fault::of(status).is_some(), "{status:?}"))
            .is_ok()
    });
}
