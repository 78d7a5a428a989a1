"""Sets Jinni's figures beside the best peer's and the targets, as Markdown."""

from dataclasses import dataclass, replace

NAMES = {"jinni": "Jinni", "ray": "Ray", "dask": "Dask", "hyperqueue": "HyperQueue", "etcd": "etcd"}
SCHEDULERS = ("ray", "dask", "hyperqueue")
ROLES = ("client", "lookup", "broker", "compute", "runner")
# Ten times the tasks may take this much more memory, and still count as flat.
FLAT = 1.25


@dataclass(frozen=True)
class Result:
    """One line of a system's output."""

    peer: str
    version: str
    layout: str
    case: str
    value: float
    unit: str

    @property
    def source(self) -> str:
        return NAMES[self.peer] + (f" ({self.layout})" if self.layout else "")

    def __str__(self) -> str:
        number = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return number + {"1/s": "/s", "tasks/s": "/s", "%": "%", "% busy": "%"}.get(
            self.unit, f" {self.unit}"
        )


@dataclass(frozen=True)
class Measure:
    title: str
    case: str
    # The systems to compare with, each as `peer` or `peer/layout`.
    rivals: tuple[str, ...] = ()
    # The target: this many times as good as the best rival, or else no more than `limit`.
    times: float | None = None
    limit: float | None = None
    # The rivals' case, where it is not the same.
    against: str | None = None
    # Jinni's layout; by default, separate processes.
    layout: str = ""


MEASURES = (
    Measure("Empty tasks through `map`", "noop_throughput", ("ray", "dask"), times=100),
    Measure("Round trip of one task, p50", "round_trip_p50", ("ray/one-node",), times=4),
    Measure("Round trip of one task, p99", "round_trip_p99", SCHEDULERS),
    Measure("Shortest task that keeps the cores 50% busy", "metg50", SCHEDULERS, times=50),
    Measure("One 256 MiB argument", "big_payload", SCHEDULERS),
    Measure("The same, beside Ray between nodes", "big_payload", ("ray/grid",), times=2),
    Measure("The same, as a `Vec<u8>`", "vec_u8", SCHEDULERS, against="big_payload"),
    Measure("The same, as a `Vec<f64>`", "vec_f64", SCHEDULERS, against="big_payload"),
    Measure("One 256 MiB `Vec<f64>` as a result", "vec_f64_result", ("ray/grid", "dask")),
    Measure("256 arguments of 1 MiB", "floats_1024kib", ("ray/grid", "dask")),
    Measure("4,096 arguments of 64 KiB", "floats_64kib", SCHEDULERS),
    Measure(
        "One 256 MiB `Vec<f64>` as a result, on one node",
        "vec_f64_result",
        ("ray/one-node",),
        layout="embedded",
    ),
    Measure(
        "256 arguments of 1 MiB, on one node",
        "floats_1024kib",
        ("ray/one-node",),
        layout="embedded",
    ),
    Measure("Cores kept busy by tasks of 5 to 640 ms", "uneven_scattered", SCHEDULERS),
    Measure("The same, by 200 of 5 ms and then 4 of 500 ms", "uneven_long_last", SCHEDULERS),
    Measure("The same, by one of 2 s and then 100,000 of 20 µs", "uneven_long_first"),
    Measure(
        "Empty tasks with a handle each", "handles_async", SCHEDULERS, against="noop_throughput"
    ),
    Measure("The same, with `wait`", "handles_blocking", SCHEDULERS, against="noop_throughput"),
    Measure(
        "Empty tasks from 50 clients at once, beside one",
        "many_clients",
        ("jinni",),
        against="noop_throughput",
    ),
    Measure(
        "Empty tasks with a listener, beside none",
        "listened_throughput",
        ("jinni",),
        times=0.5,
        against="noop_throughput",
    ),
    Measure(
        "Direct round trip, p50, beside a brokered one",
        "direct_round_trip_p50",
        ("jinni",),
        times=1,
        against="round_trip_p50",
    ),
    Measure("fib(12) as nested tasks", "fib12", ("dask",), times=100),
    Measure("fib(25), 242,785 nested tasks", "fib25", limit=3000),
    Measure("The same: memory of all processes", "fib25_memory", limit=200),
    Measure(
        "Round trip between group members, beside a bare tonic stream",
        "group_round_trip",
        ("jinni",),
        times=0.5,
        against="tonic_round_trip",
    ),
    Measure("Cold start of the embedded grid to a result", "cold_start", ("hyperqueue",), times=3),
    Measure("`jinni hosts`, from launch to exit", "start_up_hosts"),
    Measure("`jinni run` of one `true`, from launch to exit", "start_up_run"),
    Measure("`jinni up` to listed, on a running grid", "up_to_listed", limit=1),
    Measure("An idle `jinni up`: PSS", "idle_pss", SCHEDULERS, limit=16),
    Measure("An idle `jinni up`: share of a core", "idle_cpu", limit=0.5),
    Measure("Lookup: registrations", "grant_put", ("etcd",), times=4),
    Measure("Lookup: renewals", "keep_alive", ("etcd",), times=10),
    Measure("Lookup: reading 10,000 items, p50", "prefix_read_10000_p50", ("etcd",), times=2),
    Measure("Lookup: change to event, p50", "put_to_watch_p50", ("etcd",), times=2),
)


def merit(result: Result) -> float:
    """Larger is better: rates and busy shares count as they are, and times and sizes inversely."""
    return result.value if result.unit.endswith(("/s", "busy")) else 1 / result.value


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def times(ratio: float, is_peer: bool) -> str:
    text = f"{ratio:,.{1 if ratio >= 10 else 2}f}x"
    return f"**{text}: the peer wins**" if is_peer and ratio < 1 else text


def speed_row(measure: Measure, results: list[Result]) -> list[str]:
    wanted = ("jinni", measure.layout, measure.case)
    ours = next((it for it in results if (it.peer, it.layout, it.case) == wanted), None)
    entries = [result for result in results if result.case == (measure.against or measure.case)]
    rivals = [it for it in entries if {it.peer, f"{it.peer}/{it.layout}"} & set(measure.rivals)]
    best = max(rivals, key=merit, default=None)
    ratio = merit(ours) / merit(best) if ours and best else None
    target, met = "", ""
    if measure.times:
        target = f"{measure.times:g}x"
        met = verdict(ratio >= measure.times) if ratio else ""
    elif measure.limit and ours:
        target = f"at most {replace(ours, value=measure.limit)}"
        met = verdict(ours.value <= measure.limit)
    return [
        measure.title,
        str(ours or ""),
        f"{best}, {best.source}" if best and best.peer != "jinni" else str(best or ""),
        times(ratio, is_peer=bool(best and best.peer != "jinni")) if ratio else "",
        target,
        met,
    ]


def memory_rows(results: list[Result]) -> list[list[str]]:
    by_case = {result.case: result for result in results}
    rows = []
    for role in ROLES:
        small, large = (by_case.get(f"peak_{role}_{count}") for count in ("1m", "10m"))
        if small and large:
            growth = large.value / small.value
            met = verdict(growth <= FLAT)
            rows.append([role, str(small), str(large), f"{growth:.2f}x", f"at most {FLAT}x", met])
    return rows


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def render(results: list[Result]) -> str:
    header = ["Measure", "Jinni", "Best peer, or baseline", "Times as good", "Target", "Met"]
    parts = [table(header, [speed_row(measure, results) for measure in MEASURES])]
    if rows := memory_rows(results):
        header = ["Peak memory of", "1 million tasks", "10 million", "Growth", "Target", "Met"]
        parts.append(table(header, rows))
    versions = {f"{NAMES[result.peer]} {result.version}": None for result in results}
    return "\n\n".join([*parts, f"Versions: {', '.join(versions)}."])
