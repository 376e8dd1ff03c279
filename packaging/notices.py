"""Prints the licence texts of all that the binary includes. Packages that share a text are listed above one copy."""

import re
import sys
from collections import defaultdict
from pathlib import Path

import dependencies
from dependencies import Dependency

NOTICE = re.compile(r"(licen[cs]e|copying|copyright|notice)([-_.].*)?(?<!\.rs)(?<!\.js)(?<!\.py)", re.IGNORECASE)
LGPL = Path("/usr/share/common-licenses/LGPL-2.1")
PREFACE = """\
The pinfold binary includes the packages below, and Rust's standard library (MIT OR Apache-2.0).

The agent in it is linked statically with the GNU C Library (LGPL-2.1-or-later) of the machine that built it, whose
source that machine's distribution publishes. To link it with another copy, build Pinfold from its source.
"""


def texts(dependency: Dependency) -> set[str]:
    """Also those further down, because a crate may bundle a C library."""
    if dependency.folder is None or not dependency.folder.is_dir():
        sys.exit(f"error: the files of {dependency.name} are missing; run scripts/build-console")
    files = (file for file in dependency.folder.rglob("*") if NOTICE.fullmatch(file.name) and file.is_file())
    found = {file.read_text(encoding="utf-8", errors="replace").strip() for file in files}
    return found or {"These come with no licence file. Each names its licence by the SPDX expression above."}


def main() -> None:
    users: dict[str, list[str]] = defaultdict(list, {LGPL.read_text().strip(): ["glibc (LGPL-2.1-or-later)"]})
    for item in [*dependencies.crates(), *dependencies.npm_packages("console")]:
        for text in sorted(texts(item)):
            users[text].append(f"{item.name} {item.version} ({item.licence or 'as below'})")
    print(PREFACE)
    for text, names in users.items():
        print("=" * 120, *names, "-" * 120, text, "", sep="\n")


if __name__ == "__main__":
    main()
