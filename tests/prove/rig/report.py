"""What a run prints."""

import math
import time
from collections.abc import Sequence

SHOWN_PROBLEMS = 10


class Report:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._missed: list[str] = []

    def heading(self, text: str) -> None:
        print(f"\n[{time.monotonic() - self._began:4.0f} s] {text}")

    def event(self, text: str) -> None:
        print(f"[{time.monotonic() - self._began:4.0f} s]   {text}")

    def note(self, text: str) -> None:
        print(f"          {text}")

    def target(self, claim: str, met: bool) -> None:
        print(f"  {'met' if met else 'NOT MET':7} {claim}")
        if not met:
            self._missed.append(claim)

    def check(self, claim: str, problems: Sequence[str]) -> None:
        self.target(claim, not problems)
        for problem in problems[:SHOWN_PROBLEMS]:
            self.note(f"- {problem}")
        if len(problems) > SHOWN_PROBLEMS:
            self.note(f"- and {len(problems) - SHOWN_PROBLEMS} more")

    def conclude(self) -> bool:
        self.heading(f"Not met: {len(self._missed)}" if self._missed else "Everything was met.")
        for claim in self._missed:
            self.note(claim)
        return not self._missed


def percentile(samples: Sequence[float], percent: float) -> float:
    return sorted(samples)[max(math.ceil(len(samples) * percent / 100), 1) - 1]


def spread(seconds: Sequence[float]) -> str:
    return f"p50 {percentile(seconds, 50) * 1000:.1f} ms, p99 {percentile(seconds, 99) * 1000:.1f} ms"
