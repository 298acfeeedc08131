#!/bin/bash
# Runs the suite on shm with cross-process copies denied, once weft-info has seen that they are.
deny=$BUILDDIR/test/deny-copies
"$deny" weft-info --why | grep -q 'process_vm_readv() is denied' || exit
exec "$deny" "$BUILDDIR/test/weft-test" --gtest_filter='*/shm*:Atomics.*'
