# shellcheck shell=bash disable=SC2034
# What contrib/quickstart, contrib/check and .ci/run share: packages, builds and test counts.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
cores=$(nproc)
passed=0 failed=0 skipped=0

build_packages=(gcc g++ libc6-dev make autoconf automake libtool pkg-config libhwloc-dev
    libibverbs-dev librdmacm-dev ibverbs-providers libfabric-dev libucx-dev libpcap-dev jq)
test_packages=(libgtest-dev ibverbs-utils rdmacm-utils perftest rdma-core python3-pyverbs tcpdump
    python3-scapy ucx-utils
    iproute2 util-linux procps libfabric-bin openmpi-bin libopenmpi-dev netpipe-openmpi hpcc
    mpich libmpich-dev netpipe-mpich2)
vm_packages=(libgtest-dev qemu-system-x86 cpio kmod xz-utils iproute2 util-linux mount procps)
test_launcher=() # a command that `make check` runs under

# install_packages PACKAGE...: installs those that are missing, and says so first.
install_packages() {
    local package missing=() as_root=()
    if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
        echo "This system has no apt. Install its equivalents of: $*"
        return
    fi
    for package; do
        # Read as a whole, since a package of several architectures has several entries.
        [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) = *"ok installed"* ]] ||
            missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    if [ "$(id -u)" != 0 ]; then
        if ! command -v sudo >/dev/null; then
            echo "Packages are missing, and so is sudo. As root: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo)
    fi
    echo "Installing${as_root[*]:+ with sudo}: ${missing[*]}"
    "${as_root[@]}" apt-get -qq update || echo "Going on with the package lists as they are."
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -y -o DPkg::Lock::Timeout=120 install --no-install-recommends "${missing[@]}" \
        >/dev/null
}

# quietly LOG COMMAND...: shows the command's output only if it fails.
quietly() {
    local log=$1
    shift
    "$@" >"$log" 2>&1 && return
    tail -n 40 "$log" >&2
    echo "Failed: $* (its output is in $log)" >&2
    return 1
}

# configure_in FOLDER [ARGUMENT...]: with no arguments, a configured folder keeps those it has.
configure_in() {
    local folder=$1 stamp
    shift
    mkdir -p "$folder"
    [ -x configure ] || quietly "$folder/autogen.out" ./autogen.sh || return
    if [ $# = 0 ] && [ -f "$folder/Makefile" ]; then
        eval "set -- $("$folder/config.status" --config)"
    fi
    # A library that has been installed since then needs a new run too.
    stamp="$* / $(pkg-config --list-all | grep -oE '^(gtest|libmlx5|librdmacm|libfabric|ompi-c|ucx|valgrind) ' |
        sort | xargs)"
    [ ! -f "$folder/Makefile" ] || [ "$stamp" != "$(cat "$folder/configured" 2>&1)" ] || return 0
    echo "Configuring $folder/"
    # Objects do not depend on the flags that they were compiled with.
    if [ -f "$folder/Makefile" ] && [[ $(cat "$folder/configured" 2>&1) != "$* / "* ]]; then
        quietly "$folder/clean.out" make -C "$folder" clean || return
    fi
    (cd "$folder" && quietly "$PWD/configure.out" ../configure "$@") || return
    sed -n 's/^configure: \(.*: no.*\)/  \1/p' "$folder/configure.out"
    echo "$stamp" >"$folder/configured"
}

# build_in FOLDER [TARGET...]
build_in() {
    local folder=$1
    shift
    echo "Building in $folder/"
    make -s -C "$folder" -j "$cores" "$@" >/dev/null
}

# count_tests FOLDER: adds the results of its last `make check` to the totals.
count_tests() {
    local kind number
    if [ ! -f "$1/test-suite.log" ]; then
        failed=$((failed + 1))
        return
    fi
    while read -r _ kind number; do
        case $kind in
        PASS: | XFAIL:) passed=$((passed + number)) ;;
        SKIP:) skipped=$((skipped + number)) ;;
        *) failed=$((failed + number)) ;;
        esac
    done < <(head -n 20 "$1/test-suite.log" | grep -E '^# (X?PASS|X?FAIL|SKIP|ERROR): +[0-9]+$')
}

# Sums up each program's passes in one line, and lets failures and skips through.
condense() {
    local line program='' count=0
    while IFS= read -r line; do
        if [[ $line =~ ^PASS:\ ([^ ]+) ]]; then
            if [ "${BASH_REMATCH[1]}" != "$program" ]; then
                [ $count = 0 ] || echo "$program: $count ok"
                program=${BASH_REMATCH[1]} count=0
            fi
            count=$((count + 1))
        elif [[ $line =~ ^(SKIP|X?FAIL|XPASS|ERROR):|\*\*\* ]]; then
            echo "$line"
        fi
    done
    [ $count = 0 ] || echo "$program: $count ok"
}

# explain_failures LOG: for each program that has failed, the lines from its first complaint on, and
# its last ones.
explain_failures() {
    awk '
        function show(    i, from) {
            if (began != "" && failing)
                lines[++count] = began
            from = first > 5 ? first - 5 : 1
            for (i = 1; i <= count; i++)
                if (i >= from && i < from + 60 || i > count - 30)
                    print lines[i]
                else if (i == count - 30)
                    print "[...]"
            count = first = 0
            began = ""
        }
        /^(FAIL|ERROR|SKIP|XFAIL|XPASS): [^ ]+$/ {
            show()
            failing = !/^(SKIP|XFAIL)/
            if (failing)
                print "---- " $0
            next
        }
        /^\[ +RUN +\]/ { began = $0; next }
        /^\[ +(OK|SKIPPED) +\]/ { began = ""; next }
        !failing || /^(ok |PASS: |SKIP: |\[-+\]|=*$)/ { next }
        {
            if (began != "")
                lines[++count] = began
            began = ""
            lines[++count] = $0
            if (!first && /Sanitizer|runtime error: |: Failure$|^not ok /)
                first = count
        }
        END { show() }' "$1"
}

# test_in FOLDER [MAKE ARGUMENT...]: runs `make check`, and adds its results to the totals. The
# programs take turns, since most are several processes that poll.
test_in() {
    local folder=$1 before=$failed status
    shift
    echo "Testing in $folder/"
    rm -f "$folder/test-suite.log"
    "${test_launcher[@]}" make -s -C "$folder" check "$@" 2>&1 </dev/null | condense
    status=${PIPESTATUS[0]}
    count_tests "$folder"
    [ "$status" = 0 ] || [ "$failed" != "$before" ] || failed=$((failed + 1))
    if [ "$failed" != "$before" ] && [ -f "$folder/test-suite.log" ]; then
        explain_failures "$folder/test-suite.log"
        echo "All the output is in $folder/test-suite.log"
    fi
}

# The last line of a run. It fails if any test did, or if none ran.
report_totals() {
    echo "$passed passed, $failed failed, $skipped skipped"
    [ "$failed" = 0 ] && [ "$passed" != 0 ]
}
