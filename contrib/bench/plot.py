"""Draws the bandwidth sweep as an SVG picture: both axes are logarithmic."""

import math

from lines import size_name

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 760, 420, 60, 30, 40, 45
COLOURS = ["#0b62a4", "#c8553d"]

Curve = dict[int, tuple[float, float, float]]  # by size: the lowest, the median and the highest


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def draw(title: str, curves: dict[str, Curve]) -> str:
    sizes = sorted({size for curve in curves.values() for size in curve})
    values = [value for curve in curves.values() for spread in curve.values() for value in spread]
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1

    def x_of(size: int) -> float:
        return LEFT + sizes.index(size) * (WIDTH - LEFT - RIGHT) / max(len(sizes) - 1, 1)

    def y_of(value: float) -> float:
        return TOP + (high - math.log10(value)) * (HEIGHT - TOP - BOTTOM) / (high - low)

    def points(curve: Curve, which: int, order: int = 1) -> str:
        return " ".join(f"{x_of(s):.1f},{y_of(curve[s][which]):.1f}" for s in sorted(curve)[::order])

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(WIDTH / 2, 22, title),
    ]
    for power in range(low, high + 1):
        y = y_of(10.0**power)
        parts.append(f'<path d="M{LEFT} {y:.1f}H{WIDTH - RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 8, y + 4, f"{10.0**power:g}", "end"))
    parts += [text(x_of(size), HEIGHT - 22, size_name(size)) for size in sizes[::2]]
    for index, ((name, curve), colour) in enumerate(zip(curves.items(), COLOURS)):
        band = f"{points(curve, 0)} {points(curve, 2, -1)}"
        parts.append(f'<polygon points="{band}" fill="{colour}" opacity="0.15"/>')
        parts.append(
            f'<polyline points="{points(curve, 1)}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        parts.append(text(LEFT + 12, TOP + 20 + 18 * index, name, "start", colour))
    return "\n".join(parts + ["</svg>\n"])
