"""Draws the pictures of the given pages, or of all, again. Each is the figure that the block before it leaves open."""

import io
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).parents[1]
CODE_OR_PICTURE = re.compile(r"^```python\n(.*?)^```|^!\[[^\]]*\]\((pictures/[^)]+)\)", re.DOTALL | re.MULTILINE)


def save_figure(path: Path) -> None:
    drawn = io.BytesIO()
    plt.savefig(drawn, dpi=120, bbox_inches="tight")
    plt.close("all")
    # A palette makes the file about a third of the size.
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


plt.switch_backend("agg")
plt.rcParams["figure.figsize"] = 6.4, 2.8
for page in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(DOCS.glob("*.md")):
    parts, names = CODE_OR_PICTURE.findall(page.read_text("utf-8")), {}
    if any(picture for _, picture in parts):
        for code, picture in parts:
            exec(code, names)
            if picture:
                save_figure(DOCS / picture)
