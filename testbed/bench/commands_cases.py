"""`jinni run` and its peers, each with two slots. Needs `jinni`, `parallel` and GNU `time`.

Jinni's client, lookup, broker and two hosts are separate processes, with TLS between them. Its
times, like those of xargs and parallel, run from launch to exit. HyperQueue's run from submitting a
job that has already been built. The systems take turns, and each figure is a median.
"""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import harness
import hyperqueue_cases
import jinni_cases
import methods
from harness import Figure

ROUNDS = 3
FILES = 10_000
FILE_BYTES = 2000
XARGS = f"xargs -P{methods.SLOTS}"
PARALLEL = f"parallel --will-cite -j{methods.SLOTS}"
PEAK = "/usr/bin/time -f %M -o peak"


def bash(script: str) -> float:
    start = time.perf_counter()
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], check=True)
    return time.perf_counter() - start


def rate(count: int, command: str) -> float:
    return count / bash(f"seq {count} | {command}")


def compare(name: str, rates: Mapping[str, Callable[[], float]]) -> Iterator[Figure]:
    rounds = [{system: run() for system, run in rates.items()} for _ in range(ROUNDS)]
    medians = {system: statistics.median(it[system] for it in rounds) for system in rates}
    for system, median in medians.items():
        yield f"{name}_{system}", median, "commands/s"
    for peer in list(rates)[1:]:
        yield f"{name}_jinni_over_{peer}", medians["jinni"] / medians[peer], "x"


def true() -> Iterator[Figure]:
    """The targets are 0.8 times xargs, 2 times HyperQueue and 3 times parallel."""
    jinni_cases.start()
    queue = hyperqueue_cases.Grid()
    rates: dict[str, Callable[[], float]] = {
        "jinni": partial(rate, 10_000, "jinni run true"),
        "xargs": partial(rate, 10_000, f"{XARGS} -n1 true"),
        "hyperqueue": lambda: 5000 / queue.run(queue.job(["true"], 5000)),
        "parallel": partial(rate, 1000, f"{PARALLEL} true"),
    }
    yield from compare("true", rates)


def files() -> Iterator[Figure]:
    """Jinni sends each file to a host and its copy back. xargs copies them where they lie."""
    jinni_cases.start()
    Path("in").mkdir()
    for number in range(1, FILES + 1):
        Path("in", str(number)).write_bytes(os.urandom(FILE_BYTES))

    def copy(command: str) -> float:
        Path("out").mkdir()
        result = rate(FILES, f"{command} cp in/{{}} out/{{}}")
        # Deleting them would slow the file system for the next run.
        bash(f"diff -r in out; mv out out-{time.monotonic_ns()}")
        return result

    jinni = "jinni run --transferfile in/{} --return out/{}"
    rates = {"jinni": partial(copy, jinni), "xargs": partial(copy, f"{XARGS} -I{{}}")}
    yield from compare("files", rates)


def memory(count: int) -> Iterator[Figure]:
    """The client's peak while it runs the first `count` of a million arguments."""
    jinni_cases.start()
    bash("seq 1000000 > million")
    for share in (count // 10, count):
        job = f"{PEAK} jinni run -k echo :::: million"
        bash(f"{job} | head -n {share} | cmp - <(seq {share})")
        yield f"client_peak_after_{share}", int(Path("peak").read_text()) / 1024, "MiB"


CASES: dict[str, harness.Case] = {"true": true, "files": files, "memory": partial(memory, 100_000)}

if __name__ == "__main__":
    harness.main("jinni run", lambda: jinni_cases.jinni("--version").split()[-1], CASES)
