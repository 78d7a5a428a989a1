"""Times Jinni and its peers one after another, and prints how they compare."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import psutil

import report

HERE = Path(__file__).resolve().parent


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    cpu = model[1] if model else platform.machine()
    return f"Hardware: {cores} cores of {cpu}, {memory:.0f} GiB, Linux {platform.release()}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    systems = ", ".join(report.NAMES)
    parser.add_argument("systems", nargs="*", metavar="SYSTEM", help=f"{systems} (default: all)")
    parser.add_argument("--runs", type=int, default=3, help="runs to take each median from")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every figure here")
    args = parser.parse_args()
    if unknown := set(args.systems) - set(report.NAMES):
        parser.error(f"unknown systems: {sorted(unknown)}; choose from {systems}")

    lines, failed = "", []
    # The interpreter's folder has `dask`.
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for system in args.systems or report.NAMES:
        command = [sys.executable, str(HERE / f"{system}_cases.py"), "--runs", str(args.runs)]
        outcome = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        lines += outcome.stdout
        if outcome.returncode:
            failed.append(system)
    if args.json:
        args.json.write_text(lines)
    print(report.render([report.Result(**json.loads(line)) for line in lines.splitlines()]))
    print(f"{hardware()} Each figure is the median of {args.runs} runs; see docs/benchmarks.md.")
    if failed:
        sys.exit(f"some cases failed, so figures are missing for: {', '.join(failed)}")


if __name__ == "__main__":
    main()
