"""A data directory in the form in which it is kept, and the way back from it."""

import contextlib
import json
import lzma
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from api.stack import Stack

FIXTURES = Path(__file__).parent / "fixtures"
PLAIN_FILES = ("dev.json", "master.key")
PLAIN_FOLDERS = ("objects", "volumes")
TEMPORAL = "temporal/temporal.db"
# Lines of a dump that only some versions of Postgres know.
UNPORTABLE = re.compile(r"^(\\(un)?restrict |SET transaction_timeout |-- Dumped ).*\n", re.MULTILINE)
# The audit log's times are under its hashes.
UNSIGNED_ROWS = re.compile(r"^COPY public\.(?!audit_).*?^\\\.$", re.MULTILINE | re.DOTALL)
DAY_OF_COLUMN = re.compile(r"(?<=[\t\n])\d{4}-\d\d-\d\d(?=[ \t\n])")
DAY = re.compile(r"\d{4}-\d\d-\d\d")


@contextlib.contextmanager
def new_stack():
    """Not yet started."""
    with tempfile.TemporaryDirectory(prefix="pinfold-upgrade.", dir="/var/tmp") as home:
        Path(home).chmod(0o755)
        stack = Stack(Path(home))
        yield stack
        assert not stack.errors(), "\n".join(stack.errors())


@contextlib.contextmanager
def running(stack, *flags):
    try:
        stack.start(*flags)
        yield
    finally:
        stack.stop()


def _postgres(stack, program, *arguments, text=None):
    pid = (stack.data / "postgres/data/postmaster.pid").read_text().split()[0]
    command = [Path(f"/proc/{pid}/exe").resolve().with_name(program), *arguments, stack.connection["database_url"]]
    env = {"PATH": os.environ["PATH"], "PGTZ": "UTC"}
    done = subprocess.run(command, input=text, env=env, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def sql(stack, text):
    options = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1", "--single-transaction"]
    return _postgres(stack, "psql", *options, "--file=-", text=text).strip()


def save(stack, facts, folder):
    """The stack must have stopped."""
    facts = {"recorded_at": datetime.now(UTC).isoformat(), "url": stack.url, **facts}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name in PLAIN_FILES:
        shutil.copyfile(stack.data / name, folder / name)
    for name in PLAIN_FOLDERS:
        shutil.copytree(stack.data / name, folder / name, copy_function=shutil.copyfile)
    with contextlib.closing(sqlite3.connect(stack.data / TEMPORAL)) as temporal:
        temporal.execute("VACUUM")
    (folder / "temporal.db.xz").write_bytes(lzma.compress((stack.data / TEMPORAL).read_bytes()))
    with running(stack, "--services-only"):
        dump = _postgres(stack, "pg_dump", "--no-owner")
    (folder / "database.sql").write_text(UNPORTABLE.sub("", dump), encoding="utf-8")
    (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


class Fixture:
    """Its dates are moved by whole days, so that it is less than a day old and no retention has run out."""

    def __init__(self, folder):
        self.folder = folder
        self.facts = json.loads((folder / "facts.json").read_text())
        self._age = timedelta((datetime.now(UTC) - datetime.fromisoformat(self.facts["recorded_at"])).days)

    def _move(self, day):
        return str(date.fromisoformat(day[0]) + self._age)

    def replies(self, url):
        """By caller and path, as a server at `url` should give them today."""
        return json.loads(DAY.sub(self._move, json.dumps(self.facts["replies"]).replace(self.facts["url"], url)))

    def restore(self, stack):
        """Leaves the stack's data as the release did, so that the next start is the one that migrates it."""
        dump = (self.folder / "database.sql").read_text(encoding="utf-8")
        dump = UNSIGNED_ROWS.sub(lambda rows: DAY_OF_COLUMN.sub(self._move, rows[0]), dump)
        stack.data.mkdir()
        shutil.copyfile(self.folder / "dev.json", stack.data / "dev.json")
        with running(stack, "--services-only"):
            empty = "DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC;\n"
            sql(stack, empty + dump)
        for name in PLAIN_FILES:
            shutil.copyfile(self.folder / name, stack.data / name)
        for name in PLAIN_FOLDERS:
            shutil.copytree(self.folder / name, stack.data / name, dirs_exist_ok=True)
        for file in stack.data.glob(f"{TEMPORAL}*"):
            file.unlink()
        (stack.data / TEMPORAL).write_bytes(lzma.decompress((self.folder / "temporal.db.xz").read_bytes()))
