# shellcheck shell=bash
# What the tests with libfabric's and MPI's own programs share.
# shellcheck source=test/cli/runs.sh
. "$SRCDIR/test/cli/runs.sh"

unset "${!FI_@}" "${!OMPI_@}" "${!MPIR_@}"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
export OMPI_MCA_oob_tcp_if_include=lo PMIX_MCA_ptl_tcp_if_include=lo HYDRA_IFACE=lo
export WEFT_STATS=1

# shellcheck disable=SC2034 # for the scripts that use this one
{
    transports=(shm tcp rc_verbs rc_mlx5)
    parts=(collectives wildcards probes truncation synchronous types flood windows atomics)
}

# skip_all NAME REASON
skip_all() {
    skip "$1" "$2"
    finish
    exit
}

# needs NAME PROGRAM...: ends the script unless the programs are there, and can load the provider.
needs() {
    local name=$1 program
    shift
    [ -z "${SANITIZE-}" ] || skip_all "$name" "its programs cannot load a sanitized provider"
    for program; do
        command -v "$program" >/dev/null || skip_all "$name" "$program is missing"
    done
}

# The folder of conda-forge's MPICH and libfabric, or a skip.
needs_conda() {
    [[ -n ${CONDA_MPICH-} && -x $CONDA_MPICH/bin/mpirun ]] ||
        skip_all "$1" "CONDA_MPICH names no folder with conda-forge's mpich (see docs/mpi.md)"
}

# job RANKS COMMAND...: runs it on $transport, with its output in $scratch/job.
# shellcheck disable=SC2154 # check_on sets `card` and `transport`
job() {
    local ranks=$1 status=0
    shift
    [ "$transport" != tcp ] || export WEFT_NET_DEVICES=lo
    "${card[@]}" weft-mpirun -n "$ranks" "$@" >"$scratch/job" 2>&1 </dev/null || status=$?
    tail -n 60 "$scratch/job"
    [ "$status" = 0 ]
    # Each rank's counters show traffic, and all of it on this transport.
    [ "$(grep -E "^weft: process .* over $transport: [1-9][0-9]+ segments" "$scratch/job" |
        cut -d ' ' -f 3 | sort -u | wc -l)" = "$ranks" ]
    fails grep -vq " over $transport: " <(grep '^weft: process' "$scratch/job")
}

# passes RANKS PROGRAM PART...: runs parts of our own program.
passes() {
    WEFT_TAG_MEMORY=1m job "$@"
    [ "$(grep -c ' passed$' "$scratch/job")" = $(($# - 2)) ]
}

# check_huge PROGRAM: a message of over 4 GiB, which only the long run sends.
check_huge() {
    local tl
    for tl in "${transports[@]}"; do
        [ -z "${LONG_TESTS-}" ] || check_on "$tl" "a message over 4 GiB arrives" passes 2 "$1" huge
    done
}
