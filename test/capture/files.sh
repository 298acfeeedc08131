#!/bin/bash
# weft-dump replays each kind of capture file.
if ! grep -q 'define HAVE_PCAP' "$BUILDDIR/config.h" || ! /usr/bin/python3 -c 'import scapy' 2>/dev/null; then
    echo "1..0 # SKIP libpcap or scapy is missing (Debian: libpcap-dev python3-scapy)"
    exit
fi
WEFT_CAPTURE=socket exec /usr/bin/python3 "$SRCDIR/test/capture/files.py"
