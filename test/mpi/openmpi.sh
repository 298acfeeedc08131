#!/bin/bash
# The system's Open MPI and OpenSHMEM on libucp: our programs, NetPIPE and HPC Challenge.
# shellcheck source=test/mpi/jobs.sh
. "$SRCDIR/test/mpi/jobs.sh"

program=$BUILDDIR/test/mpi-test
needs "Open MPI" ompi_info NPopenmpi hpcc "$program"
needs_ucp "Open MPI"

for tl in "${transports[@]}"; do
    check_on "$tl" "our program passes, with threads" puts_too 3 "$program" "${parts[@]}" \
        neighbours passive threads departures
done
for tl in "${main_transports[@]}"; do
    check_on "$tl" "NetPIPE's integrity check passes" netpipe NPopenmpi
    check_on "$tl" "HPC Challenge succeeds on 4 ranks" challenge
done
check_huge "$program"

# Each rank has three peers, and one RC connection at most.
mixed() {
    export WEFT_NET_DEVICES=mlx5_0,lo
    WEFT_TLS=rc_mlx5,dc_mlx5 WEFT_RC_BUDGET=1 transport='[rd]c_mlx5' passes 4 "$program" "${parts[@]}"
    grep -q ' over rc_mlx5: ' "$scratch/job"
    grep -q ' over dc_mlx5: ' "$scratch/job"
}
check_on dc_mlx5 "one job mixes RC and DC" mixed

one_processor() {
    taskset -cp "$(taskset -cp $$ | sed 's/.*: //; s/[,-].*//')" $BASHPID
    passes 5 "$program" "${parts[@]}"
}
check_on shm "five ranks share one processor" one_processor

# weft-mpirun keeps Open MPI 4 off the provider, which can still carry the parts that it gets right.
on_provider() {
    export FI_PROVIDER=weft FI_PROVIDER_PATH=$BUILDDIR/.libs
    launcher=(mpirun --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include weft --mca btl self
        --mca osc pt2pt)
    passes 3 "$program" collectives wildcards probes truncation synchronous types flood windows \
        departures
}
for tl in "${main_transports[@]}"; do
    if has_provider && [[ $(mpirun --version) = *") 4."* ]]; then
        check_on "$tl" "Open MPI 4 runs on the provider by hand" on_provider
    else
        skip "$tl: Open MPI 4 on the provider" "this is another version, or libfabric is missing"
    fi
done

needs OpenSHMEM oshrun oshcc
launcher=(weft-oshrun)
check "our program builds with OpenSHMEM" oshcc -o "$scratch/shmem" "$SRCDIR/test/mpi/shmem.c"
for tl in "${main_transports[@]}" dc_mlx5; do
    check_on "$tl" "OpenSHMEM passes" puts_too 3 "$scratch/shmem" moves atomics
done
finish
