# shellcheck shell=bash disable=SC2154,SC2317 # .ci/run sets the variables, and calls the steps by name
# The steps of .ci/run that concern what is shipped: the tarball, its installation and its ABI.

shipped=$PWD/build-shipped
prefix=$shipped/prefix

# strictly FUNCTION: counts it as one test. As a condition, it would lose its `set -e`.
strictly() {
    (set -e -o pipefail; "$@")
    verdict "$1" [ $? = 0 ]
}

# Every test has run on these sources, so one is enough to show that the tarball can run them.
distcheck() {
    quietly build/distcheck.out make -C build -j "$cores" distcheck TESTS=test/cli/info.sh \
        check_PROGRAMS= check_LTLIBRARIES= DISTCHECK_CONFIGURE_FLAGS=CFLAGS=-O0
    # The tarball has every file, apart from those that only a clone needs.
    comm -23 <(sources | grep -v '\(^\|/\)\.' | sort) \
        <(tar -tf build/weft-*.tar.gz | cut -d / -f 2- | sort) | diff /dev/null -
}

step_distcheck() {
    verdict configure configure_in build --enable-werror && strictly distcheck
}

# It leaves nothing of the sources or of the build.
install_tarball() {
    rm -rf "$shipped"
    mkdir -p "$shipped/source"
    build_in build dist
    tar -xf build/weft-*.tar.gz --strip-components 1 -C "$shipped/source"
    (cd "$shipped/source" && quietly ../configure.out ./configure --prefix="$prefix" CFLAGS='-O0 -g')
    build_in "$shipped/source" install
    rm -rf "$shipped/source"
}

use_installation() {
    local transport launcher
    export PATH=$prefix/bin:$PATH
    for transport in shm tcp rc_verbs rc_mlx5 dc_mlx5 xrc; do
        launcher=softmlx5
        [[ $transport != @(shm|tcp) ]] || launcher="env"
        WEFT_TLS=$transport timeout 60 $launcher weft-perf am_bw -s 64k -n 10 --verify --json |
            jq -es "length == 1 and .[0].verified and .[0].transport == \"$transport\"" >/dev/null
    done
    FI_PROVIDER=weft FI_PROVIDER_PATH=$prefix/lib/libfabric fi_info -p weft | grep 'provider: weft'
    grep -q "'$prefix/lib/libfabric/libweft-fi.so'" "$prefix/bin/weft-mpirun"
    weft-run ucx_info -p -u t | grep 'UCP context on Weft'
    [ -z "$(find "$prefix" -name 'libucp*' -not -path "$prefix/lib/weft/ucp/*")" ]
    test -s "$prefix/share/man/man3/weft_open.3"
    test -s "$prefix/share/man/man7/weft.7"
    (cd "$prefix/share/doc/weft" && grep -ohE '\]\([^)#:]+' ./*.md | cut -c 3- | xargs ls >/dev/null)
}

build_against_installation() {
    local flags strict=(-Wall -Wextra -Wpedantic -Werror)
    read -ra flags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs weft)
    flags+=("-Wl,-rpath,$prefix/lib")
    cc -std=c11 "${strict[@]}" "$prefix/share/doc/weft/examples/hello.c" -o "$shipped/hello" "${flags[@]}"
    timeout 60 "$shipped/hello" | grep 'received "hello"'
    {
        (cd "$prefix/include" && printf '#include <%s>\n' weft/*.h)
        echo 'int main() { weft_context_t *context; return weft_open(nullptr, &context); }'
    } | c++ -Wall -Wextra -Wshadow -Werror -x c++ - -o "$shipped/open" "${flags[@]}"
    timeout 60 "$shipped/open"

    cc -Wall -Wextra -Werror -shared -fPIC examples/component/example.c \
        -o "$shipped/weft_tl_example.so" "${flags[@]}"
    build_in build test/weft-test
    WEFT_MODULE_PATH=$shipped timeout 300 build/test/weft-test --gtest_filter='*/example*' |
        grep -E '^\[  PASSED  \] [1-9][0-9] tests'
}

# The example, with the library inside it, still loads the installed modules.
link_statically() {
    local flags hello=$prefix/share/doc/weft/examples/hello.c
    read -ra flags < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --static --cflags --libs weft)
    cc "$hello" -o "$shipped/static" "${flags[@]/#-lweft/-l:libweft.a}"
    [[ $(readelf --dynamic "$shipped/static") != *libweft* ]]
    timeout 60 "$shipped/static" | grep 'received "hello"'
    WEFT_TLS=rc_mlx5 timeout 60 "$prefix/bin/softmlx5" "$shipped/static" | grep 'received "hello"'

    cc "$hello" -o "$shipped/unexported" -I"$prefix/include" "$prefix/lib/libweft.a" -lhwloc
    { WEFT_TLS=rc_mlx5 timeout 60 "$prefix/bin/softmlx5" "$shipped/unexported" 2>&1 || true; } |
        grep 'pkg-config --static'
}

build_with_cmake() {
    local project=$shipped/cmake program
    mkdir -p "$project"
    cat >"$project/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 3.13)
project(hello C)
find_package(Weft 99 QUIET)
if(Weft_FOUND)
    message(FATAL_ERROR "Weft \${Weft_VERSION} passed for version 99")
endif()
find_package(Weft 0.2 REQUIRED)
foreach(target weft weft_static)
    add_executable(with_\${target} $prefix/share/doc/weft/examples/hello.c)
    target_link_libraries(with_\${target} Weft::\${target})
endforeach()
END
    quietly "$project/out" cmake -S "$project" -B "$project" -DCMAKE_PREFIX_PATH="$prefix"
    quietly "$project/out" cmake --build "$project"
    for program in with_weft with_weft_static; do
        WEFT_TLS=rc_mlx5 timeout 60 "$prefix/bin/softmlx5" "$project/$program" | grep 'received "hello"'
    done
    [[ $(readelf --dynamic "$project/with_weft_static") != *libweft* ]]
}

step_install() {
    verdict configure configure_in build --enable-werror || return
    strictly install_tarball
    strictly use_installation
    strictly build_against_installation
    strictly link_statically
    strictly build_with_cmake
}

# abi_of FILE: the exported functions, and the types that the public headers define.
abi_of() {
    abidw --headers-dir include/weft --drop-private-types --exported-interfaces-only --no-show-locs \
        --no-corpus-path --no-comp-dir-path --no-elf-needed --type-id-style hash \
        --suppressions .ci/private.abignore --out-file "$1" build/.libs/libweft.so
}

# Each public constant with its value. Most are in enums without a name, which abidw leaves out.
constants() {
    {
        printf '#include "%s"\n' include/weft/*.h include/weft/tl/*.h stdio.h
        echo 'int main(void) {'
        grep -ohE '^( +|enum \{ |#define )WEFT_[A-Z0-9_]+( [^ ]|,)' include/weft/*.h include/weft/tl/*.h |
            grep -oE 'WEFT_\w+' | grep -vE '^WEFT_(VERSION_|TL_ABI)' |
            sed 's/.*/printf("& %llu\\n", (unsigned long long)&);/'
        echo '}'
    } | cc -I. -Iinclude -x c - -o build/constants
    build/constants | LC_ALL=C sort
}

# Additions pass. Then, or after a harmless change such as a new last field of a struct that starts
# with its size, copy build/libweft.abi and build/constants.txt over those in .ci/.
compare_abi() {
    build_in build libweft.la
    abi_of build/libweft.abi
    constants >build/constants.txt
    LC_ALL=C comm -23 .ci/constants.txt build/constants.txt | diff /dev/null -
    abidiff --no-added-syms .ci/libweft.abi build/libweft.abi
}

step_abi() {
    verdict configure configure_in build --enable-werror && strictly compare_abi
}

# The libraries' headers are the same on both processors, so the host's serve. Nothing is linked.
compile_for_arm() {
    local flags
    flags=$(make_variable build STRICT_CFLAGS)
    # shellcheck disable=SC2016 # the inner shell expands them
    sources 'src/*.c' | flags=$flags xargs -P "$cores" -n 8 sh -c 'for file; do
        clang --target=aarch64-linux-gnu -c -o /dev/null -O1 $flags -Werror \
            -D_GNU_SOURCE -Iinclude -Isrc -Ibuild -nostdlibinc -isystem /usr/aarch64-linux-gnu/include \
            -idirafter /usr/include -idirafter "/usr/include/$(cc -dumpmachine)" "$file" || exit
    done' sh
}

step_arm() {
    verdict configure configure_in build --enable-werror && strictly compile_for_arm
}
