import io
import random

import e2b
import pytest
from environment import unique
from flavours import run

FILE, DIRECTORY, SYMLINK = e2b.VolumeFileType.FILE, e2b.VolumeFileType.DIRECTORY, e2b.VolumeFileType.SYMLINK


@pytest.fixture
def volume(sdk):
    volume = sdk.Volume.create(unique())
    yield volume
    sdk.Volume.destroy(volume.volume_id)


def test_create_connect_and_destroy(sdk, volume):
    assert sdk.Volume.get_info(volume.volume_id).name == volume.name
    assert (volume.volume_id, volume.name) in [(info.volume_id, info.name) for info in sdk.Volume.list()]
    volume.write_file("/a", "text")
    assert sdk.Volume.connect(volume.volume_id).read_file("/a") == "text"
    with pytest.raises(e2b.VolumeException, match=volume.name):
        sdk.Volume.create(volume.name)

    assert (sdk.Volume.destroy(volume.volume_id), sdk.Volume.destroy(volume.volume_id)) == (True, False)
    assert volume.volume_id not in [info.volume_id for info in sdk.Volume.list()]
    with pytest.raises(e2b.NotFoundException):
        sdk.Volume.connect(volume.volume_id)


def test_files(volume):
    written = volume.write_file("/a b", "héllo")
    assert (written.name, written.path, written.type, written.size) == ("a b", "/a b", FILE, 6)
    assert (written.uid, written.gid, written.mode) == (1000, 1000, 0o644)
    assert volume.read_file("/a b") == "héllo"

    data = random.randbytes(3_000_000)
    volume.write_file("/a b", io.BytesIO(data), force=True)
    assert volume.read_file("/a b", format="bytes") == b"".join(volume.read_file("/a b", format="stream")) == data
    owned = volume.write_file("/owned", b"", uid=5, gid=6, mode=0o600)
    assert (owned.uid, owned.gid, owned.mode, volume.read_file("/owned")) == (5, 6, 0o600, "")
    assert volume.update_metadata("/owned", gid=7, mode=0o640).gid == 7
    changed = volume.get_info("/owned")
    assert (changed.uid, changed.gid, changed.mode, changed.mtime) == (5, 7, 0o640, owned.mtime)


def test_folders(volume):
    assert volume.list("/") == []
    made = volume.make_dir("/a/b", uid=5, gid=6, mode=0o750, force=True)
    assert (made.path, made.type, made.uid, made.gid, made.mode) == ("/a/b", DIRECTORY, 5, 6, 0o750)
    volume.write_file("/a/b/c", "x")
    assert [entry.path for entry in volume.list("/")] == ["/a"]
    assert [entry.path for entry in volume.list("/a", depth=2)] == ["/a/b", "/a/b/c"]
    assert volume.exists("/a/b/c")
    volume.remove("/a")
    assert not volume.exists("/a")
    for call in (volume.read_file, volume.get_info, volume.list, volume.remove, volume.make_dir):
        with pytest.raises(e2b.NotFoundException):
            call("/a/b")
    with pytest.raises(e2b.NotFoundException):
        volume.update_metadata("/a", mode=0o700)


def test_a_mount(sdk, volume, create):
    volume.write_file("/given", "from outside")
    box = create(volume_mounts={"/mnt/data": volume})
    assert box.get_info().volume_mounts == [{"name": volume.name, "path": "/mnt/data"}]
    assert run(box, "cat given; echo ' and inside' >>given", cwd="/mnt/data") == "from outside"
    box.files.write("/mnt/data/made", "by the SDK")
    assert (volume.read_file("/given"), volume.read_file("/made")) == ("from outside and inside\n", "by the SDK")
    with pytest.raises(e2b.VolumeException, match="409"):
        sdk.Volume.destroy(volume.volume_id)
    with pytest.raises(e2b.SandboxException, match="missing"):
        create(volume_mounts={"/mnt/data": "missing"})


@pytest.mark.once
def test_links_are_not_followed(volume, create, tmp_path):
    (tmp_path / "file").write_text("the host's")
    box = create(volume_mounts={"/mnt/data": volume.name})
    run(box, f"ln -s {tmp_path}/file file; ln -s {tmp_path} folder", cwd="/mnt/data")
    link = volume.get_info("/file")
    assert (link.type, link.target) == (SYMLINK, f"{tmp_path}/file")
    assert [entry.path for entry in volume.list("/", depth=3)] == ["/file", "/folder"]
    for call in (
        lambda: volume.read_file("/file"),
        lambda: volume.read_file("/folder/file"),
        lambda: volume.read_file(f"/../../../../../../../../..{tmp_path}/file"),
        lambda: volume.write_file("/folder/new", "x", force=True),
        lambda: volume.make_dir("/folder/new", force=True),
    ):
        with pytest.raises((e2b.VolumeException, e2b.NotFoundException)):
            call()
    volume.remove("/folder")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "the host's")]


@pytest.mark.once
def test_a_token_is_for_one_volume(sdk, volume):
    other = sdk.Volume.create(unique())
    volume.write_file("/a", "text")
    for token in (other.token, "wrong"):
        with pytest.raises(e2b.AuthenticationException):
            volume.read_file("/a", token=token)
    assert sdk.Volume.destroy(other.volume_id)
