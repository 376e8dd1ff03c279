"""Adds to a result what programs can read: JSON for lists and dicts, a DataFrame's values and a figure's data."""

import contextlib
import datetime
import json
import sys
from typing import Any

import pinfold_charts
from IPython.core.formatters import DisplayFormatter

TABLE_ROWS = 1_000
E2B_ROWS = 100_000
MOST_VALUES = 1_000_000
JSON_ITEMS = 10_000
JSON_BYTES = 1 << 20


class Formatter(DisplayFormatter):
    for_e2b = False

    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        bundle, metadata = super().format(obj, include, exclude)  # type: ignore[no-untyped-call]
        if bundle:
            # These are extras: a value that has no such form keeps its others.
            with contextlib.suppress(Exception):
                bundle = {**extras(obj, self.for_e2b), **bundle}
        return bundle, metadata


def install(shell: Any) -> None:
    old = shell.display_formatter
    shell.display_formatter = Formatter(parent=shell, ipython_display_formatter=old.ipython_display_formatter)


def extras(value: Any, for_e2b: bool) -> dict[str, Any]:
    if isinstance(value, list | dict) and len(value) <= JSON_ITEMS:
        text = json.dumps(value, default=scalar)
        return {"application/json": json.loads(text)} if len(text) <= JSON_BYTES else {}
    if is_a(value, "pandas", "DataFrame"):
        return {"pinfold/data": columns(value)} if for_e2b else {"pinfold/table": table(value)}
    if for_e2b and is_a(value, "matplotlib.figure", "Figure"):
        return {"pinfold/chart": pinfold_charts.describe(value)}
    return {}


def is_a(value: object, module: str, name: str) -> bool:
    """Without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def scalar(value: Any) -> object:
    if not is_a(value, "numpy", "generic") or is_a(item := value.item(), "numpy", "generic"):
        raise TypeError(f"{type(value)} is not JSON")
    return item


def head(frame: Any, most_rows: int) -> Any:
    return frame.head(min(most_rows, MOST_VALUES // max(1, len(frame.columns))))


def table(frame: Any) -> dict[str, Any]:
    part = head(frame, TABLE_ROWS)
    # An index that only numbers the rows is left out.
    if any(name is not None for name in part.index.names) or part.index.dtype.kind not in "iu":
        part = part.reset_index(allow_duplicates=True)
    rows = [[plain(value) for value in row] for row in part.itertuples(index=False, name=None)]
    return {"columns": [heading(name) for name in part.columns], "rows": rows, "is_cut": len(part) < len(frame)}


def columns(frame: Any) -> dict[str, list[object]]:
    return {heading(name): [plain(value) for value in column] for name, column in head(frame, E2B_ROWS).items()}


def heading(name: object) -> str:
    return " ".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def plain(value: Any) -> object:
    if is_a(value, "numpy", "generic"):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if value is sys.modules["pandas"].NA or value is sys.modules["pandas"].NaT:
        return None
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)
