#!/bin/bash
# Jobs on two hosts, which are network namespaces joined by a virtual cable. The launchers reach the
# far one as by ssh, so it inherits no variable.
# shellcheck source=test/mpi/jobs.sh
. "$SRCDIR/test/mpi/jobs.sh"

needs "two hosts" cc ip nsenter unshare
needs_ucp "two hosts"
if [ "${1-}" != inside ]; then
    export PATH=$PATH:/usr/sbin
    isolate=(unshare --net --uts)
    "${isolate[@]}" true 2>/dev/null || isolate+=(--map-root-user)
    "${isolate[@]}" ip link add name a type veth peer name b 2>/dev/null ||
        skip_all "two hosts" "cannot make namespaces and veth pairs here"
    "${isolate[@]}" bash "$0" inside
    exit
fi

unshare --net --uts sh -c 'hostname far && exec sleep 900' &
far_host=$!
trap 'kill $far_host; rm -rf "$scratch"' EXIT
far=(nsenter --net --uts --target "$far_host")
is_ready() { [ "$("${far[@]}" hostname)" = far ]; }
is_running() { [[ $("$@" ip link show cable) = *"state UP"* ]]; }
eventually is_ready
ip link add name cable type veth peer name cable netns $far_host
for number in 1 2; do
    host=()
    [ $number = 1 ] || host=("${far[@]}")
    "${host[@]}" ip address add 10.1.0.$number/24 dev cable
    "${host[@]}" ip link set cable up
    "${host[@]}" ip link set lo up
done
eventually is_running
eventually is_running "${far[@]}"

cat >"$scratch/agent" <<END
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
shift
exec ${far[*]} env -i PATH=/usr/bin:/bin HOME="$scratch" sh -c "\$*"
END
chmod +x "$scratch/agent"
export OMPI_MCA_oob_tcp_if_include=cable OMPI_MCA_plm_rsh_agent=$scratch/agent WEFT_NET_DEVICES=cable
export PRTE_MCA_plm_ssh_agent=$scratch/agent HYDRA_IFACE=cable
open_mpi_hosts=(-H '10.1.0.1:2,10.1.0.2:2' --map-by node:oversubscribe -x SHMEM_SYMMETRIC_HEAP_SIZE)
mpich_hosts=(-launcher rsh -launcher-exec "$scratch/agent" -hosts '10.1.0.1,10.1.0.2')

# spans COMMAND...: it passes, and both hosts have had a part.
spans() {
    "$@"
    grep -q '^weft: process .* to far:' "$scratch/job"
}

# try_open_mpi NAME MPIRUN OSHRUN PROGRAM SHMEM_PROGRAM
try_open_mpi() {
    launcher=(weft-oshrun --launcher "$3" "${open_mpi_hosts[@]}")
    check_on tcp "$1: OpenSHMEM passes" spans puts_too 2 "$5" moves atomics
    launcher=(weft-mpirun --launcher "$2" "${open_mpi_hosts[@]}")
    check_on tcp "$1: our program passes" spans puts_too 3 "$4" "${parts[@]}" threads departures
}

# try_mpich NAME MPIRUN PROGRAM
try_mpich() {
    launcher=(weft-mpirun --launcher "$2" "${mpich_hosts[@]}")
    check_on tcp "$1: our program passes" spans puts_too 3 "$3" "${parts[@]}" threads departures
}

if [ -x "$BUILDDIR/test/mpi-test" ] && oshcc -o "$scratch/shmem" "$SRCDIR/test/mpi/shmem.c"; then
    try_open_mpi "Open MPI" mpirun oshrun "$BUILDDIR/test/mpi-test" "$scratch/shmem"
    if [ -n "${LONG_TESTS-}" ]; then
        check_on tcp "NetPIPE's integrity check passes" spans netpipe NPopenmpi
        check_on tcp "HPC Challenge succeeds" spans challenge
    fi
else
    skip "Open MPI" "it is missing, or its OpenSHMEM is (Debian: libopenmpi-dev)"
fi
if mpicc.mpich -pthread -o "$scratch/program" "$SRCDIR/test/mpi/program.c"; then
    try_mpich MPICH mpirun.mpich "$scratch/program"
else
    skip MPICH "it is missing (Debian: libmpich-dev)"
fi
if [ -x "${CONDA_MPICH:-/nowhere}/bin/mpirun" ] && build_with "$CONDA_MPICH" program -lmpi; then
    try_mpich "conda-forge's MPICH" "$CONDA_MPICH/bin/mpirun" "$scratch/program"
else
    skip "conda-forge's MPICH" "CONDA_MPICH names no folder with it (see docs/mpi.md)"
fi
needs_conda "Open MPI 5" CONDA_OPENMPI
build_with "$CONDA_OPENMPI" program -lmpi
build_with "$CONDA_OPENMPI" shmem -loshmem -lmpi
try_open_mpi "Open MPI 5" "$CONDA_OPENMPI"/bin/{mpirun,oshrun} "$scratch"/{program,shmem}
check_on tcp "Open MPI 5: UCC does the collectives" spans by_ucc "$scratch/program"
finish
