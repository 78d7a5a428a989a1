"""Runs one system's benchmark cases in isolation.

Usage: python <system>_cases.py [--runs N] [CASE ...]

Every run of a case gets a fresh interpreter, a scratch folder (also its HOME) and a network
namespace that holds only loopback. Medians go to standard output as JSON lines; single runs, and
the CPU that other programs used meanwhile, go to standard error. Linux only.
"""

import argparse
import contextlib
import ctypes
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import psutil

Figure = tuple[str, float, str]  # name, value, unit
Case = Callable[[], Iterator[Figure]]

RUN_CAP_S = 240.0
PR_SET_CHILD_SUBREAPER = 36
KTHREADD = 2
UNSHARE = ["unshare", "-n" if os.geteuid() == 0 else "-rn"]


def since_launch() -> float:
    """Seconds since just before this interpreter was started."""
    return time.monotonic() - float(os.environ["BENCH_LAUNCHED"])


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def total(processes: Iterable[psutil.Process], read: Callable[[psutil.Process], float]) -> float:
    result = 0.0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            result += read(process)
    return result


def _cpu_of_others() -> float:
    def cpu(process: psutil.Process) -> float:
        if process.pid in (os.getpid(), KTHREADD) or process.ppid() == KTHREADD:
            return 0.0
        times = process.cpu_times()
        return times.user + times.system + times.children_user + times.children_system

    return total(psutil.process_iter(), cpu)


def _end_descendants() -> None:
    for _ in range(20):
        left = descendants()
        if not left:
            return
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(left, timeout=2)


def _run_isolated(system: str, case: str) -> list[Figure]:
    script = Path(sys.argv[0]).resolve()
    shell = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*UNSHARE, *shell, sys.executable, str(script), "--inside", case]
    with tempfile.TemporaryDirectory(prefix="bench") as scratch:
        log, figures = Path(scratch, "log"), Path(scratch, "figures")
        others, start = _cpu_of_others(), time.monotonic()
        env = {"PATH": os.environ["PATH"], "HOME": scratch, "TMPDIR": scratch}
        env |= {"PYTHONPATH": str(script.parent), "PYTHONDONTWRITEBYTECODE": "1"}
        env["BENCH_LAUNCHED"] = str(start)
        try:
            with log.open("w") as sink, contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run(
                    command,
                    cwd=scratch,
                    env=env,
                    stdout=sink,
                    stderr=sink,
                    timeout=RUN_CAP_S,
                    check=False,
                )
        finally:
            _end_descendants()
        if not figures.exists():
            print(f"{system} {case} failed:\n{log.read_text()[-3000:]}", file=sys.stderr)
            return []
        result = [(name, value, unit) for name, value, unit in json.loads(figures.read_text())]
    load = (_cpu_of_others() - others) / (time.monotonic() - start)
    shown = ", ".join(f"{name}={value:.5g} {unit}" for name, value, unit in result)
    print(f"{system} {case}: {shown} [other programs: {load:.2f} cores]", file=sys.stderr)
    return result


def main(system: str, version: Callable[[], str], cases: Mapping[str, Case]) -> None:
    """A case named `LAYOUT/NAME` gives figures for that layout of the system."""
    parser = argparse.ArgumentParser(description=f"Measure {system}.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(cases):
        parser.error(f"unknown cases: {sorted(unknown)}")
    # Adopt orphans, so that every process a system starts stays a descendant.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if args.inside:
        if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
            sys.exit(f"refusing to start {system} outside a loopback-only network namespace")
        Path("figures").write_text(json.dumps(list(cases[args.inside]())))
        os._exit(0)  # The parent ends the system's processes.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Clean up on the way out.
    failed = False
    for case in args.cases or cases:
        samples: dict[tuple[str, str], list[float]] = {}
        for _ in range(args.runs):
            figures = _run_isolated(system, case)
            failed |= not figures
            for name, value, unit in figures:
                samples.setdefault((name, unit), []).append(value)
        source = {"peer": system, "version": version(), "layout": case.rpartition("/")[0]}
        for (name, unit), values in samples.items():
            median = float(f"{statistics.median(values):.4g}")
            print(json.dumps(source | {"case": name, "value": median, "unit": unit}), flush=True)
    sys.exit(int(failed))
