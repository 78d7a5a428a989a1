"""Times Jinni and its peers one after another, and prints how they compare."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

import report

HERE = Path(__file__).resolve().parent


def build(name: str, *cargo_args: str) -> str:
    """Returns the path of the executable target with this name."""
    command = ["cargo", *cargo_args, "--locked", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd=HERE, text=True).splitlines())
    built = {it["target"]["name"]: it["executable"] for it in messages if it.get("executable")}
    return str(built[name])


def install_jinni(folder: Path) -> None:
    (folder / "jinni").symlink_to(build("jinni", "build", "--release", "-p", "jinni-cli"))
    for name in ("ping_pong", "survey"):
        example = build(name, "build", "--release", "-p", "jinni-testbed", "--example", name)
        (folder / f"jinni-{name.replace('_', '-')}").symlink_to(example)
    bench = build("registry", "bench", "--no-run", "-p", "jinni-lookup", "--bench", "registry")
    (folder / "jinni-registry").symlink_to(bench)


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
    with tempfile.TemporaryDirectory(prefix="bench") as programs:
        # The interpreter's folder has `dask`; an ordinary account's PATH may lack `ip`.
        path = [programs, str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"]
        env = os.environ | {"PATH": os.pathsep.join(path)}
        for system in args.systems or report.NAMES:
            if system == "jinni":
                install_jinni(Path(programs))
            command = [sys.executable, str(HERE / f"{system}_cases.py"), "--runs", str(args.runs)]
            outcome = subprocess.run(
                command, env=env, stdout=subprocess.PIPE, text=True, check=False
            )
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
