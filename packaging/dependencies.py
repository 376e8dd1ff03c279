"""What the binary, the console and the SDKs need at run time, as their package managers describe it."""

import json
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPO = Path(__file__).resolve().parents[1]
TARGETS = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"]
#: Older Python packages have these in place of an SPDX expression.
CLASSIFIERS = {
    "License :: OSI Approved :: MIT License": "MIT",
    "License :: OSI Approved :: Apache Software License": "Apache-2.0",
}


@dataclass(frozen=True)
class Dependency:
    name: str
    version: str
    #: An SPDX expression, or empty if the package declares none.
    licence: str
    #: Its files, for what Pinfold ships a copy of.
    folder: Path | None = None


def _json_from(*command: str) -> Any:
    return json.loads(subprocess.run(command, cwd=REPO, check=True, stdout=subprocess.PIPE).stdout)


def crates() -> Iterator[Dependency]:
    """Those of the binary and of the agent in it, without what only tests and build scripts use."""
    platforms = [f"--filter-platform={target}" for target in TARGETS]
    metadata = _json_from("cargo", "metadata", "--quiet", "--locked", "--format-version=1", *platforms)
    packages = {package["id"]: package for package in metadata["packages"]}
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    waiting = [key for key in metadata["workspace_members"] if packages[key]["name"] in ("pinfold", "pinfold-guest")]
    reached = set()
    while waiting:
        if (key := waiting.pop()) not in reached:
            reached.add(key)
            waiting += [edge["pkg"] for edge in edges[key] if any(use["kind"] is None for use in edge["dep_kinds"])]
    for key in sorted(reached.difference(metadata["workspace_members"])):
        package = packages[key]
        # Cargo still takes `MIT/Apache-2.0`.
        licence = (package["license"] or "").replace("/", " OR ")
        yield Dependency(package["name"], package["version"], licence, Path(package["manifest_path"]).parent)


def npm_packages(project: str) -> Iterator[Dependency]:
    for path, package in json.loads((REPO / project / "package-lock.json").read_text())["packages"].items():
        if path and not package.get("dev"):
            name = path.rpartition("node_modules/")[2]
            yield Dependency(name, package["version"], package.get("license", ""), REPO / project / path)


def python_packages() -> Iterator[Dependency]:
    """With every extra, at the versions that the SDK is tested with."""
    project = tomllib.loads((REPO / "sdk/python/pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + [item for extra in project["optional-dependencies"].values() for item in extra]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--ignore-installed"]
    report = _json_from(*pip, "--dry-run", "--report=-", "--constraint=sdk/python/requirements-dev.txt", *wanted)
    for metadata in (item["metadata"] for item in report["install"]):
        classified = " AND ".join(CLASSIFIERS[name] for name in metadata.get("classifier", []) if name in CLASSIFIERS)
        licence = metadata.get("license_expression") or classified or metadata.get("license", "")
        yield Dependency(metadata["name"], metadata["version"], licence)
