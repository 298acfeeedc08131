"""The paths that an MPI can take, and how to run a job on each."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from programs import ROOMY, run

SOURCES = Path(__file__).resolve().parent
SHARED = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "PMIX_MCA_ptl_tcp_if_include": "lo",
}
THROUGH_UCX = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_osc": "ucx",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
}
# Each names its path, so that a job fails if it cannot have it.
SETTINGS: dict[str, dict[str, dict[str, str]]] = {
    "shm": {
        "Weft": {"WEFT_TLS": "self,shm"},
        "own": {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_osc": "rdma,pt2pt"},
        "UCX": THROUGH_UCX | {"UCX_TLS": "self,sm"},
    },
    "tcp": {
        "Weft": {"WEFT_TLS": "self,tcp", "WEFT_NET_DEVICES": "lo"},
        "own": {
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMPI_MCA_osc": "rdma,pt2pt",
        },
        "UCX": THROUGH_UCX | {"UCX_TLS": "self,tcp", "UCX_NET_DEVICES": "lo"},
    },
    "rc_mlx5": {
        "Weft": {"WEFT_TLS": "self,rc_mlx5"} | ROOMY,
        # UCX 1.13's hook would overwrite the model's own mmap().
        "UCX": THROUGH_UCX
        | {"UCX_TLS": "self,rc_x", "UCX_MEM_MMAP_HOOK_MODE": "none", "UCX_IB_PCI_RELAXED_ORDERING": "off"},
    },
}

Figures = dict[str, float]


@dataclass(frozen=True)
class Mpi:
    name: str  # the suffix of Debian's commands
    build: Path
    cpus: tuple[int, int]

    def paths(self, transport: str) -> list[str]:
        """Debian's MPICH has no path but UCX."""
        return [path for path in SETTINGS[transport] if path != "own" or self.name == "openmpi"]

    def compile(self, output: str, *words: str) -> str:
        target = self.build / "contrib/bench" / f"{output}.{self.name}"
        target.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([f"mpicc.{self.name}", "-O2", "-o", target, *words], cwd=SOURCES, check=True)
        return str(target)

    def launcher(self, path: str) -> list[str]:
        command = [f"mpirun.{self.name}"]
        if path == "Weft":
            command = [str(self.build / "weft-mpirun"), "--launcher", *command]
        return command + (["--oversubscribe", "--bind-to", "none"] if self.name == "openmpi" else [])

    def pair(self, path: str, program: list[str]) -> list[str]:
        """Two ranks, each on a CPU of its own."""
        first, second = (["-n", "1", "taskset", "-c", str(cpu), *program] for cpu in self.cpus)
        return [*self.launcher(path), *first, ":", *second]

    def crowd(self, path: str, program: list[str], ranks: int) -> list[str]:
        """Any number of ranks, all on the two CPUs."""
        polite = ["--mca", "mpi_yield_when_idle", "1"] if self.name == "openmpi" else []
        both = ["taskset", "-c", ",".join(map(str, self.cpus))]
        return [*both, *self.launcher(path), *polite, "-n", str(ranks), *program]


def run_job(command: list[str], settings: dict[str, str], folder: str | None = None) -> Figures:
    output = run(command, SHARED | settings, folder)
    return {name: float(value) for name, value in re.findall(r"^(.+)\t(\S+)$", output, re.M)}
