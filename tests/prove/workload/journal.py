"""What clients were told, which the checks later hold the installation to."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from ..rig.api import Json


@dataclass
class Claim:
    """A sandbox that a create or fork handed over."""

    sandbox: Json
    owner: str
    owners: str = ""
    """What its file `owners` should hold."""
    held_seconds: float = 0.0
    """It is known to have run at least this long."""
    execs: list[str] = field(default_factory=list)
    pauses: int = 0
    resumes: int = 0


@dataclass
class Snapshot:
    id: str
    kind: str
    owners: str


@dataclass
class Task:
    id: str
    steps: int
    began: float
    result: Json | None = None
    """As a client first saw it."""
    ended: float = 0.0


@dataclass
class Journal:
    witness: Path
    """The host's side of the volume in which each step notes that it runs."""
    claims: list[Claim] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    webhooks: list[Json] = field(default_factory=list)
    full_disks: list[tuple[float, float]] = field(default_factory=list)
    object_store_back_at: float = 0.0
    """Infinite while it is down."""
    excused: list[str] = field(default_factory=list)
    """Failures that a full disk or a missing object store accounts for."""
    failures: list[str] = field(default_factory=list)
    mix_ups: list[str] = field(default_factory=list)
    """Sandboxes that held something other than their client had put there."""

    def disk_was_full(self, since: float, until: float | None = None) -> bool:
        return any(began <= (until or time.monotonic()) and since <= ended for began, ended in self.full_disks)

    def summary(self) -> str:
        counts = {
            "sandboxes": len(self.claims),
            "of them forks": sum(bool(claim.sandbox["forked_from"]) for claim in self.claims),
            "execs": sum(len(claim.execs) for claim in self.claims),
            "pauses": sum(claim.pauses for claim in self.claims),
            "snapshots": len(self.snapshots),
            "tasks": len(self.tasks),
            "webhook deliveries": len(self.webhooks),
        }
        return ", ".join(f"{count} {what}" for what, count in counts.items())
