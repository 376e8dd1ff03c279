"""The command line of `scripts/prove`."""

import argparse
import asyncio
import math
import os
import secrets
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from . import activities, crashes, load
from .rig.report import Report


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1000:
        raise argparse.ArgumentTypeError("give a whole number from 1 to 1000")
    return int(text)


def scale(text: str) -> float:
    if math.isnan(float(text)) or not 0.01 <= float(text) <= 10:
        raise argparse.ArgumentTypeError("give a number from 0.01 to 10")
    return float(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/prove")
    commands = parser.add_subparsers(dest="command", required=True)
    crash = commands.add_parser("crashes", help="run a mixed workload through faults")
    crash.add_argument("--faults", type=count, default=8, help="each 8 have every kind once (default: 8)")
    crash.add_argument("--seed", type=int, default=secrets.randbelow(1_000_000), help="(default: random)")
    commands.add_parser("activities", help="fail and repeat every activity")
    loads = commands.add_parser("load", help="measure under load")
    loads.add_argument("scenario", nargs="?", choices=load.SCENARIOS, help="(default: all)")
    loads.add_argument("--scale", type=scale, default=1.0, help="multiplies each scenario's size (default: 1)")
    for command in commands.choices.values():
        # /tmp is often in memory, where sandboxes' disks would count against their memory limits.
        command.add_argument("--dir", type=Path, default=Path("/var/tmp"), help="where to work (default: /var/tmp)")
        command.add_argument("--keep", action="store_true", help="keep the logs and data of a run that passes")
    args = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("sandboxes need root")
    if not args.dir.is_dir():
        parser.error(f"{args.dir} is not a folder")
    return args


async def run(args: argparse.Namespace, home: Path, report: Report) -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    if args.command == "crashes":
        await crashes.run(home, report, args.faults, args.seed)
    elif args.command == "activities":
        await activities.run(home, report)
    else:
        await load.run(home, report, args.scenario, args.scale)


def main() -> int:
    args, report = parse(), Report()
    home = Path(tempfile.mkdtemp(prefix="pinfold-prove-", dir=args.dir)).resolve()
    # Postgres runs as another user.
    home.chmod(0o711)
    passed = False
    try:
        asyncio.run(run(args, home, report))
        passed = report.conclude()
    except (KeyboardInterrupt, asyncio.CancelledError):
        print("Interrupted.")
    finally:
        if passed and not args.keep:
            shutil.rmtree(home)
        else:
            print(f"Logs and data are in {home}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
