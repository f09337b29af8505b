"""The comparisons with rivals, as bars in one SVG."""

from html import escape
from statistics import median

from benchmarks.figures import number

# For the first tables of each of these measures, which way is better.
PANELS = {
    "wagtail": ("more", "less"),
    "next": ("more", "less"),
    "writes": ("more",),
    "drain": ("more",),
    "idle": ("less",),
    "busy": ("less",),
    "hits": ("less",),
    "proxy": ("more",),
}
WIDTH, LABEL, BAR, ROW = 440, 150, 220, 19


def draw(tables):
    panels = [
        panel for name, ways in PANELS.items() for panel in zip(tables.get(name, ()), ways, strict=False)
    ]
    parts, top = [], 8
    for start in range(0, len(panels), 2):
        pair = panels[start : start + 2]
        for column, (table, better) in enumerate(pair):
            parts += [
                f'<g transform="translate({12 + column * WIDTH} {top})">',
                *_panel(table, better),
                "</g>",
            ]
        top += 52 + ROW * max(len(table.samples) for table, _ in pair)
    size = f'width="{2 * WIDTH + 12}" height="{top}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _panel(table, better):
    yield f'<text y="14" font-weight="bold" font-size="11">{escape(table.title)}</text>'
    yield f'<text y="29" fill="#666" font-size="11">{better} is better</text>'
    scale = BAR / (max(map(max, table.samples.values())) or 1)
    ranked = sorted(table.samples.items(), key=lambda item: median(item[1]), reverse=better == "more")
    for row, (name, values) in enumerate(ranked):
        y, colour = 37 + row * ROW, "#2a7ab9" if name.startswith("unstale") else "#c3c8cd"
        low, high = (LABEL + value * scale for value in (min(values), max(values)))
        yield f'<text x="{LABEL - 6}" y="{y + 11}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect x="{LABEL}" y="{y}" width="{median(values) * scale:.1f}" height="14" fill="{colour}"/>'
        yield f'<path d="M{low:.1f} {y + 7}H{high:.1f}" stroke="#222"/>'
        yield f'<text x="{high + 5:.1f}" y="{y + 11}">{number(median(values))}</text>'
