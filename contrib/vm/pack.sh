# shellcheck shell=bash
# Fills the guest's only file system, in $root. Each file has the path that it has on the host.
# shellcheck disable=SC2154 # contrib/vm/run sets root, source and build

guest_programs=(bash sh cat chmod cp cut date dirname dmesg env find grep head id insmod ip jq ln ls mkdir
    mktemp mount mv nproc pgrep ps rdma rm sed seq setpriv setsid sleep sort stty tail tc tee timeout
    tr true false uname wc xargs)
packed=()

# pack FILE [PLACE]: a file, or a folder with all that is in it.
pack() {
    local place=${2-$(realpath -s -- "$1")}
    mkdir -p "$root${place%/*}" && cp -RLT --preserve=mode -- "$1" "$root$place"
    local status=$?
    chmod -R u+w "$root$place" && [ $status = 0 ] || return
    packed+=("$1")
}

# pack_program NAME: from the host's PATH, to a place on the guest's.
pack_program() {
    local file
    if ! file=$(type -P -- "$1"); then
        echo "$1 is not on PATH: contrib/check --vm installs what the guest needs" >&2
        return 1
    fi
    pack "$file" "/usr/bin/$1"
}

pack_system() {
    local name provider
    mkdir -p "$root"/{dev,proc,sys,etc,root,run,usr/{bin,sbin,lib,lib64}} &&
        mkdir -m 1777 "$root/tmp" && ln -s usr/{bin,sbin,lib,lib64} "$root" || return
    printf '%s\n' root:x:0:0::/root:/bin/bash user:x:1000:1000::/tmp:/bin/bash >"$root/etc/passwd"
    printf '%s\n' '127.0.0.1 localhost weft-guest' '::1 localhost' >"$root/etc/hosts"
    for name in "${guest_programs[@]}"; do
        pack_program "$name" || return
    done
    # libibverbs loads a provider by name, so ldd does not list it.
    provider=$(compgen -G "$(pkg-config --variable=libdir libibverbs)/libibverbs/librxe-rdmav*.so")
    if [ -z "$provider" ]; then
        echo "libibverbs has no rxe provider: install ibverbs-providers" >&2
        return 1
    fi
    pack "$provider" && mkdir "$root/etc/libibverbs.d" &&
        echo 'driver rxe' >"$root/etc/libibverbs.d/rxe.driver"
}

# Libtool's wrapper scripts give way to the programs behind them, which start far sooner.
pack_build() {
    local file real
    for file in "$build"/weft-{info,perf,dump} "$build"/test/weft-{test,peer} "$build"/examples/* \
        "$build"/.libs/{libweft.so.?,weft_*.so}; do
        [[ -f $file && -x $file ]] || continue
        real=${file%/*}/.libs/${file##*/}
        [ -f "$real" ] || real=$file
        pack "$real" "$file" || return
        strip -g "$root$file" 2>/dev/null || :
    done
}

# The shared libraries of all that has been packed.
pack_libraries() {
    local file
    while read -r file; do
        [ -e "$root$file" ] || pack "$file" || return
    done < <(find -L "${packed[@]}" -type f \( -perm -u+x -o -name '*.so*' \) -print0 |
        LD_LIBRARY_PATH=$build/.libs xargs -0 ldd 2>/dev/null |
        sed -n 's/^\t\(.* => \)\?\(\/.*\) (0x[0-9a-f]*)$/\2/p' | sort -u)
}

# write_job FOLDER COMMAND...: the script that the guest's init runs.
write_job() {
    local name
    mkdir -p "$root$1" || return
    {
        printf 'export %q\n' HOME=/root "PATH=$build:/usr/bin" "LD_LIBRARY_PATH=$build/.libs" \
            "BUILDDIR=$build" "SRCDIR=$source"
        for name in "${!WEFT_@}" "${!GTEST_@}" "${!TEST_@}"; do
            printf 'export %q\n' "$name=${!name}"
        done
        echo 'unset weft_guest'
        printf 'cd %q || exit\n' "$1"
        printf 'exec --'
        printf ' %q' "${@:2}"
        echo
    } >"$root/job"
}
