#!/bin/bash
# conda-forge's MPICH on each transport.
# shellcheck source=test/mpi/jobs.sh
. "$SRCDIR/test/mpi/jobs.sh"

needs MPICH cc
needs_conda MPICH
program=$scratch/mpi-test
check "our program builds with MPICH" cc -O2 -pthread -o "$program" "$SRCDIR/test/mpi/program.c" \
    -I"$CONDA_MPICH/include" -L"$CONDA_MPICH/lib" -Wl,-rpath,"$CONDA_MPICH/lib" -lmpi
PATH=$CONDA_MPICH/bin:$PATH

for tl in "${transports[@]}"; do
    check_on "$tl" "our program passes" passes 3 "$program" "${parts[@]}" threads departures
done
check_huge "$program"
finish
