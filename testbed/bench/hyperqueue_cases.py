"""HyperQueue. Needs `cc` on PATH.

The wheel has no `hq` program: it runs the Rust server and workers as threads of a Python process.
Every task is an operating-system process; the empty task is `true`. `wait_for_jobs` polls once a
second, so completion is read from a FIFO that the last task writes to.
"""

import os
import select
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import psutil
from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

import harness
import methods
from harness import Figure

# It refuses the payload that the others are given.
PAYLOAD_BYTES = 64 * methods.MIB
QUEUED_TASKS = 100_000
SPIN_C = """
#include <stdlib.h>
#include <time.h>
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
int main(int argc, char **argv) {
    double end = now() + atof(argv[1]);
    while (now() < end) {}
}
"""


def serve(name: str, workers: int) -> None:
    """Runs a server and its workers. Unless it is "server", its workers serve that one instead."""
    directory = Path(name).resolve()
    cluster = LocalCluster(str(directory))
    if name != "server":
        (directory / "hq-current").unlink()
        (directory / "hq-current").symlink_to(Path("server", "hq-current").resolve())
    for _ in range(workers):
        cluster.start_worker(WorkerConfig(cores=1))
    (directory / "ready").touch()
    time.sleep(harness.RUN_CAP_S)


def spawn(name: str, workers: int) -> None:
    code = f"import hyperqueue_cases as hq; hq.serve({name!r}, {workers})"
    subprocess.Popen([sys.executable, "-c", code])
    methods.wait_until(Path(name, "ready").exists, step_s=0.002)


class Grid:
    def __init__(self, workers: int = methods.SLOTS) -> None:
        spawn("server", workers)
        self.client = Client(Path("server").resolve())
        self.fifo = str(Path("done").resolve())
        os.mkfifo(self.fifo)
        self.reader = os.open(self.fifo, os.O_RDWR)

    def job(self, args: list[str], count: int = 1, stdin: bytes | None = None) -> Job:
        """One task that prints to the FIFO, or `count` silent tasks and a final `echo`."""
        job = Job()
        args = [shutil.which(args[0]) or args[0], *args[1:]]
        if count == 1:
            job.program(args, stdin=stdin, stdout=self.fifo, stderr=None)
        else:
            tasks = [job.program(args, stdout=None, stderr=None) for _ in range(count)]
            job.program(["echo"], deps=tasks, stdout=self.fifo, stderr=None)
        return job

    def run(self, job: Job) -> float:
        start = time.perf_counter()
        self.client.submit(job)
        if not select.select([self.reader], [], [], 120)[0]:
            raise TimeoutError("the job printed nothing")
        os.read(self.reader, 4096)
        return time.perf_counter() - start


def cold_start() -> Iterator[Figure]:
    grid = Grid()
    grid.run(grid.job(["echo"]))
    yield "cold_start", harness.since_launch(), "s"


def overhead() -> Iterator[Figure]:
    spin = str(Path("spin").resolve())
    compiler = ["cc", "-O2", "-static", "-xc", "-o", spin, "-"]
    subprocess.run(compiler, input=SPIN_C, text=True, check=True)
    grid = Grid()
    grid.run(grid.job(["true"], 500))
    yield methods.idle_memory()
    echo = grid.job(["echo"])
    yield from methods.round_trip(lambda: grid.run(echo), 200)
    yield methods.metg50(lambda n, seconds: grid.run(grid.job([spin, str(seconds)], n)), 0.001)
    yield methods.throughput(lambda count: grid.run(grid.job(["true"], count)))


def payload() -> Iterator[Figure]:
    grid = Grid()
    job = grid.job(["wc", "-c"], stdin=os.urandom(PAYLOAD_BYTES))
    seconds = statistics.median(grid.run(job) for _ in range(3))
    yield "payload_64mib", PAYLOAD_BYTES / 1e6 / seconds, "MB/s"


def recovery(name: str, fault: signal.Signals) -> Iterator[Figure]:
    """From a signal to a worker and its task, until the task has run on the other worker."""
    grid = Grid(workers=0)
    for index in range(methods.SLOTS):
        spawn(f"worker{index}", 1)
    hang_once = "test -e marker && exec echo; echo $$ >draft; mv draft marker; exec sleep 240"
    grid.client.submit(grid.job(["sh", "-c", hang_once]))
    methods.wait_until(Path("marker").exists)
    time.sleep(1)
    task = psutil.Process(int(Path("marker").read_text()))
    victims = [it for it in harness.descendants() if it.pid in (task.ppid(), task.pid)]
    start = time.perf_counter()
    for victim in victims:
        victim.send_signal(fault)
    if not select.select([grid.reader], [], [], 90)[0]:
        raise TimeoutError("the task was not run again")
    yield name, time.perf_counter() - start, "s"


def queued() -> Iterator[Figure]:
    grid, job = Grid(workers=0), Job()
    before = methods.idle_memory()[1]
    for _ in range(QUEUED_TASKS):
        job.program(["true"], stdout=None, stderr=None)
    grid.client.submit(job)
    yield "queued_task", (methods.idle_memory()[1] - before) * methods.MIB / QUEUED_TASKS, "B"


CASES: dict[str, harness.Case] = {
    "cold_start": cold_start,
    "overhead": overhead,
    "payload": payload,
    "killed": partial(recovery, "killed_worker", signal.SIGKILL),
    "silent": partial(recovery, "silent_worker", signal.SIGSTOP),
    "queued": queued,
}

if __name__ == "__main__":
    harness.main("hyperqueue", lambda: version("hyperqueue"), CASES)
