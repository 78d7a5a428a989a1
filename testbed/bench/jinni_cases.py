"""Jinni. Needs release builds of `jinni` and of the programs that `run` builds on PATH.

Client, lookup, broker and two one-slot hosts are separate processes, with TLS between them.
"""

import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

import harness
import methods
from harness import Figure

IDLE_S = 20.0
CLIENTS = 50


def jinni(*args: str) -> str:
    return subprocess.check_output(["jinni", *args], text=True)


def hosts() -> list[str]:
    return [host["name"] for host in json.loads(jinni("hosts", "--json"))]


def figures(json_lines: str) -> Iterator[Figure]:
    for line in map(json.loads, json_lines.splitlines()):
        yield line["case"], line["value"], line["unit"]


def create_grid(program: str, command: str) -> int:
    """Returns the serving process's id once it has stored the grid's credential."""
    log = Path("first-node.log")
    with log.open("w") as sink:
        server = subprocess.Popen([program, command, "--new"], stderr=sink)
    methods.wait_until(lambda: "serving" in log.read_text())
    return server.pid


def start() -> dict[int, str]:
    """Returns the role of each process, by its id."""
    roles = {create_grid("jinni", "lookup"): "lookup"}
    others = [["broker"], *[["compute", "--slots", "1"]] * methods.SLOTS]
    for args in others:
        roles[subprocess.Popen(["jinni", *args, "--port", "0"]).pid] = args[0]
    methods.wait_until(lambda: len(hosts()) == methods.SLOTS)
    return roles


def cold_start() -> Iterator[Figure]:
    yield "cold_start", methods.timed(lambda: jinni("pi", "--local", "--intervals", "1000")), "s"


def overhead() -> Iterator[Figure]:
    start()
    yield from figures(jinni("bench", "--json"))


def survey(*options: str) -> Iterator[Figure]:
    if "--local" not in options:
        start()
    command = ["survey", *options, "large", "many", "uneven", "handles"]
    yield from figures(subprocess.check_output(command, text=True))


def clients() -> Iterator[Figure]:
    """From the launch of the first to the exit of the last. Each runs 20,000 empty tasks."""
    start()
    command = ["survey", "--size", "20", "map"]
    subprocess.run(command, check=True)

    def crowd() -> None:
        running = [subprocess.Popen(command) for _ in range(CLIENTS)]
        if any(client.wait() for client in running):
            raise RuntimeError("a client failed")

    yield "many_clients", CLIENTS * 20_000 / methods.timed(crowd), "tasks/s"


def start_up() -> Iterator[Figure]:
    """From launch to exit, on a running grid."""
    start()
    for name, args in [("hosts", ["hosts"]), ("run", ["run", "true", ":::", "1"])]:
        times = [methods.timed(partial(jinni, *args)) for _ in range(21)]
        yield f"start_up_{name}", 1e3 * statistics.median(times), "ms"


def up_to_listed() -> Iterator[Figure]:
    start()
    newcomer = os.environ | {"JINNI_HOME": str(Path("newcomer").resolve())}
    subprocess.run(["jinni", "join", jinni("invite").strip()], env=newcomer, check=True)

    def come_up() -> None:
        subprocess.Popen(["jinni", "up", "--name", "newcomer", "--port", "0"], env=newcomer)
        methods.wait_until(lambda: "newcomer" in hosts(), step_s=0)

    yield "up_to_listed", methods.timed(come_up), "s"


def idle() -> Iterator[Figure]:
    # PSS divides each page among those that map it, so the executable must be this one's alone.
    own_copy = shutil.copy(shutil.which("jinni") or "jinni", Path.cwd())
    pid = create_grid(str(own_copy), "up")
    methods.wait_until(lambda: bool(hosts()))
    time.sleep(methods.SETTLE_S)
    # The process's CPU clock, as clock_getcpuclockid(3) names it: /proc counts only whole ticks.
    clock = ~pid << 3 | 2
    before = time.clock_gettime(clock)
    time.sleep(IDLE_S)
    yield "idle_cpu", 100 * (time.clock_gettime(clock) - before) / IDLE_S, "%"
    yield methods.idle_memory()


def peak_memory(millions: int) -> Iterator[Figure]:
    """The largest resident set that any process of each role reaches during one `map`."""
    roles = start()
    client = subprocess.Popen(["jinni", "bench", "throughput", "--tasks", str(millions * 10**6)])
    roles[client.pid] = "client"
    peaks: dict[str, float] = {}
    while client.poll() is None:
        for process in harness.descendants():
            role = roles.get(process.pid, "runner")
            peaks[role] = max(peaks.get(role, 0), high_water_mib(process))
        time.sleep(0.02)
    if client.returncode:
        raise RuntimeError("the map failed")
    for role, peak in peaks.items():
        yield f"peak_{role}_{millions}m", peak, "MiB"


def nested_memory() -> Iterator[Figure]:
    """The largest resident sets of all processes together, while fib(25) runs."""
    start()
    client = subprocess.Popen(["jinni", "bench", "nested"])
    peak = 0.0
    while client.poll() is None:
        peak = max(peak, sum(map(high_water_mib, harness.descendants())))
    if client.returncode:
        raise RuntimeError("the recursion failed")
    yield "fib25_memory", peak, "MiB"


def high_water_mib(process: psutil.Process) -> float:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return int(match[1]) / 1024
    return 0


def group() -> Iterator[Figure]:
    start()
    times = re.findall(r"([\d.]+) µs", subprocess.check_output(["ping_pong"], text=True))
    for case, micros in zip(("group_round_trip", "tonic_round_trip"), times, strict=True):
        yield case, float(micros) / 1e3, "ms"


def registry() -> Iterator[Figure]:
    yield from figures(subprocess.check_output(["registry", "--bench"], text=True))


CASES: dict[str, harness.Case] = {
    "cold_start": cold_start,
    "overhead": overhead,
    "survey": survey,
    "embedded/survey": partial(survey, "--local"),
    "clients": clients,
    "start_up": start_up,
    "up_to_listed": up_to_listed,
    "idle": idle,
    "memory_1m": partial(peak_memory, 1),
    "memory_10m": partial(peak_memory, 10),
    "nested_memory": nested_memory,
    "group": group,
    "registry": registry,
}

if __name__ == "__main__":
    harness.main("jinni", lambda: jinni("--version").split()[-1], CASES)
