#!/bin/bash
# What the launchers choose, pass on and refuse; and that no job leaves Weft unnoticed.
# shellcheck source=test/mpi/jobs.sh
. "$SRCDIR/test/mpi/jobs.sh"

needs_ucp "the launchers"
needs "the launchers" ldd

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

# says TEXT COMMAND...
says() {
    timeout 60 "${@:2}" 2>&1 </dev/null | tee "$scratch/job"
    grep -qF -- "$1" "$scratch/job"
}

# mock VERSION [DEVICE]: an mpirun that answers so, or else prints its arguments and its path.
mock() {
    local folder
    folder=$(mktemp -d -p "$scratch")
    cat >"$folder/mpirun" <<END
#!/bin/sh
[ "\$1" != --version ] || exec echo "$1"
printf '[%s]' "\$@" "\$MPIR_CVAR_CH4_NETMOD"
END
    printf '#!/bin/sh\necho "%s"\n' "${2-}" >"$folder/mpichversion"
    chmod +x "$folder"/*
    echo "--launcher=$folder/mpirun"
}

open_mpi=$(mock 'mpirun (Open MPI) 4.1.4')
# shellcheck disable=SC2016 # it must stay as it is
text='$(a) `b` "c" * ;'
check "weft-run passes text on as it is" says "[$text][]" weft-run printf '[%s]' "$text" ''
check "weft-mpirun does too" says "[-n][2][$text][][ucx]" weft-mpirun "$open_mpi" -n 2 "$text" ''
check "each program of a job gets the library" says '[-x][LD_PRELOAD][second]' \
    weft-mpirun "$open_mpi" first : second
check "a site's own choice of UCX is welcome" says '[ucx]' \
    env OMPI_MCA_osc=ucx weft-mpirun "$open_mpi" --mca pml ucx --mca btl ^openib
check "weft-run names a missing command" stops "cannot run 'no such'" weft-run 'no such'
check "another path on the command line is refused" stops 'off Weft' \
    weft-mpirun "$open_mpi" --mca pml ob1
check "another path in the environment is refused" stops 'off Weft' env OMPI_MCA_pml=cm weft-run true
check "another preload for the ranks is refused" stops 'unload Weft' \
    weft-mpirun "$open_mpi" -x LD_PRELOAD=
check "an unknown path is refused" stops 'takes ucp or ofi' weft-mpirun --via uct -n 2 true
check "OpenSHMEM has no other path" stops 'only on libucp' weft-oshrun --via ofi -n 2 true
check "Open MPI 4 is kept off the provider" stops 'wrong data' weft-mpirun "$open_mpi" --via ofi true
check "an unknown MPI is refused" stops 'neither Open MPI nor MPICH' \
    weft-mpirun "$(mock 'Other 1.0')" true
check "an MPICH without libfabric is kept off the provider" stops 'without libfabric' \
    weft-mpirun "$(mock HYDRA ch4:ucx)" --via ofi true
check "an MPICH with neither is refused" stops 'neither UCX nor libfabric' \
    weft-mpirun "$(mock HYDRA ch3:nemesis)" true
check "an MPICH that does not name its device is refused" stops 'mpichversion is missing' \
    weft-mpirun "$(mock HYDRA)" true
if has_provider; then
    check "an MPI without UCX takes the provider" says '[ofi]' \
        weft-mpirun "$(mock HYDRA ch4:ofi)" true
else
    skip "an MPI without UCX takes the provider" "built without libfabric"
fi

program=$BUILDDIR/test/mpi-test
needs "jobs that would leave Weft" ompi_info "$program"
export WEFT_NET_DEVICES=lo
run=(weft-mpirun -n 2 "$program" types)
check "a mistyped transport stops the job" stops 'WEFT_TLS' env WEFT_TLS=smh "${run[@]}"
check "ranks that share no transport stop" stops 'no transport reaches' \
    env WEFT_TLS=self "${run[@]}"
check "a rank that loads UCX's own libucp stops" stops 'this_job_is_for_Weft' \
    weft-mpirun -n 2 env -u LD_PRELOAD "$program" types
check "an MPI that takes another path says so" says 'did not run on Weft' \
    weft-run mpirun --mca pml ob1 --mca btl self,vader -n 2 "$program" types
finish
