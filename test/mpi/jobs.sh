# shellcheck shell=bash
# What the tests with libfabric's, MPI's and OpenSHMEM's own programs share.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

unset "${!FI_@}" "${!OMPI_@}" "${!MPIR_@}" "${!UCX_@}"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_oob_tcp_if_include=lo PMIX_MCA_ptl_tcp_if_include=lo HYDRA_IFACE=lo
export WEFT_STATS=1 SHMEM_SYMMETRIC_HEAP_SIZE=4M

launcher=(weft-mpirun)
# shellcheck disable=SC2034 # for the scripts that use this one
{
    transports=(shm tcp rc_verbs rc_mlx5 dc_mlx5)
    parts=(collectives wildcards probes truncation synchronous types records offsets flood windows
        requests atomics overlap)
    # Those on which other people's programs run, which takes longer.
    main_transports=(shm tcp rc_mlx5)
}

# skip_all NAME REASON
skip_all() {
    skip "$1" "$2"
    finish
    exit
}

# needs NAME PROGRAM...: ends the script unless the programs are there, and can load Weft.
needs() {
    local name=$1 program
    shift
    [ -z "${SANITIZE-}" ] || skip_all "$name" "its programs cannot load a sanitized library"
    for program; do
        command -v "$program" >/dev/null || skip_all "$name" "$program is missing"
    done
}

needs_ucp() {
    [ -f "$BUILDDIR/src/ucp/.libs/libucp.so.0" ] || skip_all "$1" "built without UCX's headers"
}

has_provider() {
    [ -f "$BUILDDIR/.libs/libweft-fi.so" ]
}

# needs_conda NAME [VARIABLE]: the variable, or CONDA_MPICH, names a folder with an MPI; or a skip.
needs_conda() {
    local variable=${2:-CONDA_MPICH}
    [[ -n ${!variable-} && -x ${!variable}/bin/mpirun ]] ||
        skip_all "$1" "$variable names no folder with that from conda-forge (see docs/mpi.md)"
}

# build_with PREFIX SOURCE LIBRARY...: makes $scratch/SOURCE with the MPI in a prefix of conda's.
build_with() {
    cc -pthread -o "$scratch/$2" "$SRCDIR/test/mpi/$2.c" -I"$1/include" -L"$1/lib" \
        -Wl,-rpath,"$1/lib" "${@:3}"
}

# job RANKS COMMAND...: runs it on $transport with $launcher, with its output in $scratch/job.
# shellcheck disable=SC2154 # check_on sets `card` and `transport`
job() {
    local ranks=$1 status=0
    shift
    [ "$transport" != tcp ] || export WEFT_NET_DEVICES=${WEFT_NET_DEVICES:-lo}
    [[ $transport != [rd]c_* ]] || export WEFT_NET_DEVICES=${WEFT_NET_DEVICES:-mlx5_0,lo}
    "${card[@]}" "${launcher[@]}" -n "$ranks" "$@" >"$scratch/job" 2>&1 </dev/null || status=$?
    tail -n 60 "$scratch/job"
    [ "$status" = 0 ]
    # Each rank's counters show traffic, and all of it on this transport.
    [ "$(grep -E "^weft: process .* over $transport: .*([1-9][0-9]+ segments|[1-9][0-9]* puts)" \
        "$scratch/job" | cut -d ' ' -f 3 | sort -u | wc -l)" = "$ranks" ]
    fails grep -vq " over $transport: " <(grep '^weft: process' "$scratch/job")
    fails grep -E '^weft\[[0-9]+\] error' "$scratch/job"
}

# passes RANKS PROGRAM PART...: runs parts of our own program.
passes() {
    WEFT_TAG_MEMORY=1m job "$@"
    [ "$(grep -c ' passed$' "$scratch/job")" = $(($# - 2)) ]
}

# puts_too RANKS PROGRAM PART...: the same, and the counters show puts.
puts_too() {
    passes "$@"
    grep -qE ' [1-9][0-9]* puts' "$scratch/job"
}

netpipe() {
    job 2 "$1" -i -n 3 -u $((${LONG_TESTS:+1} + 0 ? 8 << 20 : 2 << 20)) -o "$scratch/np.out"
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

# by_ucc PROGRAM: UCC does the collectives, on a worker of its own.
by_ucc() {
    OMPI_MCA_coll_ucc_enable=1 OMPI_MCA_coll_ucc_priority=100 UCC_TLS=ucp,self UCC_COLL_TRACE=info \
        passes 3 "$1" collectives
    grep -q 'Allreduce.*TL_UCP' "$scratch/job"
}

# check_huge PROGRAM: a message of over 4 GiB, which only the long run sends.
check_huge() {
    local tl
    for tl in "${transports[@]}"; do
        [ -z "${LONG_TESTS-}" ] || check_on "$tl" "a message over 4 GiB arrives" passes 2 "$1" huge
    done
}
