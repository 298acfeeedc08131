#!/bin/bash
# Runs a command with Weft's libucp in place of UCX's.
# shellcheck source=paths.sh
. paths.sh

if [ $# = 0 ] || [ "$1" = --help ] || [ "$1" = -h ]; then
    echo "Usage: weft-run COMMAND [ARGUMENT]..."
    echo "Runs a program that was built for UCX on Weft, as in: weft-run ucx_perftest -l -t tag_lat"
    echo "Each process of a job needs it, as in: srun weft-run ./program"
    echo "WEFT_TLS or UCX_TLS chooses the transports, and WEFT_STATS=1 shows what each carried."
    [ $# != 0 ] || exit 2
    exit 0
fi
[ "$1" != -- ] || shift
if ! program=$(type -P -- "${1-}"); then
    echo "$name: cannot run '${1-}': it is no executable file, here or on PATH" >&2
    exit 127
fi
program=$(readlink -f -- "$program")

if [ "${PMI_RANK:-${SLURM_PROCID:-0}}" = 0 ]; then
    note_own_shm "${program/%mpiexec.hydra/mpichversion}"
fi
take_ucp
preload_beside "${program%/*}"
export_settings
exec -- "$@"
