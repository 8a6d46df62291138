"""The side-by-side figures as a bar chart in SVG."""

from html import escape

_LABELS, _BARS, _VALUES, _ROW, _TOP = 250, 190, 70, 26, 44


def draw(rows, path):
    """A row is a label, steps per second, and milliseconds a step."""
    rows = sorted(rows, key=lambda row: -row[1])
    width, height = _LABELS + 2 * (_BARS + _VALUES), _TOP + _ROW * len(rows) + 8
    shapes = [f'<rect width="{width}" height="{height}" fill="#fff"/>']
    for column, title, shape in (
        (1, "steps a second, 200 runs at once", ",.0f"),
        (2, "ms a step, one run (less is better)", ".1f"),
    ):
        left, longest = _LABELS + (column - 1) * (_BARS + _VALUES), max(row[column] for row in rows)
        shapes.append(f'<text x="{left}" y="24" font-weight="bold">{title}</text>')
        for number, row in enumerate(rows):
            top, length = _TOP + _ROW * number, max(_BARS * row[column] / longest, 1)
            colour = "#4353d8" if row[0].startswith("perdure") else "#a9afc0"
            shapes.append(f'<rect x="{left}" y="{top}" width="{length:.0f}" height="16" rx="2" fill="{colour}"/>')
            shapes.append(f'<text x="{left + length + 6:.0f}" y="{top + 13}">{row[column]:{shape}}</text>')
    for number, (label, *_) in enumerate(rows):
        name = escape(label.partition(" (")[0])
        shapes.append(f'<text x="{_LABELS - 10}" y="{_TOP + _ROW * number + 13}" text-anchor="end">{name}</text>')
    font = 'font-family="sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {font}>'
    path.write_text("\n".join([head, *shapes, "</svg>", ""]))
