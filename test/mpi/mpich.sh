#!/bin/bash
# The system's MPICH on libucp: our program and NetPIPE.
# shellcheck source=test/mpi/jobs.sh
. "$SRCDIR/test/mpi/jobs.sh"

needs MPICH mpicc.mpich mpirun.mpich NPmpich2
needs_ucp MPICH
program=$scratch/program
launcher=(weft-mpirun --launcher mpirun.mpich)
check "our program builds with MPICH" mpicc.mpich -pthread -o "$program" "$SRCDIR/test/mpi/program.c"

for tl in "${main_transports[@]}"; do
    check_on "$tl" "our program passes, with threads" puts_too 3 "$program" "${parts[@]}" \
        neighbours epochs threads departures
    check_on "$tl" "NetPIPE's integrity check passes" netpipe NPmpich2
done
check_huge "$program"
finish
