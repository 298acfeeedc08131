#!/usr/bin/env bash
# The same cases as card.sh, with the fallbacks that the model needs in a strict container.
exec bash "$SRCDIR/test/softmlx5/card.sh" --portable
