"""A MkDocs hook that turns formulas into MathML, so that a page needs no script or font from another host."""

import html
import logging
import re
from typing import Any

from latex2mathml.converter import convert

_MARKED = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
_log = logging.getLogger("mkdocs.hooks.mathml")


def on_page_content(content: str, page: Any, **_: Any) -> str:
    def rendered(match: re.Match[str]) -> str:
        tag, latex = match[1], html.unescape(match[2])
        mathml = convert(latex, display="block" if tag == "div" else "inline")
        if "\\" in mathml:  # the converter passes an unknown command through as text
            _log.warning("%s: a formula has an unknown command: %s", page.file.src_uri, latex)
        return f'<{tag} class="formula">{mathml}</{tag}>'

    return _MARKED.sub(rendered, content)
