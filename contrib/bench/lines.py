"""The lines of the comparison: who runs in each, and what Weft aims for."""

import itertools
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from programs import TIGHT, WINDOW, Job, Machine, Ucx

Field = dict[str, Callable[[], float]]  # by the contender's name

SWEEP = [1 << power for power in range(27)]
HEADLINE_SIZES = (4 << 10, 64 << 10, 1 << 20)


@dataclass(frozen=True)
class Line:
    name: str
    unit: str
    weft: Callable[[], float]
    peers: Field
    target: float  # for Weft's figure over the best peer's
    floors: Field = field(default_factory=dict)
    floor_target: float | None = None
    size: int | None = None  # in the sweep
    repeatable: bool = False  # a count, for which one round is enough
    volatile: bool = False  # it jumps when virtual CPUs move, so it gets three times the rounds

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith("/s")


def size_name(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {['B', 'KiB', 'MiB'][power]}"


class Series:
    """One contender's run of several jobs. Each job's line takes one figure from each run."""

    def __init__(self, run: Callable[[], list[float]]) -> None:
        self.run = run
        self.runs: list[list[float]] = []

    def of_job(self, index: int, factor: float) -> Callable[[], float]:
        rounds = itertools.count()

        def figure() -> float:
            turn = next(rounds)
            if turn == len(self.runs):
                self.runs.append(self.run())
            return self.runs[turn][index] * factor

        return figure


def tagged(machine: Machine, jobs: list[Job], versions: list[Ucx]) -> dict[str, Series]:
    """With long messages, UCX also runs with each of its two protocols forced."""
    settings = {"UCX_TLS": "sm" if jobs[0].transport == "shm" else "tcp", "UCX_NET_DEVICES": "lo"}
    settings["UCX_ALLOC_PRIO"] = "heap"  # the same kind of memory as Weft's
    choices = {"": settings}
    if jobs[-1].size >= 4 << 10:
        choices[", eager"] = settings | {"UCX_RNDV_THRESH": "inf"}
        choices[", rendezvous"] = settings | {"UCX_RNDV_THRESH": "4096"}
    options = [] if jobs[0].latency else ["-O", str(WINDOW)]
    return {"Weft": Series(partial(machine.weft, jobs))} | {
        f"UCX {ucx.version}{name}": Series(partial(machine.ucx, jobs, ucx, options, choice))
        for ucx in versions
        for name, choice in choices.items()
    }


def line_of(series: dict[str, Series], index: int, job: Job, name: str, target: float) -> Line:
    unit, factor = ("GB/s", job.size / 1e9) if "bandwidth" in name else ("M/s", 1e-6)
    unit, factor = ("us", 1.0) if job.latency else (unit, factor)
    peers = {contender: each.of_job(index, factor) for contender, each in series.items()}
    name = f"{job.transport} {name}, {size_name(job.size)}"
    return Line(name, unit, peers.pop("Weft"), peers, target)


def latency(machine: Machine, versions: list[Ucx], transport: str) -> Line:
    local = transport == "shm"
    job = Job(transport, "tag_lat", 8, 200_000 if local else 10_000)
    line = line_of(tagged(machine, [job], versions), 0, job, "latency", 0.9 if local else 1.0)
    if shutil.which("fi_pingpong"):
        line.peers["libfabric"] = partial(machine.libfabric, job)
    kinds = {"one cache line": "line", "fresh cache lines": "lines"} if local else {"bare TCP": "tcp"}
    floors: Field = {name: partial(machine.floor, kind, 8) for name, kind in kinds.items()}
    return replace(line, floors=floors, floor_target=1.25 if local else 1.1, volatile=local)


def rate(machine: Machine, versions: list[Ucx], transport: str) -> Line:
    count, target = (3_000_000, 3.0) if transport == "shm" else (50_000, 5.0)
    job = Job(transport, "tag_bw", 8, count)
    return line_of(tagged(machine, [job], versions), 0, job, "rate", target)


def stream(transport: str, size: int, volume: int) -> Job:
    return Job(transport, "tag_bw", size, max(volume // (size + 800), 8))


def bandwidth(machine: Machine, versions: list[Ucx], transport: str, size: int) -> Line:
    volume, target = (2 * 10**9, 1.5) if transport == "shm" else (6 * 10**8, 1.2)
    job = stream(transport, size, volume)
    line = line_of(tagged(machine, [job], versions), 0, job, "bandwidth", target)

    def floor(kind: str) -> float:
        return size / machine.floor(kind, size) / 1e3

    kinds = {"memcpy": "memcpy"} | ({"a bare ring": "ring"} if size <= 64 << 10 else {})
    return replace(line, floors={name: partial(floor, kind) for name, kind in kinds.items()})


def sweep(machine: Machine, versions: list[Ucx]) -> list[Line]:
    jobs = [stream("shm", size, 4 * 10**8) for size in SWEEP]
    series = tagged(machine, jobs, versions)
    return [
        replace(line_of(series, index, job, "bandwidth sweep", 1.0), size=job.size)
        for index, job in enumerate(jobs)
    ]


def active_messages(machine: Machine, versions: list[Ucx]) -> list[Line]:
    """Against UCX's lowest layer, which is its fastest."""
    lines = []
    for name, job, target in (
        ("latency", Job("shm", "am_lat", 8, 200_000), 1.0),
        ("rate", Job("shm", "am_bw", 8, 4_000_000), 2.0),
    ):
        series = {"Weft": Series(partial(machine.weft, [job]))} | {
            f"UCX {ucx.version} {memory}": Series(
                partial(machine.ucx, [job], ucx, ["-x", memory, "-d", "memory"], {})
            )
            for ucx in versions
            for memory in ("posix", "sysv")
        }
        line = line_of(series, 0, job, f"active-message {name}", target)
        lines.append(replace(line, volatile=job.latency))
    return lines


def perftest(machine: Machine, ucx: Ucx) -> list[Line]:
    """UCX's own benchmark, on Weft's libucp and on its own."""
    tests = ["tag_lat", "tag_bw", "ucp_am_lat", "ucp_am_bw", "stream_lat", "stream_bw", "ucp_put_lat"]
    tests += ["ucp_put_bw", "ucp_get", "ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap"]
    jobs = [Job("shm", test, 8, 200_000 if test.endswith("_lat") else 2_000_000) for test in tests]
    choices = {"Weft": {"WEFT_TLS": "shm"} | machine.libucp, f"UCX {ucx.version}": {"UCX_TLS": "sm"}}
    lines = []
    for job in [*jobs, Job("shm", "tag_bw", 64 << 10, 20_000)]:
        series = {name: Series(partial(machine.ucx, [job], ucx, [], given)) for name, given in choices.items()}
        name = f"perftest {job.test}" + (" bandwidth" if job.size > 8 else "")
        lines.append(line_of(series, 0, job, name, 2.0 if job == jobs[1] else 1.0))
    return lines


def instructions(machine: Machine, versions: list[Ucx]) -> list[Line]:
    lines = []
    for side in ("send", "receive"):
        ours = {
            transport: partial(machine.instructions, "weft", side, {"WEFT_TLS": transport})
            for transport in ("rc_mlx5", "rc_verbs", "dc_mlx5")
        }
        for transport, theirs, target in (
            ("rc_mlx5", "rc_x", 0.7),
            ("rc_verbs", "rc_v", 0.9),
            ("dc_mlx5", "dc_x", 0.8),
        ):
            peers: Field = {
                f"UCX {ucx.version}": partial(
                    machine.instructions, "ucx", side, {"UCX_TLS": theirs} | ucx.libraries
                )
                for ucx in versions
            }
            name = f"{transport} {side}, 8 B"
            line = Line(name, "instructions", ours[transport], peers, target, repeatable=True)
            lines.append(line)
            if side == "send" and transport != "rc_verbs":
                weft = partial(machine.instructions, "weft", side, {"WEFT_TLS": transport} | TIGHT)
                lines.append(replace(line, name=f"{name}, in 8 MiB of locked memory", weft=weft))
            if side == "send" and transport == "rc_mlx5":
                settings = {"WEFT_TLS": transport, "WEFT_MLX5_NO_DBR": "on"}
                weft = partial(machine.instructions, "weft", side, settings)
                lines.append(replace(line, name=f"{name}, without a doorbell record", weft=weft))
        name = f"rc_mlx5 {side}, against rc_verbs"
        own: Field = {"Weft's rc_verbs": ours["rc_verbs"]}
        lines.append(Line(name, "instructions", ours["rc_mlx5"], own, 0.5, repeatable=True))
    return lines


def footprint(machine: Machine, versions: list[Ucx]) -> list[Line]:
    lines = []
    for column, name, unit, target in ((0, "start", "us", 0.25), (1, "resident memory", "KiB", 0.5)):
        peers: Field = {
            f"UCX {ucx.version}": partial(machine.start, "ucx", column, ucx.libraries)
            for ucx in versions
        }
        weft = partial(machine.start, "weft", column, {})
        lines.append(Line(name, unit, weft, peers, target, volatile=name == "start"))
    for transport in ("shm", "tcp"):
        crowded = partial(machine.idle, transport, 256)
        alone: Field = {"Weft with 1 peer": partial(machine.idle, transport, 1)}
        lines.append(Line(f"{transport} idle poll, 256 peers", "ns", crowded, alone, 1.5))
    return lines


def all_lines(machine: Machine, versions: list[Ucx]) -> list[Line]:
    return [
        latency(machine, versions, "shm"),
        rate(machine, versions, "shm"),
        *active_messages(machine, versions),
        *(bandwidth(machine, versions, "shm", size) for size in HEADLINE_SIZES),
        latency(machine, versions, "tcp"),
        rate(machine, versions, "tcp"),
        bandwidth(machine, versions, "tcp", 1 << 20),
        *perftest(machine, versions[0]),
        *instructions(machine, versions),
        *footprint(machine, versions),
        *sweep(machine, versions),
    ]
