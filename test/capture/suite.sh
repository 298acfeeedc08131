#!/bin/bash
# Runs the capture suite on loopback, and on the card model if it is built.
# shellcheck source=test/cli/tap.sh
. "$SRCDIR/test/cli/tap.sh"
# shellcheck source=test/capture/card.sh
. "$SRCDIR/test/capture/card.sh"

"${on_cards[@]}" "$BUILDDIR/test/capture-test" "$@"
