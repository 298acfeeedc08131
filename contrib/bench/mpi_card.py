"""What a message asks of the modelled card's bus and of the processor, on Weft and on UCX."""

import re
import tempfile
from collections import Counter
from pathlib import Path

from lines import size_name
from mpi_paths import SETTINGS, Figures, Mpi, run_job
from programs import Machine

SIZES = (8, 1 << 10, 64 << 10, 1 << 20)
FEW, MANY = 64, 192  # round trips; their difference leaves out the start
COUNTED = 1 << 10  # longer messages use a registration cache, which neither has under callgrind
COLUMNS = {
    "doorbells": ("doorbells", "blueflame_writes"),
    "entries fetched": ("entries_fetched", "receives_fetched"),
    "bytes read": ("bytes_read",),
    "bytes written": ("bytes_written",),
    "completions": ("completions",),
}


def bus_totals(mpi: Mpi, path: str, program: list[str]) -> Counter[str]:
    totals: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        model = [str(mpi.build / "softmlx5"), "--unlimited-memlock", "--bus", f"{folder}/bus"]
        run_job(model + mpi.crowd(path, program, 2), SETTINGS["rc_mlx5"][path])
        for key, value in re.findall(r"(\w+)=(\d+)", Path(folder, "bus").read_text()):
            totals[key] += int(value)
    return totals


def measure(mpi: Mpi, path: str, program: str, size: int) -> Figures:
    """The MPI's own code is the same on both paths, so instructions are counted from UCP's calls on."""
    few, many = (bus_totals(mpi, path, [program, "bounce", str(size), str(n)]) for n in (FEW, MANY))
    figures = {
        column: sum(many[key] - few[key] for key in keys) / (2 * (MANY - FEW))
        for column, keys in COLUMNS.items()
    }
    if size > COUNTED:
        return figures
    machine = Machine(mpi.build, (str(mpi.cpus[0]), str(mpi.cpus[1])))
    settings = {"WEFT_TLS": "rc_mlx5"} | machine.libucp if path == "Weft" else {"UCX_TLS": "rc_x"}
    sides = (machine.instructions("ucx", side, settings, size) for side in ("send", "receive"))
    return figures | {"instructions": sum(sides)}


def print_table(mpi: Mpi, program: str) -> None:
    columns = [*COLUMNS, "instructions"]
    print("For each message, at both ends together.\n")
    print(f"| size | path | {' | '.join(columns)} |\n" + "| --- " * (len(columns) + 2) + "|")
    for size in SIZES:
        for path in mpi.paths("rc_mlx5"):
            figures = measure(mpi, path, program, size)
            cells = [f"{figure:,.{2 if figure < 50 else 0}f}" for figure in figures.values()]
            cells += [""] * (len(columns) - len(cells))
            print(f"| {size_name(size)} | {path} | {' | '.join(cells)} |", flush=True)
