#!/bin/bash
# conda-forge's Open MPI 5, with its OpenSHMEM and UCC, on libucp; and its MPI on the provider.
# shellcheck source=test/mpi/jobs.sh
. "$SRCDIR/test/mpi/jobs.sh"

needs "Open MPI 5" cc
needs_conda "Open MPI 5" CONDA_OPENMPI
needs_ucp "Open MPI 5"
program=$scratch/program
check "our program builds with Open MPI 5" build_with "$CONDA_OPENMPI" program -lmpi
check "our program builds with its OpenSHMEM" build_with "$CONDA_OPENMPI" shmem -loshmem -lmpi
PATH=$CONDA_OPENMPI/bin:$PATH

for tl in "${main_transports[@]}"; do
    launcher=(weft-mpirun)
    check_on "$tl" "our program passes, with threads" puts_too 3 "$program" "${parts[@]}" \
        neighbours passive threads departures
    check_on "$tl" "UCC does the collectives" by_ucc "$program"
    launcher=(weft-oshrun)
    check_on "$tl" "OpenSHMEM passes" puts_too 3 "$scratch/shmem" moves atomics
done

has_provider || skip_all "Open MPI 5 on the provider" "built without libfabric"
launcher=(weft-mpirun --via ofi)
for tl in "${main_transports[@]}"; do
    check_on "$tl" "our program passes on the provider" passes 3 "$program" "${parts[@]}" passive \
        threads departures
done
finish
