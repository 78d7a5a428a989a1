"""How each measure is taken, the same for every peer. `jinni bench` follows the same methods."""

import math
import os
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import harness
from harness import Figure

SLOTS = 2
NOOP_TASKS = 20_000
MIB = 1 << 20
PAYLOAD_BYTES = 256 * MIB
SETTLE_S = 3.0


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def wait_until(ready: Callable[[], bool], cap_s: float = 60.0, step_s: float = 0.01) -> None:
    deadline = time.monotonic() + cap_s
    while not ready():
        if time.monotonic() > deadline:
            raise TimeoutError(f"not ready after {cap_s} s")
        time.sleep(step_s)


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def percentiles(name: str, seconds: list[float]) -> Iterator[Figure]:
    ordered = sorted(seconds)
    for rank in (50, 99):
        yield f"{name}_p{rank}", 1e3 * ordered[math.ceil(len(ordered) * rank / 100) - 1], "ms"


def round_trip(one_task: Callable[[], object], count: int) -> Iterator[Figure]:
    for _ in range(count // 10):
        one_task()
    yield from percentiles("round_trip", [timed(one_task) for _ in range(count)])


def throughput(wall_time: Callable[[int], float]) -> Figure:
    """`wall_time(count)` runs `count` empty tasks."""
    return "noop_throughput", NOOP_TASKS / wall_time(NOOP_TASKS), "tasks/s"


def spin(seconds: float) -> None:
    """Burn CPU time; time spent preempted does not count as work."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def metg50(wall_time: Callable[[int, float], float], start_s: float) -> Figure:
    """Bracket 50% efficiency by doubling or halving the task length, then interpolate.

    `wall_time(count, seconds)` runs `count` independent tasks of that length.
    """

    def efficiency(seconds: float) -> float:
        count = min(NOOP_TASKS, max(100, round(SLOTS / seconds)))
        return count * seconds / (SLOTS * wall_time(count, seconds))

    length, now = start_s, efficiency(start_s)
    factor = 2.0 if now < 0.5 else 0.5
    for _ in range(8):
        after = efficiency(length * factor)
        if (now < 0.5) != (after < 0.5):
            return "metg50", 1e3 * length * factor ** ((0.5 - now) / (after - now)), "ms"
        length, now = length * factor, after
    raise RuntimeError("efficiency never crossed 50%")


def touch_pages(data: Any) -> int:
    data[::4096].sum()
    return len(data)


def big_payload(remote_touch_pages: Callable[[Any], int]) -> Figure:
    """The rate at which one large array, as a task's argument, reaches a worker."""
    import numpy  # Not at the top, where it would count against every cold start.

    data = numpy.frombuffer(os.urandom(PAYLOAD_BYTES), dtype=numpy.uint8)

    def send() -> None:
        assert remote_touch_pages(data) == len(data)

    return "big_payload", len(data) / 1e6 / statistics.median(timed(send) for _ in range(5)), "MB/s"


def floats(size: int) -> Any:
    import numpy

    return numpy.arange(size // 8, dtype=numpy.float64) * 0.7


def values(
    map_size: Callable[[list[Any]], object], remote_floats: Callable[[int], Any]
) -> Iterator[Figure]:
    """256 MiB of floats as one result, and as many arguments, each of which a task measures."""
    seconds = statistics.median(timed(lambda: remote_floats(PAYLOAD_BYTES)) for _ in range(3))
    yield "vec_f64_result", PAYLOAD_BYTES / 1e6 / seconds, "MB/s"
    for each in (64 << 10, MIB):
        arrays = [floats(each) for _ in range(PAYLOAD_BYTES // each)]
        yield (
            f"floats_{each >> 10}kib",
            PAYLOAD_BYTES / 1e6 / timed(partial(map_size, arrays)),
            "MB/s",
        )


def uneven(wall_time: Callable[[list[float]], float]) -> Iterator[Figure]:
    """The share of the slots' time that is work. `wall_time` runs tasks of these lengths."""
    mixes = {
        "uneven_scattered": [0.005 * (index & -index) for index in range(1, 200)],
        "uneven_long_last": [0.005] * 200 + [0.5] * 4,
    }
    for name, lengths in mixes.items():
        yield name, 100 * sum(lengths) / SLOTS / wall_time(lengths), "% busy"


def idle_memory() -> Figure:
    """Proportional set size of every process but the client."""
    time.sleep(SETTLE_S)
    pss = harness.total(harness.descendants(), lambda process: process.memory_full_info().pss)
    return "idle_pss", pss / MIB, "MiB"
