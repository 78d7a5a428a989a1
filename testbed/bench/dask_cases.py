"""Dask distributed: one scheduler process and two single-threaded workers, without nannies."""

import os
import subprocess
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

from distributed import Client, worker_client

import harness
import methods
from harness import Figure

PORT = 8786
ADDRESS = f"tcp://127.0.0.1:{PORT}"
# Send tasks to workers ahead of need, and switch the sampling profiler off.
TUNING = {
    "DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION": "inf",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


def noop(_: int) -> None:
    pass


def start(settings: dict[str, str]) -> Client:
    env = os.environ | settings
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    subprocess.Popen(["dask", "scheduler", *local], env=env)
    worker = ["dask", "worker", ADDRESS, "--nthreads", "1", "--no-nanny", *local]
    for _ in range(methods.SLOTS):
        subprocess.Popen(worker, env=env)
    methods.wait_until(lambda: methods.listening(PORT))
    return Client(ADDRESS)


def cold_start() -> Iterator[Figure]:
    start({}).submit(noop, 0).result()
    yield "cold_start", harness.since_launch(), "s"


def overhead(settings: dict[str, str]) -> Iterator[Figure]:
    client = start(settings)
    client.wait_for_workers(methods.SLOTS, timeout=60)

    def wall_time(function: Any, inputs: Any) -> float:
        # Let the scheduler forget earlier tasks, so that they do not slow these.
        methods.wait_until(
            lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)),
            step_s=0.1,
        )
        return methods.timed(lambda: client.gather(client.map(function, inputs, pure=False)))

    def remote_touch_pages(data: Any) -> int:
        remote = client.scatter(data, direct=True, hash=False)
        return int(client.submit(methods.touch_pages, remote).result())

    wall_time(noop, range(500))
    wall_time(methods.spin, [0.01] * 10)
    yield methods.idle_memory()
    yield from methods.round_trip(lambda: client.submit(noop, 0, pure=False).result(), 300)
    yield methods.metg50(lambda count, seconds: wall_time(methods.spin, [seconds] * count), 0.001)
    yield methods.big_payload(remote_touch_pages)
    yield methods.throughput(lambda count: wall_time(noop, range(count)))


def survey(settings: dict[str, str]) -> Iterator[Figure]:
    client = start(settings)
    client.wait_for_workers(methods.SLOTS, timeout=60)

    def run(function: Any, inputs: Any) -> Any:
        return client.gather(client.map(function, inputs, pure=False), direct=True)

    run(methods.floats, [8] * 100)
    yield from methods.uneven(lambda lengths: methods.timed(lambda: run(methods.spin, lengths)))
    yield from methods.values(
        lambda arrays: run(len, client.scatter(arrays, direct=True, hash=False)),
        lambda size: run(methods.floats, [size]),
    )


def fib(n: int) -> int:
    if n < 2:
        return n
    with worker_client() as client:
        return int(sum(client.gather(client.map(fib, [n - 1, n - 2], pure=False))))


def nested(settings: dict[str, str]) -> Iterator[Figure]:
    client = start(settings)
    client.wait_for_workers(methods.SLOTS, timeout=60)
    client.gather(client.map(noop, range(500), pure=False))

    def run() -> None:
        if client.submit(fib, 12, pure=False).result() != 144:
            raise RuntimeError("fib(12) came out wrong")

    yield "fib12", 1e3 * methods.timed(run), "ms"


CASES: dict[str, harness.Case] = {
    "default/cold_start": cold_start,
    "default/overhead": partial(overhead, {}),
    "tuned/overhead": partial(overhead, TUNING),
    "default/survey": partial(survey, {}),
    "default/nested": partial(nested, {}),
    "tuned/nested": partial(nested, TUNING),
}

if __name__ == "__main__":
    harness.main("dask", lambda: version("distributed"), CASES)
