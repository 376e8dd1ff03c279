import io
import random
from datetime import UTC, datetime

import e2b
import pytest
from environment import eventually, unique
from flavours import Watcher, run

FILE, DIR = e2b.FileType.FILE, e2b.FileType.DIR


def test_write_and_read(box, folder):
    path = f"{folder}/new/a b&é%20+.txt"
    written = box.files.write(path, "héllo, at length")
    assert (written.name, written.path, written.type) == ("a b&é%20+.txt", path, FILE)
    box.files.write(path, io.StringIO("héllo"))
    assert box.files.read(path) == run(box, f"cat '{path}'") == "héllo"
    box.files.write(path, b"")
    assert box.files.read(path) == "" and list(box.files.read(path, format="stream")) == []


@pytest.mark.parametrize("options", [{"use_octet_stream": False}, {"use_octet_stream": True}, {"gzip": True}], ids=str)
def test_bytes_in_every_encoding(box, folder, options):
    path, data = f"{folder}/data", random.randbytes(300_000)
    for source in (data, io.BytesIO(data)):
        box.files.remove(path)
        box.files.write(path, source, **options)
        assert box.files.read(path, format="bytes", gzip="gzip" in options) == data
    assert b"".join(box.files.read(path, format="stream")) == data


@pytest.mark.once
@pytest.mark.parametrize("multipart", [True, False])
def test_a_file_larger_than_a_json_body(box, folder, multipart):
    chunks = [random.randbytes(1 << 20) for _ in range(12)]
    data = b"".join(chunks)
    box.files.write(f"{folder}/large", data if multipart else iter(chunks))
    assert b"".join(box.files.read(f"{folder}/large", format="stream")) == data


def test_write_files(box, folder):
    paths = [f"{folder}/a", f"{folder}/deep/b c", f"{folder}/deep/er/é"]
    written = box.files.write_files([{"path": path, "data": path} for path in paths])
    assert [info.path for info in written] == [box.files.read(path) for path in paths] == paths


def test_relative_paths_begin_at_the_users_home(box):
    name = unique()
    assert box.files.write(name, "user's").path == f"/home/user/{name}"
    assert box.files.write(f"~/{name}", "root's", user="root").path == f"/root/{name}"
    assert (box.files.read(f"~/{name}"), box.files.read(name, user="root")) == ("user's", "root's")
    assert box.files.get_info(name, user="root").path == f"/root/{name}"


def test_owners(box):
    top = f"/{unique()}"
    box.files.write(f"{top}/users", "")
    box.files.write(f"{top}/roots", "first", user="root")
    box.files.write(f"{top}/roots", "second")
    box.files.make_dir(f"{top}/made/inner", user="root")
    owners = run(box, "stat -c '%U:%G %a' . users roots made made/inner", cwd=top).splitlines()
    assert owners == ["user:user 755", "user:user 644", "root:root 644", "root:root 755", "root:root 755"]


def test_get_info(box, folder):
    path = f"{folder}/a"
    box.files.write(path, "12345")
    info = box.files.get_info(path)
    assert (info.name, info.path, info.type, info.size, info.symlink_target) == ("a", path, FILE, 5, None)
    assert (info.mode, info.permissions, info.owner, info.group) == (0o644, "-rw-r--r--", "user", "user")
    assert abs(info.modified_time.replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds() < 600
    info = box.files.get_info(folder)
    assert (info.type, info.mode, info.permissions) == (DIR, 0o755, "drwxr-xr-x")


def test_links(box, folder):
    run(box, "mkdir real && echo text >real/a && ln -s real/a file && ln -s real folder", cwd=folder)
    assert box.files.get_info(f"{folder}/file").symlink_target == f"{folder}/real/a"
    assert box.files.read(f"{folder}/file") == "text\n"
    assert [entry.path for entry in box.files.list(f"{folder}/folder")] == [f"{folder}/folder/a"]
    box.files.remove(f"{folder}/folder")
    assert [entry.name for entry in box.files.list(folder, depth=2)] == ["file", "real", "a"]


@pytest.mark.since("2.68")
def test_a_link_tells_its_targets_type(box, folder):
    run(box, "touch a && ln -s a file && ln -s . folder", cwd=folder)
    types = [(entry.type, entry.symlink_target_type) for entry in box.files.list(folder, depth=3)]
    assert types == [(FILE, None), (e2b.FileType.SYMLINK, FILE), (e2b.FileType.SYMLINK, DIR)]


def test_folders(box, folder):
    def names(**options):
        return [entry.path.removeprefix(f"{folder}/") for entry in box.files.list(folder, **options)]

    assert names() == []
    assert (box.files.make_dir(f"{folder}/a/b"), box.files.make_dir(f"{folder}/a/b")) == (True, False)
    box.files.write_files([{"path": f"{folder}/{name}", "data": "x"} for name in ("z", "a.txt", "a/b/c", ".hidden")])
    assert names() == [".hidden", "a", "a.txt", "z"]
    assert names(depth=2) == [".hidden", "a", "a/b", "a.txt", "z"]
    assert names(depth=9) == [".hidden", "a", "a/b", "a/b/c", "a.txt", "z"]

    moved = box.files.rename(f"{folder}/a", f"{folder}/new/place")
    assert (moved.name, moved.path, moved.type) == ("place", f"{folder}/new/place", DIR)
    assert (box.files.exists(f"{folder}/a"), box.files.exists(f"{folder}/new/place/b/c")) == (False, True)
    box.files.remove(f"{folder}/new")
    box.files.remove(f"{folder}/new")
    assert names() == [".hidden", "a.txt", "z"]


def test_metadata(box, folder):
    path, metadata = f"{folder}/a", {"origin": "test", "step": "one, two"}
    assert box.files.write(path, "x", metadata=metadata).metadata == metadata
    assert box.files.get_info(path).metadata == box.files.list(folder)[0].metadata == metadata
    assert box.files.rename(path, f"{folder}/b").metadata == metadata
    box.files.write(f"{folder}/b", "y", use_octet_stream=True, metadata={"step": "three"})
    assert box.files.get_info(f"{folder}/b").metadata == {"step": "three"}
    box.files.write(f"{folder}/b", "z")
    assert box.files.get_info(f"{folder}/b").metadata is None


def test_errors(sdk, box, folder):
    files, missing, file = box.files, f"{folder}/missing", f"{folder}/file"
    files.write(file, "x")
    for exception, call in [
        (e2b.FileNotFoundException, lambda: files.read(missing)),
        (e2b.FileNotFoundException, lambda: files.read(missing, format="stream")),
        (e2b.FileNotFoundException, lambda: files.get_info(missing)),
        (e2b.FileNotFoundException, lambda: files.list(missing)),
        (e2b.FileNotFoundException, lambda: files.rename(missing, file)),
        (e2b.FileNotFoundException, lambda: Watcher(sdk, box, missing)),
        (e2b.InvalidArgumentException, lambda: files.read(folder)),
        (e2b.InvalidArgumentException, lambda: files.write(folder, "x")),
        (e2b.InvalidArgumentException, lambda: files.list(file)),
        (e2b.InvalidArgumentException, lambda: files.make_dir(file)),
        (e2b.InvalidArgumentException, lambda: Watcher(sdk, box, file)),
        (e2b.AuthenticationException, lambda: files.read(file, user="stranger")),
        (e2b.AuthenticationException, lambda: files.write(file, "x", user="stranger")),
        (e2b.AuthenticationException, lambda: files.list(folder, user="stranger")),
    ]:
        with pytest.raises(exception):
            call()


@pytest.mark.once
def test_a_full_filesystem_and_a_full_disk(sdk, server, own):
    native = server.call("POST", "/v1/sandboxes", {"resources": {"memory_mib": 256, "disk_mib": 64}})
    box = own(sdk.Sandbox.connect(native["id"]))
    with pytest.raises(e2b.NotEnoughSpaceException):
        box.files.write("/dev/shm/large", bytes(130 << 20), gzip=True)
    with pytest.raises(e2b.TimeoutException, match="disk_full"):
        box.files.write("large", bytes(200 << 20), gzip=True)


def test_watch(sdk, box, folder):
    box.files.make_dir(f"{folder}/inner")
    watcher = Watcher(sdk, box, folder)
    run(box, "touch inner/unseen; echo x >a; chmod 600 a; mv a b; rm b", cwd=folder)
    for event in [("create", "a"), ("write", "a"), ("chmod", "a"), ("rename", "a"), ("create", "b"), ("remove", "b")]:
        assert watcher.expect(*event).entry is None
    assert {event.name for event in watcher.events} == {"a", "b"}
    watcher.handle.stop()


def test_watch_a_tree_with_entries(sdk, box, folder):
    box.files.make_dir(f"{folder}/old")
    watcher = Watcher(sdk, box, folder, recursive=True, include_entry=True, allow_network_mounts=True)
    box.files.write(f"{folder}/old/a", "x")
    assert watcher.expect("write", "old/a").entry.path == f"{folder}/old/a"
    box.files.make_dir(f"{folder}/new")
    assert watcher.expect("create", "new").entry.type == DIR
    run(box, "echo x >new/b", cwd=folder)
    watcher.expect("create", "new/b")
    watcher.handle.stop()


@pytest.mark.once
def test_the_limit_of_watchers(create):
    files = create().files
    watchers = [files.watch_dir("/tmp") for _ in range(128)]
    with pytest.raises(e2b.SandboxException, match="128"):
        files.watch_dir("/tmp")
    watchers[0].stop()
    files.watch_dir("/tmp").stop()


def test_signed_links(box, folder, http):
    path = f"{folder}/a b"
    assert http.post(box.upload_url(path), files={"file": b"sent"}).status_code == 200
    assert http.get(box.download_url(path)).text == "sent"
    assert http.get(box.download_url(path, user="root", use_signature_expiration=600)).text == "sent"
    upload = box.upload_url(f"{folder}/roots", user="root", use_signature_expiration=600)
    assert http.post(upload, files={"file": b"x"}).json()[0]["path"] == f"{folder}/roots"
    assert box.files.get_info(f"{folder}/roots").owner == "root"

    expired = http.get(box.download_url(path, use_signature_expiration=-10))
    assert (expired.status_code, expired.json()["message"]) == (401, "signature is already expired")
    assert http.post(box.download_url(path), files={"file": b"x"}).status_code == 401
    assert http.get(box.download_url(path).replace("a%20b", "roots")).status_code == 401
    assert http.get(box.download_url(f"{folder}/missing")).status_code == 404


@pytest.mark.once
def test_a_signed_link_is_for_one_sandbox(box, create, http):
    other, name = create(), unique()
    box.files.write(name, "first")
    other.files.write(name, "second")
    assert [http.get(each.download_url(name)).text for each in (box, other)] == ["first", "second"]
    other.kill()
    eventually(lambda: http.get(other.download_url(name)).is_error)
