"""Ray.

One node with two CPUs is Ray's fastest layout. A head without CPUs plus two one-CPU nodes is the
layout of a LAN.
"""

import os
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# Makes Ray take 127.0.0.1 as its address instead of looking for an outward route.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

import ray

import harness
import methods
from harness import Figure

noop = ray.remote(lambda: None)
spin = ray.remote(methods.spin)
floats = ray.remote(methods.floats)
length = ray.remote(lambda array: len(array))
touch_pages = ray.remote(methods.touch_pages)


def start(grid: bool) -> None:
    # Without this file Ray queries cloud metadata addresses, even with usage stats off.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
    store = 2048 * methods.MIB
    if grid:
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        node = {"node_ip_address": "127.0.0.1", "object_store_memory": store}
        cluster.add_node(num_cpus=0, include_dashboard=False, **node)
        for _ in range(methods.SLOTS):
            cluster.add_node(num_cpus=1, **node)
        ray.init(address=cluster.address, log_to_driver=False)
    else:
        ray.init(
            num_cpus=methods.SLOTS,
            include_dashboard=False,
            object_store_memory=store,
            log_to_driver=False,
        )


def noops(count: int) -> float:
    return methods.timed(lambda: ray.get([noop.remote() for _ in range(count)]))


def spins(count: int, seconds: float) -> float:
    return methods.timed(lambda: ray.get([spin.remote(seconds) for _ in range(count)]))


def cold_start() -> Iterator[Figure]:
    start(grid=False)
    noops(1)
    yield "cold_start", harness.since_launch(), "s"


def overhead(grid: bool) -> Iterator[Figure]:
    start(grid)
    spins(4, 0.2)
    noops(1000)
    yield methods.idle_memory()
    yield from methods.round_trip(lambda: noops(1), 1000)
    yield methods.throughput(noops)
    yield methods.metg50(spins, 0.0005)
    yield methods.big_payload(lambda data: ray.get(touch_pages.remote(data)))


def survey(grid: bool) -> Iterator[Figure]:
    start(grid)
    spins(4, 0.2)
    ray.get([floats.remote(8) for _ in range(100)])
    yield from methods.values(
        lambda arrays: ray.get([length.remote(it) for it in arrays]),
        lambda size: ray.get(floats.remote(size)),
    )
    yield from methods.uneven(
        lambda lengths: methods.timed(lambda: ray.get([spin.remote(it) for it in lengths]))
    )


CASES: dict[str, harness.Case] = {
    "one-node/cold_start": cold_start,
    "one-node/overhead": partial(overhead, grid=False),
    "grid/overhead": partial(overhead, grid=True),
    "one-node/survey": partial(survey, grid=False),
    "grid/survey": partial(survey, grid=True),
}

if __name__ == "__main__":
    harness.main("ray", lambda: version("ray"), CASES)
