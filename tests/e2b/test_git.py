import e2b
import pytest
from environment import eventually
from flavours import run

PORT = 9418


@pytest.fixture
def origin(box, folder):
    """The URL of an empty repository, served from inside the sandbox."""
    box.git.init(f"{folder}/origin.git", bare=True, initial_branch="main")
    options = f"--listen=127.0.0.1 --port={PORT} --reuseaddr --export-all --enable=receive-pack --base-path={folder}"
    daemon = box.commands.run(f"git daemon {options}", background=True, timeout=0)
    url = f"git://127.0.0.1:{PORT}/origin.git"
    eventually(lambda: run(box, f"git ls-remote {url} && echo up || true"))
    yield url
    daemon.kill()


def test_local_work(box, folder):
    git, file = box.git, f"{folder}/a"
    git.init(folder, initial_branch="main")
    git.configure_user("Test", "test@example.com", scope="local", path=folder)
    git.set_config("example.key", "value", scope="local", path=folder)
    assert git.get_config("example.key", scope="local", path=folder) == "value"
    assert git.get_config("example.key") is None

    box.files.write(file, "one")
    assert git.status(folder).has_untracked
    git.add(folder)
    git.commit(folder, "One")
    box.files.write(file, "two")
    git.restore(folder, ["a"])
    assert box.files.read(file) == "one"
    box.files.write(file, "three")
    git.add(folder, files=["a"])
    assert git.status(folder).staged_count == 1
    git.reset(folder, mode="hard", target="HEAD")
    assert git.status(folder).is_clean

    git.create_branch(folder, "side")
    branches = git.branches(folder)
    assert (sorted(branches.branches), branches.current_branch) == (["main", "side"], "side")
    git.checkout_branch(folder, "main")
    git.delete_branch(folder, "side")
    assert git.branches(folder).branches == ["main"]


def test_a_remote(box, folder, origin):
    git, first, second = box.git, f"{folder}/first", f"{folder}/second"
    author = {"author_name": "Test", "author_email": "test@example.com"}
    git.init(first, initial_branch="main")
    git.remote_add(first, "origin", origin)
    assert git.remote_get(first, "origin") == origin
    git.commit(first, "Empty", allow_empty=True, **author)
    with pytest.raises(e2b.GitUpstreamException):
        git.pull(first)
    git.push(first, remote="origin", branch="main")

    git.clone(origin, second, branch="main")
    box.files.write(f"{second}/a", "pushed")
    git.add(second)
    git.commit(second, "One", **author)
    assert git.status(second).ahead == 1
    git.push(second, remote="origin", branch="main")
    git.pull(first)
    assert box.files.read(f"{first}/a") == "pushed"


@pytest.mark.once
def test_logins(create):
    box = create()
    with pytest.raises(e2b.GitAuthException):
        box.git.clone("https://api.test/login", "private")
    box.git.dangerously_authenticate("name", "word", host="api.test")
    assert "password=word" in run(box, "echo url=https://api.test | git credential fill")
