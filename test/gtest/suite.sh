#!/bin/bash
# Runs the GoogleTest suite: on the card model if it is built and the host has no card of its own.
if [ -x "$BUILDDIR/softmlx5" ] && ! compgen -G '/sys/class/infiniband/*' >/dev/null; then
    exec "$BUILDDIR/softmlx5" "$BUILDDIR/test/weft-test" "$@"
fi
exec "$BUILDDIR/test/weft-test" "$@"
