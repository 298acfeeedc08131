#!/bin/bash
# Runs the provider's GoogleTest suite on this build's provider, with the card model if it is built.
export FI_PROVIDER=weft FI_PROVIDER_PATH=$BUILDDIR/.libs
unset PMI_RANK PMIX_RANK
# A test counts the heap in use, of which the caches and arenas of threads would be a varying part.
export GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1
set -- --gtest_filter='-*Provider.Gpu*' "$@" # provider_gpu.sh has those
if [ -x "$BUILDDIR/softmlx5" ]; then
    exec "$BUILDDIR/softmlx5" "$BUILDDIR/test/provider-test" "$@"
fi
exec "$BUILDDIR/test/provider-test" "$@"
