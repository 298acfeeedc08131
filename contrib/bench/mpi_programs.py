"""Two programs of Debian's, with inputs that make one wait for latency and one for bandwidth."""

import shutil
import tempfile
from pathlib import Path

from mpi_paths import Figures, Mpi, run_job
from programs import Failure

# So few atoms that each step is mostly a dozen short messages.
MELT = """
units lj
lattice fcc 0.8442
region box block 0 4 0 3 0 3
create_box 1 box
create_atoms 1 box
mass 1 1
velocity all create 1.4 1
pair_style lj/cut 1.5
pair_coeff 1 1 1 1
fix 1 all nve
fix 2 all temp/rescale 1 1.4 1.4 0.01 1
run 20000
"""

# A cell that is cut across its shortest side, so that each step exchanges large planes of fields.
SLAB = """
(set! geometry-lattice (make lattice (size 16 16 0.4)))
(set! resolution 10)
(set! k-point (vector3 0 0 0))
(set! sources (list (make source (src (make continuous-src (frequency 0.5))) (component Ez) (center 0 0 0))))
(run-until 40)
"""


def run_all(mpi: Mpi, path: str, settings: dict[str, str]) -> Figures:
    if mpi.name != "openmpi" or not shutil.which("lmp") or not shutil.which("meep"):
        raise Failure("the programs are for Open MPI: install Debian's lammps and meep-openmpi")
    library = mpi.compile("mpi-time.so", "-shared", "-fPIC", "mpi_time.c")
    timer = ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"', library]
    programs = {
        "LAMMPS": (MELT, ["lmp", "-log", "none", "-screen", "none", "-in", "input"]),
        "Meep": (SLAB, ["meep", "input"]),
    }
    figures = {}
    for name, (text, command) in programs.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "input").write_text(text)
            job = run_job(mpi.pair(path, timer + command), settings | {"OMP_NUM_THREADS": "1"}, folder)
        figures[f"{name}, time in MPI"] = job["time in MPI"]
    return figures
