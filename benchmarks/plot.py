"""Draws each case's share of its ceiling, from the benchmarks' --json output, as an SVG on the standard output."""

import argparse
import html
import json
import pathlib

COLOURS = ["#1f78b4", "#e66101", "#33a02c", "#6a3d9a", "#b15928", "#e31a1c", "#555555"]
LEFT, TOP, WIDTH, HEIGHT, HIGHEST = 50, 15, 480, 275, 1.1


def height_of(share: float) -> float:
    return TOP + HEIGHT * (1 - min(share, HIGHEST) / HIGHEST)


def curve(number: int, path: pathlib.Path) -> str:
    shares = sorted(float(row["share_of_ceiling"]) for row in json.loads(path.read_text()))
    step = WIDTH / max(len(shares) - 1, 1)
    points = " ".join(f"{LEFT + at * step:.0f},{height_of(share):.0f}" for at, share in enumerate(shares))
    colour = COLOURS[number % len(COLOURS)]
    return (
        f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        f'<text x="{LEFT + WIDTH + 15}" y="{TOP + 30 + 20 * number}" fill="{colour}">{html.escape(path.stem)}</text>'
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=pathlib.Path, help="a curve for each, named after the file")
    paths: list[pathlib.Path] = parser.parse_args().results

    print('<svg xmlns="http://www.w3.org/2000/svg" width="680" height="325" font-family="sans-serif" font-size="13">')
    print('<rect width="100%" height="100%" fill="white"/>')
    for share in (0, 0.25, 0.5, 0.75, 1):
        y = height_of(share)
        print(f'<path d="M{LEFT} {y:.0f}h{WIDTH}" stroke="#ccc"/><text x="12" y="{y + 4:.0f}">{share:.2f}</text>')
    print(f'<text x="{LEFT}" y="{TOP + HEIGHT + 22}">Share of the ceiling, from the worst case to the best</text>')
    for number, path in enumerate(paths):
        print(curve(number, path))
    print("</svg>")


if __name__ == "__main__":
    main()
