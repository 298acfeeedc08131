# shellcheck shell=bash disable=SC2154
# For scripts that run GoogleTest programs several times, some on conda-forge's rdma-core 65.

# newer COMMAND...: runs it with the rdma-core in $CONDA_RDMA, and none of that prefix's other
# libraries.
newer() {
    LD_LIBRARY_PATH=$scratch/newer${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$@"
}

# has_newer NAME CALL: if there is no such rdma-core, it reports NAME as skipped and fails.
has_newer() {
    if [ ! -e "${CONDA_RDMA:-/nowhere}/lib/libibverbs.so.1" ]; then
        skip "$1" "it needs $2: set CONDA_RDMA to a prefix with rdma-core 65, as .ci/run does"
        return 1
    fi
    mkdir -p "$scratch/newer"
    ln -sf "$CONDA_RDMA"/lib/lib{{ibverbs,mlx5,rdmacm}.so.1,nl{,-route}-3.so.200} "$scratch/newer"
}

# record NAME COMMAND...: keeps its output for `relay`. It has a fabric to itself.
record() {
    local log=$scratch/$1.log
    mkdir "$scratch/fabric$BASHPID$RANDOM" && SOFTMLX5_TMPDIR=$_ "${@:2}" >"$log" 2>&1
    echo $? >"$log.status"
}

# relay NAME: repeats the cases that were recorded, and adds one for the way that the run ended.
relay() {
    local line log=$scratch/$1.log
    while IFS= read -r line; do
        if [[ $line =~ ^(ok|not\ ok)\ [0-9]+\ -\ (.*) ]]; then
            tap_count=$((tap_count + 1))
            echo "${BASH_REMATCH[1]} $tap_count - $1: ${BASH_REMATCH[2]}"
        elif [[ ! $line =~ ^(\[\ +(RUN|OK)\ +\]|\[-+\]|$) ]]; then
            echo "# $line"
        fi
    done <"$log"
    check "$1: cases ran, and the run ended well" ended_well "$log"
}

ended_well() {
    grep -q '^ok ' "$1"
    grep -x 0 "$1.status"
}
