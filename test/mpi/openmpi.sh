#!/bin/bash
# Open MPI on each transport: our program, NetPIPE and HPC Challenge; and weft-mpirun's refusals.
# shellcheck source=test/mpi/jobs.sh
. "$SRCDIR/test/mpi/jobs.sh"

program=$BUILDDIR/test/mpi-test
needs "Open MPI" ompi_info NPopenmpi hpcc "$program"

netpipe() {
    local most=$((${LONG_TESTS:+1} + 0 ? 8 << 20 : 2 << 20))
    job 2 NPopenmpi -i -n 3 -u $most -o "$scratch/np.out"
    [ "$(grep -c 'Integrity check passed' "$scratch/job")" -ge 30 ]
    fails grep -qi 'failed' "$scratch/job"
}

# HPL's parameters, one to a line after two of comment, with the problem's size on the sixth.
challenge_input() {
    printf '%s\n' - - HPL.out 8 1 "$1" 1 32 0 1 2 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 \
        - 0 1200 0 40
}

challenge() {
    mkdir "$scratch/$transport" && cd "$scratch/$transport"
    challenge_input $((${LONG_TESTS:+1} + 0 ? 1000 : 128)) >hpccinf.txt
    job 4 hpcc
    grep -x 'Success=1' hpccoutf.txt
    grep -x 'CommWorldProcs=4' hpccoutf.txt
    fails grep -E 'FAILED|^MPIRandomAccess_(LCG_)?Errors=[1-9]' hpccoutf.txt
}

for tl in "${transports[@]}"; do
    check_on "$tl" "our program passes" passes 3 "$program" "${parts[@]}" departures
    check_on "$tl" "threads send at once" passes 2 "$program" threads
    check_on "$tl" "NetPIPE's integrity check passes" netpipe
    check_on "$tl" "HPC Challenge succeeds on 4 ranks" challenge
done
check_huge "$program"

one_processor() {
    taskset -cp "$(taskset -cp $$ | sed 's/.*: //; s/[,-].*//')" $BASHPID
    passes 5 "$program" "${parts[@]}"
}
check_on shm "five ranks share one processor" one_processor

# stops TEXT COMMAND...: it fails and does not hang, says TEXT, and runs no part of the program.
stops() {
    local status=0
    timeout 60 "${@:2}" >"$scratch/job" 2>&1 </dev/null || status=$?
    cat "$scratch/job"
    [ $status != 0 ]
    [ $status != 124 ]
    grep -q -- "$1" "$scratch/job"
    fails grep -q passed "$scratch/job"
}

# other_mpirun VERSION [DEVICE]: a folder with an mpirun that answers so.
other_mpirun() {
    local folder
    folder=$(mktemp -d -p "$scratch")
    printf '#!/bin/sh\necho "%s"\n' "$1" >"$folder/mpirun"
    printf '#!/bin/sh\necho "%s"\n' "${2-}" >"$folder/mpichversion"
    chmod +x "$folder"/*
    echo "$folder"
}

run=(weft-mpirun -n 2 "$program" types)
check "a mistyped transport stops the job" stops 'WEFT_TLS' env WEFT_TLS=smh "${run[@]}"
check "ranks that share no transport stop" stops 'no transport reaches' \
    env WEFT_TLS=self "${run[@]}"
check "another path on the command line is refused" stops 'off Weft' \
    weft-mpirun --mca pml ob1 "${run[@]:1}"
check "another path in the environment is refused" stops 'off Weft' env FI_PROVIDER=shm "${run[@]}"
check "an unknown MPI is refused" stops 'neither Open MPI nor MPICH' \
    env PATH="$(other_mpirun 'Other 1.0'):$PATH" "${run[@]}"
check "an MPICH without libfabric is refused" stops 'ch4:ofi' \
    env PATH="$(other_mpirun HYDRA ch4:ucx):$PATH" "${run[@]}"
check "an MPICH that does not name its device is refused" stops 'mpichversion is missing' \
    env PATH="$(other_mpirun HYDRA):$PATH" "${run[@]}"
finish
