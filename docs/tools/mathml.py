"""A Markdown extension that turns formulas into MathML, so that a page needs no script or font from another host."""

import html
import re

from latex2mathml.converter import convert
from markdown import Extension, Markdown
from markdown.postprocessors import Postprocessor

_MARKED = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def _rendered(match: re.Match[str]) -> str:
    tag, latex = match[1], html.unescape(match[2])
    mathml = convert(latex, display="block" if tag == "div" else "inline")
    if "\\" in mathml:  # the converter passes an unknown command through as text
        raise ValueError(f"A formula has an unknown command: {latex}")
    return f'<{tag} class="formula">{mathml}</{tag}>'


class _Formulas(Postprocessor):
    def run(self, text: str) -> str:
        return _MARKED.sub(_rendered, text)


class MathML(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        md.postprocessors.register(_Formulas(md), "mathml", 0)


def makeExtension() -> MathML:
    return MathML()
