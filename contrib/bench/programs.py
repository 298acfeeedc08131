"""How each benchmark program is run, and how its figure is read."""

import json
import os
import re
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

TIMEOUT = 300  # seconds for one run
WINDOW = 32  # of weft-perf's streams

# The model ignores the locked-memory limit here. These are what Weft takes where there is none.
ROOMY = {"WEFT_RC_RX_BUFFERS": "512", "WEFT_RC_TX_BUFFERS": "128"}
# And these under the usual limit of 8 MiB.
TIGHT = {"WEFT_RC_RX_BUFFERS": "128", "WEFT_RC_TX_BUFFERS": "32"}


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Job:
    """`count` messages of `size` bytes. Its figure is a latency in us, or messages per second."""

    transport: str
    test: str
    size: int
    count: int

    @property
    def latency(self) -> bool:
        return self.test.endswith("_lat")


@dataclass(frozen=True)
class Ucx:
    prefix: Path
    version: str

    @property
    def libraries(self) -> dict[str, str]:
        """Has a program that was linked against another UCX run on this one."""
        own = self.prefix / "lib"
        return {"LD_LIBRARY_PATH": str(own)} if (own / "libucp.so.0").exists() else {}


def environment(settings: dict[str, str]) -> dict[str, str]:
    """Every library runs at its defaults, whatever the caller has set."""
    for name in ("LD_PRELOAD", "LD_LIBRARY_PATH"):
        if re.search(r"libucp|/ucp\b", os.environ.get(name, "")):
            raise Failure(f"{name} would put Weft in the place of UCX: unset it, and do not use weft-run")
    theirs = ("UCX_", "WEFT_", "FI_", "OMPI_", "MPIR_")
    return {k: v for k, v in os.environ.items() if not k.startswith(theirs)} | settings


def run(command: list[str], settings: dict[str, str], folder: str | None = None) -> str:
    env = environment(settings)
    done = subprocess.run(
        command, env=env, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT
    )
    if done.returncode != 0:
        raise Failure(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def find_ucx(prefix: Path) -> Ucx:
    version = re.search(r"\d+\.\d+", run([str(prefix / "bin/ucx_info"), "-v"], {}))
    return Ucx(prefix, version.group() if version else str(prefix))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run_pair(server: list[str], client: list[str], port: int, settings: dict[str, str]) -> str:
    """It looks in the kernel's table, since a server takes any connection for its client."""
    with subprocess.Popen(server, env=environment(settings), stdout=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 10
            listening = re.compile(rf":{port:04X} 0+:0000 0A ")
            while not listening.search(Path("/proc/net/tcp").read_text()):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"{' '.join(server)} did not listen")
                time.sleep(0.002)
            output = run(client, settings)
            process.wait(TIMEOUT)
            return output
        finally:
            process.kill()


@dataclass(frozen=True)
class Machine:
    build: Path
    cpus: tuple[str, str]

    def program(self, name: str) -> str:
        return str(self.build / "contrib/bench" / name)

    @property
    def libucp(self) -> dict[str, str]:
        """Has a program that was linked against UCX run on Weft."""
        library = self.build / "src/ucp/.libs/libucp.so.0"
        if not library.exists():
            raise Failure(f"{library} is missing: install libucx-dev, and build again")
        return {"LD_PRELOAD": str(library)}

    def weft(self, jobs: list[Job]) -> list[float]:
        return [self.weft_job(job) for job in jobs]

    def weft_job(self, job: Job) -> float:
        command = [str(self.build / "weft-perf"), job.test, "--json", "--cpus", ",".join(self.cpus)]
        command += ["-s", str(job.size), "-n", str(job.count)]
        settings = {"WEFT_TLS": job.transport, "WEFT_NET_DEVICES": "lo"}
        result = json.loads(run(command, settings))
        return float(result["latency_us" if job.latency else "messages_per_s"])

    def ucx(self, jobs: list[Job], ucx: Ucx, options: list[str], given: dict[str, str]) -> list[float]:
        """Runs the jobs in one pair of processes, since starting them takes longer than a job."""
        port = free_port()
        # It never writes to its buffer, and would send the kernel's one page of zeros over and over.
        settings = given | {"MALLOC_PERTURB_": "90"}
        with tempfile.NamedTemporaryFile("w") as batch:
            for job in jobs:
                print(f"job -t {job.test} -s {job.size} -n {job.count}", end=" ", file=batch)
                print(f"-w {job.count // 4 + 1}", *options, file=batch, flush=True)
            command = [str(ucx.prefix / "bin/ucx_perftest"), "-f", "-p", str(port), "-b", batch.name]
            client = command + ["-c", self.cpus[0], "127.0.0.1"]
            output = run_pair(command + ["-c", self.cpus[1]], client, port, settings)
        # Iterations; median, average and overall time; two bandwidths; two rates.
        rows = [re.findall(r"(?<!\S)(?:[\d.]+|inf|-?nan)(?!\S)", row) for row in output.splitlines()]
        rows = [row for row in rows if len(row) == 8]
        if [row[0] for row in rows] != [str(job.count) for job in jobs]:
            raise Failure(f"results are missing in the output of {' '.join(client)}:\n{output}")
        # A rate is a whole number, so a low one is taken from the time.
        rates = [float(row[7]) if float(row[7]) > 1e4 else 1e6 / float(row[3]) for row in rows]
        return [float(row[1]) if job.latency else rate for job, row, rate in zip(jobs, rows, rates)]

    def libfabric(self, job: Job) -> float:
        port = free_port()
        command = ["fi_pingpong", "-e", "rdm", "-m", "tagged", "-p", job.transport]
        command += ["-S", str(job.size), "-I", str(job.count)]
        command += ["-d", "lo"] if job.transport == "tcp" else []
        server = ["taskset", "-c", self.cpus[1], *command, "-B", str(port)]
        client = ["taskset", "-c", self.cpus[0], *command, "-P", str(port), "127.0.0.1"]
        return float(run_pair(server, client, port, {}).split()[-2])

    def floor(self, kind: str, size: int) -> float:
        return float(run([self.program("floor"), kind, str(size), *self.cpus], {}))

    def idle(self, transport: str, peers: int) -> float:
        settings = {"WEFT_TLS": transport, "WEFT_NET_DEVICES": "lo"}
        return float(run([self.program("idle"), str(peers), self.cpus[0]], settings))

    def start(self, library: str, column: int, settings: dict[str, str]) -> float:
        command = [self.program(f"costs-{library}"), "start", *self.cpus]
        settings = settings | {"WEFT_NET_DEVICES": "lo", "UCX_NET_DEVICES": "lo"}
        return float(run(command, settings).splitlines()[-1].split()[column])

    def instructions(self, library: str, side: str, settings: dict[str, str], size: int = 8) -> float:
        """Those of the application's thread, for each message, less those of its empty polls."""
        # UCX 1.13's hook would overwrite the model's own mmap().
        settings = settings | {"UCX_MEM_MMAP_HOOK_MODE": "none", "UCX_NET_DEVICES": "mlx5_0:1"}
        settings = ROOMY | settings
        with tempfile.TemporaryDirectory() as folder:
            command = [str(self.build / "softmlx5"), "--unlimited-memlock", "valgrind", "-q"]
            command += ["--tool=callgrind", "--collect-atstart=no", "--separate-threads=yes"]
            command += [f"--callgrind-out-file={folder}/out", self.program(f"costs-{library}"), side]
            messages = int(run([*command, str(size)], settings).splitlines()[-1].split()[0])
            stream, empty = (
                int(Path(f"{folder}/out.{dump}-01").read_text().split("totals:")[1])
                for dump in (1, 2)
            )
        return (stream - empty) / messages
