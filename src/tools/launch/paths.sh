# shellcheck shell=bash
# The two paths by which a program reaches Weft, and the variables that leave it no other.
# The build copies this into each launcher.

name=${0##*/}
here=$(dirname "$(readlink -f "$0")")
needed=()    # NAME=VALUE: any other value would take the job off Weft
preferred=() # NAME=VALUE: the caller's own value wins
hint=        # one more remedy for a conflict

refuse() {
    echo "$name: $*" >&2
    exit 2
}

# find_library BUILT INSTALLED: sets `library`. In a build folder, the first is beside this script.
find_library() {
    library=$here/$1
    [ -f "$library" ] || library=$2
    [ -f "$library" ]
}

preload() {
    [[ $1 != *[\ :]* ]] ||
        refuse "cannot preload $1, as its path has a space or a colon: install it elsewhere"
    [[ :${LD_PRELOAD-}: = *[\ :]"$1"[\ :]* ]] || export LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD }$1
}

# preload_beside FOLDER: a program that brings its own hwloc or libibverbs, as conda's do, must not
# get the system's hwloc or libmlx5 just because Weft loads first.
preload_beside() {
    local file
    for file in "${1%/*}"/lib/{libhwloc.so.15,libmlx5.so.1}; do
        [ "$1" = /usr/bin ] || [ ! -f "$file" ] || preload "$file"
    done
}

take_ucp() {
    find_library src/ucp/.libs/libucp.so.0 '@ucpdir@/libucp.so.0' ||
        refuse "$library is missing: build Weft where UCX's headers are (Debian: libucx-dev)"
    preload "$library"
    hint="; for the libfabric provider, use weft-mpirun --via ofi"
    needed=(
        OMPI_MCA_pml=ucx
        'OMPI_MCA_osc=ucx,sm'
        OMPI_MCA_spml=ucx
        MPIR_CVAR_CH4_NETMOD=ucx
    )
    preferred=(
        OMPI_MCA_pml_ucx_tls=any
        OMPI_MCA_pml_ucx_devices=any
        OMPI_MCA_osc_ucx_priority=101 # above sm, which is left with shared windows
        OMPI_MCA_btl=self
        'OMPI_MCA_coll=^sm,hcoll,xhc'
        # Programs still load UCX's other libraries. Weft needs none of their hooks and signals.
        OMPI_MCA_memory=^patcher
        UCX_MEM_EVENTS=n
        UCX_DEBUG_SIGNO=0
        UCX_HANDLE_ERRORS=none
        UCX_VFS_ENABLE=n
    )
    # Weft ignores this, and UCX's own libucp stops at it, and prints it. So that cannot stand in
    # on a host that lacks Weft, nor where a program has it linked statically.
    export UCX_ADDRESS_DEBUG_INFO="this_job_is_for_Weft_but_has_loaded_the_libucp_of_UCX"
}

take_ofi() {
    find_library .libs/libweft-fi.so '@providerdir@/libweft-fi.so' ||
        refuse "$library is missing: build Weft where libfabric is (Debian: libfabric-dev)"
    export FI_PROVIDER_PATH=${library%/*}
    needed=(
        FI_PROVIDER=weft
        OMPI_MCA_pml=cm
        OMPI_MCA_mtl=ofi
        OMPI_MCA_mtl_ofi_provider_include=weft
        'OMPI_MCA_coll=^sm,hcoll,ucc'
        'OMPI_MCA_btl=self,ofi'
        'OMPI_MCA_osc=rdma,sm'
        MPIR_CVAR_CH4_NETMOD=ofi
    )
    preferred=(OMPI_MCA_memory=^patcher MPIR_CVAR_NOLOCAL=1)
}

conflict() {
    refuse "$1 would take the job off Weft, which needs $2: remove it$hint"
}

# check NAME VALUE SHOWN: refuses a choice of the caller's that differs from a needed one. Of a
# list of components, the first alone will do.
check() {
    local setting
    for setting in "${needed[@]}"; do
        [ "${setting%%=*}" != "$1" ] || [ "$setting" = "$1=$2" ] || [ "$setting" = "$1=$2,sm" ] ||
            conflict "$3" "$setting"
    done
}

# Those of every MPI are set, so that a program that was built with another does not pass Weft by.
export_settings() {
    local setting variable
    for setting in "${needed[@]}" "${preferred[@]}"; do
        variable=${setting%%=*}
        if [ -n "${!variable-}" ]; then
            check "$variable" "${!variable}" "$variable=${!variable} in the environment"
        else
            export "${setting?}"
        fi
    done
}

# note_own_shm PROGRAM: says so if it is linked with an MPICH that keeps a host's messages to itself.
note_own_shm() {
    local mpich
    [ -z "${MPIR_CVAR_NOLOCAL-}" ] || return 0
    mpich=$(ldd "$1" 2>/dev/null | sed -n 's/^\tlibmpi\(ch\)\?\.so.* => \(.*\) (.*/\2/p')
    [ -f "$mpich" ] && grep -qaF MPIDI_POSIX_am_ "$mpich" || return 0
    echo "$name: this MPICH uses its own shared memory within a host, and Weft between hosts." \
        "MPIR_CVAR_NOLOCAL=1 puts both on Weft, but hides which ranks share a host;" \
        "MPIR_CVAR_NOLOCAL=0 ends this note." >&2
}
