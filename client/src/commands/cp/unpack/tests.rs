#[path = "../../../../../tests/fuzz/archives.rs"]
mod archives;

use std::cell::RefCell;

use archives::{archive, assert_confined, names};
use tar::EntryType::*;

use super::*;

#[test]
fn nothing_lands_outside_the_destination() {
    let scratch = tempfile::tempdir().unwrap();
    let outside = scratch.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("file"), "mine").unwrap();
    let absolute = outside.join("file").display().to_string();
    let cases: [(&[_], bool); 8] = [
        (&[(Regular, "../outside/file", "theirs")], false),
        (&[(Regular, &absolute, "theirs")], false),
        (&[(Directory, "..", "")], false),
        (&[(Symlink, "link", "../outside"), (Regular, "link/file", "theirs")], false),
        (&[(Symlink, "link", "../outside"), (Directory, "link", "")], false),
        (&[(Link, "link", "../outside/file")], false),
        (&[(Directory, "dir", ""), (Symlink, "dir", "../outside")], false),
        (&[(Symlink, "link", "../outside/file"), (Regular, "link", "theirs")], true),
    ];
    for (index, (entries, accepted)) in cases.into_iter().enumerate() {
        let result = unpack(&archive(entries)[..], &scratch.path().join(index.to_string()), None, |_| ());
        assert_eq!(result.is_ok(), accepted, "{entries:?}: {result:?}");
        assert_eq!(names(&outside), ["file"], "{entries:?}");
        assert_eq!(fs::read_to_string(outside.join("file")).unwrap(), "mine", "{entries:?}");
    }
}

#[test]
fn modes_and_links_are_kept_but_setuid_bits_and_devices_are_not() {
    let root = tempfile::tempdir().unwrap();
    let entries = [
        (Directory, "./dir/", ""),
        (Regular, "dir/file", "text"),
        (Link, "hard", "dir/file"),
        (Link, "hard", "dir/file"),
        (Symlink, "soft", "dir/file"),
        (Char, "device", ""),
        (Fifo, "pipe", ""),
    ];
    let skipped = RefCell::new(Vec::new());
    unpack(&archive(&entries)[..], root.path(), None, |name| skipped.borrow_mut().push(name.to_owned())).unwrap();
    assert_eq!(skipped.into_inner(), ["device", "pipe"].map(PathBuf::from));
    assert_eq!(names(root.path()), ["dir", "hard", "soft"]);
    for name in ["dir", "dir/file", "hard", "soft"] {
        assert_eq!(fs::metadata(root.path().join(name)).unwrap().permissions().mode() & 0o7777, 0o750, "{name}");
    }
}

#[test]
fn an_archive_that_is_cut_short_leaves_a_file_as_it_was() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("file"), "old").unwrap();
    let whole = archive(&[(Regular, "file", "the new text")]);
    assert!(unpack(&whole[..512 + 5], root.path(), None, |_| ()).is_err());
    assert_eq!(fs::read_to_string(root.path().join("file")).unwrap(), "old");
    assert_eq!(names(root.path()), ["file"]);
}

#[test]
fn an_endless_name_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let name = "x".repeat(2 * HEADER_BYTES as usize);
    let entries = [(GNULongName, "././@LongLink", name.as_str()), (Regular, "file", "")];
    let error = unpack(&archive(&entries)[..], root.path(), None, |_| ()).unwrap_err();
    assert!(format!("{error:#}").contains("a header is over"), "{error:#}");
}

#[test]
fn mutated_archives_stay_inside_the_destination() {
    assert_confined(|bytes, root| unpack(bytes, root, None, |_| ()).is_ok());
}
