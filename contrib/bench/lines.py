"""The lines of the comparison: who runs in each, and what Weft aims for."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from programs import WINDOW, Job, Machine, Ucx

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

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith("/s")


def size_name(size: int) -> str:
    power = (size.bit_length() - 1) // 10
    return f"{size >> 10 * power} {['B', 'KiB', 'MiB'][power]}"


def scaled(measure: Callable[[], float], factor: float) -> Callable[[], float]:
    return lambda: measure() * factor


def tagged_ucx(machine: Machine, job: Job, versions: list[Ucx]) -> Field:
    """From 1 KiB on, UCX also runs with each of its two protocols forced, and the best counts."""
    settings = {"UCX_TLS": "sm" if job.transport == "shm" else "tcp", "UCX_NET_DEVICES": "lo"}
    settings["UCX_ALLOC_PRIO"] = "heap"  # the same kind of memory as Weft's
    choices = {"": settings}
    if job.size >= 1 << 10:
        choices[", eager"] = settings | {"UCX_RNDV_THRESH": "inf"}
        choices[", rendezvous"] = settings | {"UCX_RNDV_THRESH": "0"}
    options = [] if job.latency else ["-O", str(WINDOW)]
    return {
        f"UCX {ucx.version}{name}": partial(machine.ucx, job, ucx, options, choice)
        for ucx in versions
        for name, choice in choices.items()
    }


def latency(machine: Machine, versions: list[Ucx], transport: str) -> Line:
    local = transport == "shm"
    job = Job(transport, "tag_lat", 8, 300_000 if local else 20_000)
    peers = tagged_ucx(machine, job, versions)
    if shutil.which("fi_pingpong"):
        peers["libfabric"] = partial(machine.libfabric, job)
    kinds = {"one cache line": "line", "fresh cache lines": "lines"} if local else {"bare TCP": "tcp"}
    floors: Field = {name: partial(machine.floor, kind, 8) for name, kind in kinds.items()}
    target, floor_target = (0.9, 1.25) if local else (1.0, 1.1)
    weft = partial(machine.weft, job)
    return Line(f"{transport} latency, 8 B", "us", weft, peers, target, floors, floor_target)


def rate(machine: Machine, versions: list[Ucx], transport: str) -> Line:
    count, target = (3_000_000, 3.0) if transport == "shm" else (100_000, 5.0)
    job = Job(transport, "tag_bw", 8, count)
    peers = {name: scaled(run, 1e-6) for name, run in tagged_ucx(machine, job, versions).items()}
    weft = scaled(partial(machine.weft, job), 1e-6)
    return Line(f"{transport} rate, 8 B", "M/s", weft, peers, target)


def bandwidth(machine: Machine, versions: list[Ucx], transport: str, size: int) -> Line:
    headline = size in HEADLINE_SIZES
    job = Job(transport, "tag_bw", size, max((2000 if headline else 400) * 10**6 // (size + 800), 8))
    peers = tagged_ucx(machine, job, versions)
    return Line(
        f"{transport} bandwidth, {size_name(size)}",
        "GB/s",
        scaled(partial(machine.weft, job), size / 1e9),
        {name: scaled(run, size / 1e9) for name, run in peers.items()},
        1.2 if transport == "tcp" else 1.5 if headline else 1.0,
        {"memcpy": lambda: size / machine.floor("memcpy", size) / 1e3} if headline else {},
        size=size if transport == "shm" else None,
    )


def active_messages(machine: Machine, versions: list[Ucx]) -> list[Line]:
    """Against UCX's lowest layer, which is its fastest."""
    lines = []
    for name, unit, job, factor, target in (
        ("latency", "us", Job("shm", "am_lat", 8, 300_000), 1.0, 1.0),
        ("rate", "M/s", Job("shm", "am_bw", 8, 5_000_000), 1e-6, 2.0),
    ):
        peers = {
            f"UCX {ucx.version} {memory}": scaled(
                partial(machine.ucx, job, ucx, ["-x", memory, "-d", "memory"], {}), factor
            )
            for ucx in versions
            for memory in ("posix", "sysv")
        }
        weft = scaled(partial(machine.weft, job), factor)
        lines.append(Line(f"shm active-message {name}, 8 B", unit, weft, peers, target))
    return lines


def instructions(machine: Machine, versions: list[Ucx]) -> list[Line]:
    lines = []
    for side in ("send", "receive"):
        ours = {
            transport: partial(machine.instructions, "weft", side, {"WEFT_TLS": transport})
            for transport in ("rc_mlx5", "rc_verbs")
        }
        for transport, theirs, target in (("rc_mlx5", "rc_x", 0.7), ("rc_verbs", "rc_v", 0.9)):
            peers: Field = {
                f"UCX {ucx.version}": partial(
                    machine.instructions, "ucx", side, {"UCX_TLS": theirs} | ucx.libraries
                )
                for ucx in versions
            }
            name = f"{transport} {side}, 8 B"
            lines.append(Line(name, "instructions", ours[transport], peers, target, repeatable=True))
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
        lines.append(Line(name, unit, partial(machine.start, "weft", column, {}), peers, target))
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
        *(bandwidth(machine, versions, "shm", size) for size in SWEEP),
        latency(machine, versions, "tcp"),
        rate(machine, versions, "tcp"),
        bandwidth(machine, versions, "tcp", 1 << 20),
        *instructions(machine, versions),
        *footprint(machine, versions),
    ]
