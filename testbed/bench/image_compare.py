"""Times `jinni image` beside the `vips` commands, from file to file, and prints Markdown tables.

The photograph is scikit-image's coffee cup, repeated to 10,000 x 7,000 pixels.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

TARGET = Path(os.environ["CARGO_TARGET_DIR"])
WIDTH, HEIGHT = 10_000, 7_000
DECODED_BYTES = WIDTH * HEIGHT * 3
CHAIN = "median=5 blur=4 sobel"

# Jinni's operations, the vips commands, and the least speed-up that is wanted.
RACES = [
    ("median=3", ["rank {} {} 3 3 4"], 4),
    ("median=5", ["rank {} {} 5 5 12"], 4),
    ("median=15", ["rank {} {} 15 15 112"], 4),
    ("median=17", ["rank {} {} 17 17 144"], 4),
    ("blur=1", ["gaussblur {} {} 1"], 1),
    ("blur=4", ["gaussblur {} {} 4"], 1),
    ("blur=20", ["gaussblur {} {} 20"], 1),
    ("sobel", ["sobel {} {}"], 1),
    ("resize=0.5", ["resize {} {} 0.5"], 1),
    ("resize=0.1", ["resize {} {} 0.1"], 1),
    ("resize=1.5", ["resize {} {} 1.5"], 1),
    (CHAIN, ["rank {} {} 5 5 12", "gaussblur {} {} 4", "sobel {} {}"], 2),
    ("blur=4 sobel resize=0.5", ["gaussblur {} {} 4", "sobel {} {}", "resize {} {} 0.5"], 2),
]
HEAVY_CHAIN = "median=15 " * 6 + "sobel"
WIDE_CHAINS = ["blur=60 sharpen=1,60", "blur=250"]
# How vips is told to write what Jinni does.
OUTPUTS = {"jpg": "jpg[Q=90]", "png": "png", "webp": "webp[lossless]"}


def sh(command: str) -> str:
    done = subprocess.run(
        shlex.split(command), capture_output=True, text=True, timeout=120, check=False
    )
    if done.returncode:
        sys.exit(f"{command}: {done.stderr}")
    return done.stdout.strip()


def timed(commands: list[str], runs: int) -> float:
    """The median seconds. Long commands get fewer runs, and at least one."""
    times: list[float] = []
    while len(times) < runs and sum(times) < runs:
        start = time.perf_counter()
        for command in commands:
            sh(command)
        times.append(time.perf_counter() - start)
        for output in Path().glob("out*"):
            if output.is_dir():
                shutil.rmtree(output)
            else:
                output.unlink()
    return statistics.median(times)


def vips(steps: list[str], source: str, extension: str) -> list[str]:
    """Steps hand on files in libvips's own format, which is its quickest."""
    files = [source, *(f"out{n}.v" for n in range(1, len(steps))), f"out.{extension}"]
    return [f"vips {step.format(*files[n : n + 2])}" for n, step in enumerate(steps)]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def photograph(name: str, width: int, height: int) -> None:
    cache = TARGET / "bench-media"
    if not list(cache.glob("scikit_image*.whl")):
        cache.mkdir(parents=True, exist_ok=True)
        sh(f"{sys.executable} -m venv venv")
        sh(f"venv/bin/pip download --no-deps -d {shlex.quote(str(cache))} scikit-image==0.26.0")
    with zipfile.ZipFile(next(cache.glob("scikit_image*.whl"))) as wheel:
        Path("coffee.png").write_bytes(wheel.read("skimage/data/coffee.png"))
    sh(f"vips embed coffee.png {name} 0 0 {width} {height} --extend mirror")
    os.sync()


def race(label: str, ours: list[str], theirs: list[str], target: object, runs: int) -> None:
    wall, their_wall = timed(ours, runs), timed(theirs, runs)
    row(label, f"{wall:.3f} s", f"{their_wall:.3f} s", f"{their_wall / wall:.1f}x", target)


def speed(runs: int) -> None:
    header("Operations", "Jinni", "vips", "Speed-up", "Target")
    for operations, steps, target in RACES:
        ours = f"jinni image --local in.tif out.tif {operations}"
        race(f"`{operations}`", [ours], vips(steps, "in.tif", "tif"), f"{target}x", runs)


def formats(runs: int) -> None:
    header("One file, to its own format", "Jinni", "vips", "Speed-up", "Target")
    blur, halve = ("blur=4", "gaussblur {} {} 4"), ("resize=0.5", "resize {} {} 0.5")
    for extension, width, height, (operation, step) in [
        ("jpg", 4000, 3000, blur),
        ("jpg", 4000, 3000, halve),
        ("jpg", 1200, 800, blur),
        ("png", 4000, 3000, blur),
        ("png", 64, 64, blur),
        ("webp", 2000, 1500, halve),
    ]:
        name = f"{width}x{height}.{extension}"
        photograph(name, width, height)
        ours = f"jinni image --local {name} out.{extension} {operation}"
        race(f"{name}, `{operation}`", [ours], vips([step], name, OUTPUTS[extension]), "", runs)


def folders(runs: int) -> None:
    """Each core has a `vipsthumbnail` of its own, which takes its share of the files."""
    header("A folder of JPEGs", "Jinni", "vipsthumbnail", "Speed-up", "Target")
    cores = len(os.sched_getaffinity(0))
    for count, width, height, wanted in [(50, 4032, 3024, 1600), (2000, 200, 150, 100)]:
        photograph("one.jpg[Q=92,subsample_mode=on]", width, height)
        Path("in").mkdir()
        for number in range(count):
            shutil.copy("one.jpg", f"in/{number}.jpg")
        ours = f"jinni image --local in out resize={wanted}x"
        names = shlex.quote(f"{Path.cwd()}/out/%s.{OUTPUTS['jpg']}")
        each = f"vipsthumbnail --vips-concurrency=1 -s {wanted}x -o {names}"
        theirs = f"mkdir out; ls in/* | xargs -P {cores} -n {-(-count // cores)} {each}"
        label = f"{count:,} of {width}x{height}, `resize={wanted}x`"
        race(label, [ours], [f"sh -c {shlex.quote(theirs)}"], "", runs)
        shutil.rmtree("in")


def kilobytes(file: str, *fields: str) -> int:
    lines = (line.split() for line in Path(file).read_text().splitlines())
    return sum(int(words[1]) for words in lines if words[0].rstrip(":") in fields)


def resident_kilobytes(pid: int) -> int:
    """Of a process and its descendants, without shared memory."""
    try:
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for file in lists for child in file.read_text().split()]
        own = kilobytes(f"/proc/{pid}/status", "RssAnon", "RssFile")
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return own + sum(map(resident_kilobytes, children))


def peak_bytes(command: str) -> int:
    """Scratch files in memory belong to no process, so the machine's count of them is added."""
    peak, shared = 0, kilobytes("/proc/meminfo", "Shmem")
    with subprocess.Popen(shlex.split(command), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            scratch = kilobytes("/proc/meminfo", "Shmem") - shared
            peak = max(peak, resident_kilobytes(process.pid) + scratch)
            time.sleep(0.002)
    if process.returncode:
        sys.exit(f"{command} failed")
    return peak * 1024


def scale(runs: int) -> None:
    header(f"`{CHAIN}`", "Time", "For 70 megapixels", "Peak memory", "Of the decoded image")
    photograph("in.jpg", WIDTH, HEIGHT)
    for name, times in [("in.jpg", 1), ("in.tif", 1), ("large.tif", 3), ("large.tif", 10)]:
        if times > 1:
            photograph(name, WIDTH * (times // 2), HEIGHT * times // (times // 2))
        command = f"jinni image --local {name} out{Path(name).suffix} {CHAIN}"
        peak = peak_bytes(command)
        Path(f"out{Path(name).suffix}").unlink()
        wall = timed([command], runs)
        memory = f"{peak / 1e6:.0f} MB", f"{peak / (times * DECODED_BYTES):.2f}x"
        label = f"{70 * times} megapixels, {Path(name).suffix}"
        row(label, f"{wall:.2f} s", f"{wall / times:.2f} s", *memory)
    Path("large.tif").unlink()
    header("On 17 megapixels", "Peak memory", "Of the decoded image")
    photograph("small.tif", 5000, 3400)
    for chain in WIDE_CHAINS:
        peak = peak_bytes(f"jinni image --local small.tif out.tif {chain}")
        Path("out.tif").unlink()
        row(f"`{chain}`", f"{peak / 1e6:.0f} MB", f"{peak / (5000 * 3400 * 3):.2f}x")


@contextlib.contextmanager
def running(command: str) -> Iterator[subprocess.Popen[bytes]]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(shlex.split(command), stdout=quiet, stderr=quiet) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 20
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.02)


def namespace(stack: contextlib.ExitStack, command: str) -> int:
    """A process in new namespaces, which `command` makes."""
    pid = stack.enter_context(running(f"{command} sleep 600")).pid
    wait_until("a namespace", lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
    return pid


def inside(pid: int) -> str:
    return f"nsenter --target {pid} --user --net --preserve-credentials"


def machine(stack: contextlib.ExitStack, switch: int, number: int) -> str:
    """The `jinni` command of a new machine, on a gigabit link to the switch."""
    pid = namespace(stack, f"{inside(switch)} unshare --net")
    sh(f"{inside(switch)} ip link add port{number} type veth peer name eth0 netns {pid}")
    sh(f"{inside(switch)} ip link set port{number} master switch")
    sh(f"{inside(pid)} ip address add 10.0.0.{number}/24 dev eth0")
    sh(f"{inside(pid)} ip link set lo up")
    for end, link in [(switch, f"port{number}"), (pid, "eth0")]:
        shape = "tbf rate 1000mbit burst 500000 latency 50ms"
        sh(f"{inside(end)} tc qdisc add dev {link} root {shape}")
        sh(f"{inside(end)} ip link set {link} up")
    return f"{inside(pid)} env JINNI_HOME=home{number} jinni"


def lan(runs: int) -> None:
    header("On gigabit links", "One host", "Two hosts", "Speed-up", "Target")
    with contextlib.ExitStack() as stack:
        switch = namespace(stack, "unshare --map-root-user --net")
        sh(f"{inside(switch)} ip link add switch up type bridge mcast_snooping 0")
        desk, first, second = (machine(stack, switch, number) for number in (1, 2, 3))
        stack.enter_context(running(f"{first} up --new --name first --slots 1"))
        wait_until("a grid", lambda: subprocess.getstatusoutput(f"{first} invite")[0] == 0)
        for member in (desk, second):
            sh(f"{member} join {sh(f'{first} invite')}")
        stack.enter_context(running(f"{second} compute --name second --slots 1"))
        wait_until("both hosts", lambda: "second" in sh(f"{desk} hosts"))
        sh(f"{desk} image coffee.png out.png blur=1 --tile 64")
        for label, operations, target in [
            ("`median=15` six times, `sobel`", HEAVY_CHAIN, "1.8x"),
            (f"`{CHAIN}`", CHAIN, ""),
        ]:
            command = f"{desk} image in.tif out.tif {operations}"
            one = timed([f"{command} --where \"name == 'first'\""], 2 * runs)
            two = timed([command], 2 * runs)
            row(label, f"{one:.2f} s", f"{two:.2f} s", f"{one / two:.2f}x", target)


def main() -> None:
    parts = {part.__name__: part for part in (speed, formats, folders, scale, lan)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--runs", type=int, default=3, help="for each median (default: 3)")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown parts: {sorted(unknown)}")
    os.environ.pop("JINNI_TOKEN", None)
    with tempfile.TemporaryDirectory(dir=TARGET) as scratch, contextlib.chdir(scratch):
        print(f"{sh('vips --version')}, {len(os.sched_getaffinity(0))} cores")
        photograph("in.tif", WIDTH, HEIGHT)
        for name in args.parts or parts:
            parts[name](args.runs)


if __name__ == "__main__":
    main()
