#!/bin/bash
# conda-forge's MPICH, on libucp and on the provider.
# shellcheck source=test/mpi/jobs.sh
. "$SRCDIR/test/mpi/jobs.sh"

needs MPICH cc
needs_conda MPICH
needs_ucp MPICH
program=$scratch/program
check "our program builds with MPICH" build_with "$CONDA_MPICH" program -lmpi
PATH=$CONDA_MPICH/bin:$PATH

keeps_hosts() {
    timeout 120 weft-mpirun -n 2 "$program" neighbours 2>&1 </dev/null | tee "$scratch/job"
    grep -q 'neighbours passed' "$scratch/job"
    grep -q 'its own shared memory' "$scratch/job"
}
check "ranks see their host, and the launcher says what stays off Weft" keeps_hosts

for tl in "${main_transports[@]}"; do
    MPIR_CVAR_NOLOCAL=1 check_on "$tl" "our program passes on libucp" puts_too 3 "$program" \
        "${parts[@]}" epochs threads departures
done
MPIR_CVAR_NUM_CLIQUES=2 check_on shm "wildcards match both paths" passes 4 "$program" wildcards flood

has_provider || skip_all "MPICH on the provider" "built without libfabric"
launcher=(weft-mpirun --via ofi)
for tl in "${transports[@]}"; do
    check_on "$tl" "our program passes on the provider" passes 3 "$program" "${parts[@]}" threads \
        departures
done
check_huge "$program"
finish
