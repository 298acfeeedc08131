#!/bin/bash
# Runs an MPI's or OpenSHMEM's own launcher, with what puts every host of the job on Weft.
# shellcheck source=paths.sh
. paths.sh

kind='@kind@' # mpirun or oshrun
launcher=$kind via=

usage() {
    if [ "$kind" = mpirun ]; then
        echo "Usage: weft-mpirun [--via ucp|ofi] [--launcher PROGRAM] ARGUMENT OF mpirun..."
        echo "Runs an Open MPI or MPICH job on Weft, as in: weft-mpirun -n 4 ./program"
        echo "--via ucp takes Weft's libucp, which is the default."
        echo "--via ofi takes Weft's libfabric provider, which is the default for an MPI without UCX."
    else
        echo "Usage: weft-oshrun [--launcher PROGRAM] ARGUMENT OF oshrun..."
        echo "Runs a job of Open MPI's OpenSHMEM on Weft, as in: weft-oshrun -n 4 ./program"
    fi
    echo "--launcher names another program than the $kind on PATH."
    echo "WEFT_TLS or UCX_TLS chooses the transports, and WEFT_STATS=1 shows what each carried."
    exit "$1"
}

while true; do
    case ${1-} in
    '') usage 2 ;;
    --help | -h) usage 0 ;;
    --via=* | --launcher=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
    --via) via=${2:-nothing} ;;
    --launcher) launcher=${2-} ;;
    *) break ;;
    esac
    shift 2 || refuse "$1 needs a value (see $name --help)"
done
case $kind:$via in
*: | *:ucp | mpirun:ofi) ;;
mpirun:*) refuse "--via takes ucp or ofi, not '$via'" ;;
*) refuse "OpenSHMEM runs only on libucp: leave out --via" ;;
esac

found=$(type -P -- "$launcher") || refuse "there is no $launcher on PATH (Debian: openmpi-bin)"
launcher=$found
bin=$(dirname "$(readlink -f "$launcher")")
version=$("$launcher" --version 2>&1)

# Sets `paths` to those that the MPI was built with.
case $version in
*"Open MPI"* | *OpenRTE* | *"Open SHMEM"*)
    mpi="Open MPI" paths="ucp ofi"
    if [ -x "$bin/ompi_info" ]; then
        paths=$("$bin/ompi_info" --parsable 2>&1 | sed -n 's/^mca:pml:ucx:.*/ucp/p; s/^mca:mtl:ofi:.*/ofi/p')
    fi
    ;;
*HYDRA*)
    mpi=MPICH
    device=$("$bin/mpichversion" --device 2>/dev/null) || device=
    [ -n "$device" ] || refuse "cannot tell how $launcher communicates:" \
        "$bin/mpichversion is missing or fails. Put a complete MPICH first on PATH"
    paths=$([[ $device != *ch4*ucx* ]] || echo ucp; [[ $device != *ch4*ofi* ]] || echo ofi)
    ;;
*) refuse "$launcher is neither Open MPI nor MPICH: put one of those first on PATH" ;;
esac

[[ -n $via || $paths = *ucp* || $kind = oshrun ]] || via=ofi
via=${via:-ucp}
if [[ $paths != *$via* ]]; then
    [ -n "$paths" ] || refuse "$launcher is an $mpi with neither UCX nor libfabric: it must be" \
        "built with one of them"
    [ "$via" != ofi ] || refuse "$launcher is an $mpi without libfabric: leave out --via ofi"
    refuse "$launcher is an $mpi without UCX: for MPI, use weft-mpirun --via ofi"
fi
if [[ $via = ofi && $mpi = "Open MPI" && $version =~ \)\ ([0-4]\.[0-9.]+) ]]; then
    refuse "Open MPI ${BASH_REMATCH[1]} sends wrong data for some datatypes through libfabric:" \
        "use one with UCX and leave out --via ofi, or use Open MPI 5"
fi

[ "$via:$mpi" != ucp:MPICH ] || note_own_shm "$bin/mpichversion"
"take_$via"
preload_beside "$bin"
export_settings

# check_passed NAME VALUE SHOWN: the same as `check`, for a variable that an option gives the ranks.
check_passed() {
    [ "$via:$1" != ucp:LD_PRELOAD ] ||
        refuse "$3 would unload Weft: set LD_PRELOAD in the environment instead"
    check "$@"
}

arguments=("$@")
for i in "${!arguments[@]}"; do
    option=${arguments[i]} word=${arguments[i + 1]-} value=${arguments[i + 2]-}
    case $option in
    -mca | --mca | -gmca | --gmca) check "OMPI_MCA_$word" "$value" "$option $word $value" ;;
    -x | -env | -genv | --env | --genv)
        if [[ $word = *=* ]]; then
            check_passed "${word%%=*}" "${word#*=}" "$option $word"
        elif [ "$option" != -x ]; then
            check_passed "$word" "$value" "$option $word $value"
        fi
        ;;
    -envnone | -genvnone | -envlist | -genvlist) conflict "$option" "its environment passed on" ;;
    esac
done
[ "$mpi" != MPICH ] || exec "$launcher" "$@"

# Open MPI gives other hosts only its own variables, and those that each program is told to have.
passed_on=()
for variable in "${!FI_@}" "${!WEFT_@}" "${!UCX_@}" "${!UCC_@}" ${LD_PRELOAD:+LD_PRELOAD}; do
    passed_on+=(-x "$variable")
done
arguments=("${passed_on[@]}")
for word; do
    arguments+=("$word")
    [ "$word" != : ] || arguments+=("${passed_on[@]}")
done
exec "$launcher" "${arguments[@]}"
