#!/bin/bash
# HPC Challenge on two hosts with two cables, each of which is cut in turn while it runs. A third
# carries only the launcher's own traffic.
# shellcheck source=test/mpi/jobs.sh
. "$SRCDIR/test/mpi/jobs.sh"
# shellcheck source=test/cli/cables.sh
. "$SRCDIR/test/cli/cables.sh"

name="HPC Challenge succeeds though each of two cables is cut in turn"
[ -n "${LONG_TESTS-}" ] || skip_all "$name" "it runs only with LONG_TESTS=1"
needs "$name" ompi_info hpcc ip nsenter unshare
needs_ucp "$name"
start_apart "$name"

# packets CABLE: how many it has brought to this host.
packets() {
    awk -v name="$1:" '$1 == name { print $3 }' /proc/net/dev
}

is_over() {
    [ -e "$scratch/over" ]
}

# carries CABLE COUNT: it brings so many more packets, unless the job ends first.
carries() {
    local goal=$(($(packets "$1") + $2))
    until is_over || [ "$(packets "$1")" -ge $goal ]; do
        sleep 0.05
    done
}

# Each cable stays cut until the other has taken over, for which a few probes are not enough.
cut_in_turn() {
    local cut began pause
    carries net0 2000
    for cut in 0 1; do
        ip link set net$cut down
        began=${EPOCHREALTIME/[.,]/}
        carries net$((1 - cut)) 500
        pause=$(((${EPOCHREALTIME/[.,]/} - began) / 1000))
        is_over || echo "net$cut was cut, and the job went on within $pause ms"
        carries net$((1 - cut)) 2000
        ip link set net$cut up
    done >"$scratch/cuts"
}

survives() {
    two_hosts
    for i in 0 1 2; do
        cable net$i 10.$i.0.1/24 10.$i.0.2/24
    done
    cat >"$scratch/agent" <<END
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
shift
exec ${far[*]} unshare --uts env -i PATH=/usr/bin:/bin HOME="$scratch" sh -c "hostname far; \$*"
END
    chmod +x "$scratch/agent"
    export OMPI_MCA_oob_tcp_if_include=net2 OMPI_MCA_plm_rsh_agent=$scratch/agent
    export WEFT_NET_DEVICES=net0,net1
    launcher=(weft-mpirun -H '10.2.0.1:2,10.2.0.2:2' --map-by node:oversubscribe)
    card=(timeout 600)
    cut_in_turn &
    challenge
    touch "$scratch/over"
    wait $!
    [ "$(wc -l <"$scratch/cuts")" = 2 ]
    grep -q 'on net0 is replaced by one over tcp on net1' "$scratch/job"
}

check_on tcp "$name" survives
[ ! -e "$scratch/cuts" ] || sed 's/^/# /' "$scratch/cuts"
finish
