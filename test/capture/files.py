"""Has weft-dump replay files that scapy writes, to a socket of its own, and prints TAP.

With a folder as its argument, it instead writes the fuzzer's corpus there.
"""
# scapy has no type information.
# mypy: disable-error-code="import"
import re
import socket
import struct
import subprocess
import sys
from typing import Any, Callable, Iterable, Sequence

from scapy.layers.dot11 import Dot11, Dot11QoS, RadioTap
from scapy.layers.inet import IP, TCP, UDP, IPOption_Router_Alert, fragment
from scapy.layers.inet6 import (IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop,
                                IPv6ExtHdrRouting, fragment6)
from scapy.layers.l2 import LLC, SNAP

Wrap = Callable[[bytes], bytes]

RAW = 101
FOUR, SIX = IP(src="192.0.2.1", dst="192.0.2.2"), IPv6(src="2001:db8::1", dst="2001:db8::2")


def udp(payload: bytes, ip: Any = FOUR) -> Any:
    return ip / UDP(sport=7, dport=9) / payload


def kind(ip: bytes) -> bytes:
    return b"\x08\x00" if ip[0] >> 4 == 4 else b"\x86\xdd"


def typed(before: bytes, after: bytes, tags: Sequence[int]) -> Wrap:
    """A link whose header has an Ethernet type between these bytes."""
    def wrap(ip: bytes) -> bytes:
        chain = b"".join(struct.pack(">HH", tag, 5) for tag in tags) + kind(ip)
        return before + chain[:2] + after + chain[2:] + ip
    return wrap


def by_version(four: bytes, six: bytes) -> Wrap:
    return lambda ip: (four if ip[0] >> 4 == 4 else six) + ip


WIFI = bytes(Dot11(type=2, subtype=8) / Dot11QoS() / LLC() / SNAP())[:-2]
LINKS = [(link, typed(before, after, tags))
         for link, before, after in [(1, bytes(12), b""), (113, bytes(14), b""),
                                     (276, b"", bytes(18)), (242, bytes(40), bytes(2)),
                                     (104, b"\x0f\0", b""), (105, WIFI, b""),
                                     (127, bytes(RadioTap()) + WIFI, b"")]
         for tags in [(), (0x8100,), (0x88A8, 0x8100), (0x9100, 0x8100, 0x8100)]]
LINKS += [
    (0, by_version(b"\2\0\0\0", b"\x1e\0\0\0")), (0, by_version(b"\0\0\0\2", b"\0\0\0\x1c")),
    (108, by_version(b"\0\0\0\2", b"\0\0\0\x18")), (RAW, bytes), (228, bytes), (229, bytes),
    (9, by_version(b"\x21", b"\0\x57")), (50, by_version(b"\xff\3\0\x21", b"\xff\3\0\x57")),
    (1, lambda ip: bytes(12) + b"\x88\x47\0\1\0\x40\0\2\1\x40" + ip + b"FCS!"),
    (1, lambda ip: bytes(12) + b"\x88\x64" + bytes(6) + by_version(b"\0\x21", b"\0\x57")(ip)),
    (239, lambda ip: b"\2\0\0\0\5\0\x0a\0\0\0\0\0" + struct.pack("<HH", len(ip) + 4, 9) + ip),
]


def pcap(link: int, packets: Iterable[Any]) -> bytes:
    records = (struct.pack("<4I", 1, 0, len(p), len(p)) + p for p in map(bytes, packets))
    return struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 262144, link) + b"".join(records)


def block(order: str, number: int, layout: str, *fields: int, data: bytes = b"") -> bytes:
    body = struct.pack(order + layout, *fields) + data + bytes(-len(data) % 4)
    length = struct.pack(order + "I", len(body) + 12)
    return struct.pack(order + "I", number) + length + body + length


def pcapng(packets: Sequence[Any], order: str = "<") -> bytes:
    """Takes (link, bytes) or (link, bytes, seconds). Each gets an interface of its own."""
    blocks = [block(order, 0x0A0D0D0A, "IHHq", 0x1A2B3C4D, 1, 0, -1), block(order, 5, "3I", 0, 0, 0)]
    for index, (link, data, *time) in enumerate(packets):
        blocks.append(block(order, 1, "HHIHHB3x", link, 0, 70000 + index, 9, 1, 3))
        blocks.append(block(order, 6, "5I", index, 0, sum(time) * 1000, len(data), len(data),
                            data=bytes(data)))
    return b"".join(blocks)


def replays(file: bytes, payloads: list[bytes], words: str = "", status: int = 0) -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sink:
        sink.bind(("127.0.0.1", 0))
        sink.settimeout(60)
        done = subprocess.run(["weft-dump", "-i", "127.0.0.1", "--rate", "max", "--replay", "-",
                               f"127.0.0.1:{sink.getsockname()[1]}"],
                              input=file, stderr=subprocess.PIPE, timeout=60, check=False)
        said = done.stderr.decode()
        assert done.returncode == status and re.search(words or " 0 skipped", said), said
        assert f" {len(payloads)} packets sent" in said, said
        assert [sink.recv(65536) for _ in payloads] == payloads


def both_versions() -> list[bytes]:
    return [bytes(udp(b"four")), bytes(udp(b"six", SIX))]


def every_link() -> list[tuple[int, bytes]]:
    return [(link, wrap(ip)) for link, wrap in LINKS for ip in both_versions()]


def text(length: int, seed: int = 0) -> bytes:
    return bytes((i * 7 + i // 256 + seed) % 256 for i in range(length))


def pieces(payload: bytes, ip: Any, number: int = 1, size: int = 1280) -> Any:
    if ip is FOUR:
        return fragment(udp(payload, IP(src=ip.src, dst=ip.dst, id=number)), size)
    headers = IPv6ExtHdrHopByHop() / IPv6ExtHdrFragment(id=number) / IPv6ExtHdrDestOpt()
    return fragment6(udp(payload, ip / headers), size)


def options() -> list[Any]:
    return [udp(b"a", IP(src="192.0.2.1", dst="192.0.2.2", options=IPOption_Router_Alert())),
            udp(b"b", SIX / IPv6ExtHdrHopByHop() / IPv6ExtHdrRouting() / IPv6ExtHdrDestOpt()),
            udp(b"c", SIX / IPv6ExtHdrFragment())]


def pcap_files_of_every_link_type_and_tag_replay() -> None:
    for link, wrap in LINKS:
        replays(pcap(link, map(wrap, both_versions())), [b"four", b"six"])


def a_pcapng_file_may_mix_links_and_byte_orders() -> None:
    half = len(LINKS) // 2 * 2
    replays(pcapng(every_link()[:half]) + pcapng(every_link()[half:], ">"),
            [b"four", b"six"] * len(LINKS))


def simple_and_obsolete_pcapng_packets_replay() -> None:
    four, six = both_versions()
    replays(pcapng([(RAW, four)]) + block("<", 3, "I", len(six), data=six) +
            block("<", 2, "HH4I", 0, 1, 0, 0, len(four), len(four), data=four),
            [b"four", b"six", b"four"])


def options_and_extension_headers_are_passed() -> None:
    replays(pcap(RAW, options()), [b"a", b"b", b"c"])


def fragments_are_joined_in_any_order_and_with_repeats() -> None:
    for ip in FOUR, SIX:
        long, short = pieces(text(65000), ip), pieces(text(3000, 1), ip, 2)
        replays(pcap(RAW, long[:20:-1] + short[1:] + long[5:25] + short[:1] + long[:5]),
                [text(3000, 1), text(65000)])


def a_datagram_that_lost_a_fragment_does_not_join_a_later_one() -> None:
    old, new = pieces(text(3000), FOUR), pieces(text(3000, 1), FOUR)
    replays(pcap(RAW, old[:2] + new), [text(3000, 1)], "2 skipped.* 2 fragments")
    replays(pcapng([(RAW, p, 0) for p in old[1:]] + [(RAW, p, 100) for p in new]), [text(3000, 1)],
            "2 skipped")


def only_so_many_datagrams_wait_for_fragments() -> None:
    first, last = map(bytes, pieces(text(20), FOUR, size=16))
    def numbered(packet: bytes, numbers: Iterable[int]) -> list[bytes]:
        return [packet[:4] + struct.pack(">H", n) + packet[6:] for n in numbers]
    replays(pcap(RAW, numbered(first, range(1025)) + numbered(last, [1, 0])), [text(20)],
            "1025 skipped")


def each_reason_to_skip_is_counted() -> None:
    good, six = both_versions()
    replays(pcapng([(147, good), (1, bytes(60)), (RAW, FOUR / TCP()), (RAW, SIX / TCP()),
                    (RAW, good[:-1]), (RAW, six[:-1]), (RAW, good[:24] + b"\xff" + good[25:]),
                    (RAW, pieces(text(3000), SIX)[0]), (RAW, udp(bytes(65520), SIX)), (RAW, good)]),
            [b"four"], "9 skipped: 1 of an unknown link type, 1 not IP, 2 not UDP, 2 cut short.*, "
            "1 malformed, 1 fragments.*, 1 too long")


def it_fails_if_it_skips_all_but_not_for_an_empty_file() -> None:
    replays(pcap(RAW, [FOUR / TCP()]), [], "no packet .* could be replayed", 1)
    replays(pcap(147, both_versions()), [], "2 of an unknown link type", 1)
    replays(pcap(1, []), [])


def a_damaged_pcapng_file_fails_after_its_good_packets() -> None:
    file = pcapng([(RAW, ip) for ip in both_versions()])
    replays(file[:-6], [b"four"], "truncated", 1)
    replays(file[:-4] + bytes(4), [b"four"], "damaged", 1)


def write_corpus(folder: str) -> None:
    parts = [p for ip in (FOUR, SIX) for p in reversed(pieces(text(150), ip, size=120))]
    for name, file in {"links": pcapng(every_link()[4::8] + every_link()[-22::2]),
                       "fragments": pcapng([(RAW, p) for p in parts], ">"),
                       "options": pcapng([(RAW, p) for p in options()])}.items():
        with open(f"{folder}/{name}", "wb") as out:
            out.write(file)


def main() -> None:
    cases = [pcap_files_of_every_link_type_and_tag_replay,
             a_pcapng_file_may_mix_links_and_byte_orders,
             simple_and_obsolete_pcapng_packets_replay,
             options_and_extension_headers_are_passed,
             fragments_are_joined_in_any_order_and_with_repeats,
             a_datagram_that_lost_a_fragment_does_not_join_a_later_one,
             only_so_many_datagrams_wait_for_fragments,
             each_reason_to_skip_is_counted,
             it_fails_if_it_skips_all_but_not_for_an_empty_file,
             a_damaged_pcapng_file_fails_after_its_good_packets]
    for number, case in enumerate(cases, 1):
        name = case.__name__.replace("_", " ")
        try:
            case()
            print(f"ok {number} - {name}")
        except (AssertionError, OSError, subprocess.SubprocessError) as error:
            print(f"not ok {number} - {name}\n# {error!r}")
    print(f"1..{len(cases)}")


if len(sys.argv) > 1:
    write_corpus(sys.argv[1])
else:
    main()
