"""etcd as a leased service registry. Needs `etcd` on PATH.

One member with default durability (fsync), driven over gRPC. Each rate comes with the CPU used by
client and server: a client near 1.0 cores is the bottleneck.
"""

import asyncio
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

import aetcd
import psutil
from aetcd import rpc

import harness
import methods
from harness import Figure

HOST, PORT = "127.0.0.1", 2379
KEYS = 10_000
IN_FLIGHT = 100
RENEWALS = 50_000
WARM_UP = 3
PREFIX, VALUE = b"/services/", b"x" * 256


def etcd_version() -> str:
    return subprocess.check_output([*harness.UNSHARE, "etcd", "--version"], text=True).split()[2]


def start() -> psutil.Process:
    clients, peers = f"http://{HOST}:{PORT}", f"http://{HOST}:2380"
    flags = {
        "listen-client-urls": clients,
        "advertise-client-urls": clients,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
    }
    server = subprocess.Popen(["etcd", *(f"--{name}={value}" for name, value in flags.items())])
    methods.wait_until(lambda: methods.listening(PORT))
    return psutil.Process(server.pid)


async def rate(name: str, count: int, server: psutil.Process, work: Awaitable[Any]) -> list[Figure]:
    def clocks() -> tuple[float, float, float]:
        times = server.cpu_times()
        return time.perf_counter(), time.process_time(), times.user + times.system

    before = clocks()
    await work
    wall, client_cpu, server_cpu = (b - a for a, b in zip(before, clocks(), strict=True))
    return [
        (name, count / wall, "1/s"),
        (f"{name}_client_cpu", client_cpu / wall, "cores"),
        (f"{name}_server_cpu", 1e6 * server_cpu / count, "us/op"),
    ]


async def latency(name: str, action: Callable[[], Awaitable[object]], count: int) -> list[Figure]:
    seconds = []
    for _ in range(WARM_UP + count):
        begin = time.perf_counter()
        await action()
        seconds.append(time.perf_counter() - begin)
    return list(methods.percentiles(name, seconds[WARM_UP:]))


async def measure(server: psutil.Process, client: Any) -> list[Figure]:
    await client.put(b"first", VALUE)
    leases: list[int] = []

    async def register(lane: int) -> None:
        for index in range(lane, KEYS, IN_FLIGHT):
            lease = await client.lease(600)
            await client.put(PREFIX + b"%05d" % index, VALUE, lease=lease)
            leases.append(lease.id)

    async def renew() -> None:
        async def requests() -> AsyncIterator[Any]:
            for index in range(RENEWALS):
                yield rpc.LeaseKeepAliveRequest(ID=leases[index % KEYS])

        renewed = [reply.TTL > 0 async for reply in client.leasestub.LeaseKeepAlive(requests())]
        assert sum(renewed) == RENEWALS

    async def read_all() -> None:
        request = rpc.RangeRequest(key=PREFIX, range_end=PREFIX + b"\xff")
        assert len((await client.kvstub.Range(request)).kvs) == KEYS

    registrations = asyncio.gather(*map(register, range(IN_FLIGHT)))
    figures = await rate("grant_put", KEYS, server, registrations)
    figures += await rate("keep_alive", RENEWALS, server, renew())
    figures += await latency("prefix_read_10000", read_all, 100)
    events = aiter(await client.watch(b"watched"))

    async def put_and_see() -> None:
        await asyncio.gather(client.put(b"watched", VALUE), anext(events))

    return figures + await latency("put_to_watch", put_and_see, 1000)


def registry() -> Iterator[Figure]:
    async def run() -> list[Figure]:
        server = start()
        options = {"grpc.max_receive_message_length": -1}
        async with aetcd.Client(HOST, PORT, options=options) as client:
            return await measure(server, client)

    yield from asyncio.run(run())


if __name__ == "__main__":
    harness.main("etcd", etcd_version, {"registry": registry})
