"""Formulas as text and as LaTeX."""

import re
from itertools import accumulate
from typing import NamedTuple

from .former_names import Renamed

SUM, PRODUCT, TIGHT = range(3)
_LONGEST = 300
_ESCAPES = {"\\": r"\backslash{}", "^": r"\hat{}", "~": r"\sim{}", "<": r"\lt{}", ">": r"\gt{}", "\n": r"\ "}
_ESCAPES |= {character: "\\" + character for character in "_$%#&{} "}
_ENCLOSURES = [("(", ")"), ("(", r"\right)"), ("|", "|"), ("|", r"\right"), ("^{", "}")]


class Formula(NamedTuple):
    text: str
    latex: str
    binding: int = TIGHT

    def bracketed(self, binding: int) -> "Formula":
        """This formula, as the operand of an operator that binds so tightly."""
        return self if self.binding >= binding else Formula(f"({self.text})", rf"\left({self.latex}\right)")


def name(text: str) -> Formula:
    """A user's name, which stays text whatever characters it has."""
    escaped = "".join(_ESCAPES.get(character, character) for character in text)
    return Formula(text, escaped if len(text) == 1 else rf"\mathrm{{{escaped}}}")


def number(value: float) -> Formula:
    text = f"{value:.6g}"
    latex = re.sub(r"e\+?(-?)0*(\d+)", r" \\cdot 10^{\1\2}", text).replace("inf", r"\infty")
    return Formula(text, latex, SUM if value < 0 else TIGHT)


def fill(text: str, latex: str, binding: int = TIGHT, /, **parts: Formula) -> Formula:
    """Put each part where the templates say <part>. Where a template encloses it, it loses its own brackets."""

    def filled(template: str, form: str) -> str:
        def part(match: re.Match[str]) -> str:
            before, after = template[: match.start()], template[match.end() :]
            enclosed = any(before.endswith(left) and after.startswith(right) for left, right in _ENCLOSURES)
            return getattr(_unbracketed(parts[match[1]]) if enclosed else parts[match[1]], form)

        return re.sub(r"<(\w+)>", part, template)

    return Formula(filled(text, "text"), filled(latex, "latex"), binding)


def _unbracketed(formula: Formula) -> Formula:
    """The LaTeX says whether one pair of brackets holds it all, since no name can imitate its \\left and \\right."""
    inside = re.fullmatch(r"\\left\((.*)\\right\)", formula.latex)
    if inside is None or not (formula.text.startswith("(") and formula.text.endswith(")")):
        return formula
    depths = accumulate(1 if side == "left" else -1 for side in re.findall(r"\\(left|right)", inside[1]))
    return formula if -1 in depths else Formula(formula.text[1:-1], inside[1], SUM)


_OPERATORS = {
    "+": (" + ", SUM, SUM),
    "-": (" - ", SUM, PRODUCT),
    "*": (r" \cdot ", PRODUCT, PRODUCT),
    "@": (r" \, ", PRODUCT, PRODUCT),
    "/": (" / ", PRODUCT, TIGHT),
    "<=": (r" \le ", SUM, SUM),
    ">=": (r" \ge ", SUM, SUM),
    "==": (" = ", SUM, SUM),
}


def binary(left: Formula, operator: str, right: Formula) -> Formula:
    if operator == "**":
        left = left.bracketed(TIGHT)
        return Formula(f"{left.text}^{right.bracketed(TIGHT).text}", f"{{{left.latex}}}^{{{right.latex}}}", PRODUCT)
    latex, binding, right_binding = _OPERATORS[operator]
    left, right = left.bracketed(binding), right.bracketed(right_binding)
    return Formula(f"{left.text} {operator} {right.text}", left.latex + latex + right.latex, binding)


def abridged(formula: Formula) -> Formula:
    """Keeps an expression that a loop builds from holding ever longer strings."""
    return formula if len(formula.text) <= _LONGEST else Formula("(...)", r"(\dots)")


class Printable(Renamed):
    """Prints as its formula, in a terminal and in a notebook."""

    def as_formula(self) -> Formula:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.as_formula().text

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.as_formula().latex}$"
