"""Names that may hold mathematics, and text as LaTeX."""

import re
import unicodedata
from typing import Self

from anyascii import anyascii

_MATHEMATICS = re.compile(r"((?<!\\)\$.*?(?<!\\)\$)")
_GREEK = {
    **dict(
        zip(
            "αβγδεϵζηθι",
            ["alpha", "beta", "gamma", "delta", "varepsilon", "epsilon", "zeta", "eta", "theta", "iota"],
            strict=True,
        )
    ),
    **dict(
        zip(
            "κλμνξπρστυ",
            ["kappa", "lambda", "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon"],
            strict=True,
        )
    ),
    **dict(
        zip(
            "φϕχψωΓΔΘΛΞ",
            ["varphi", "phi", "chi", "psi", "omega", "Gamma", "Delta", "Theta", "Lambda", "Xi"],
            strict=True,
        )
    ),
    **dict(zip("ΠΣΥΦΨΩ", ["Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega"], strict=True)),
}
_SYMBOLS = _GREEK | dict(
    zip(
        "±×·≤≥≠≈∞→∇∂",
        ["pm", "times", "cdot", "leq", "geq", "neq", "approx", "infty", "to", "nabla", "partial"],
        strict=True,
    )
)
_BY_COMMAND = {command: symbol for symbol, command in _SYMBOLS.items()}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_LATEX = (
    {symbol: "\\" + symbol for symbol in "&%$#_{}"}
    | {symbol: f"${symbol}$" for symbol in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"[": "{[}", "*": "{*}"}  # at the start of a row, either would be read as part of the line break
    | {"−": "$-$", "–": "--", "µ": r"$\mu$", "\n": " "}
    | {symbol: f"$\\{command}$" for symbol, command in _SYMBOLS.items()}
    | {digit: f"$_{value}$" for value, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {digit: f"$^{value}$" for value, digit in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
)


class Name(str):
    """Plain text for pages and CSV. Its `markup`, for figures and LaTeX, has mathematics between `$`."""

    markup: str

    def __new__(cls, markup: str) -> Self:
        parts = _MATHEMATICS.split(markup)
        plain = (_plain(part) if odd % 2 else part.replace(r"\$", "$") for odd, part in enumerate(parts))
        name = super().__new__(cls, "".join(plain))
        name.markup = markup
        return name


def markup_of(text: str) -> str:
    """Any text but a Name is literal, whatever dollars it has."""
    return text.markup if isinstance(text, Name) else text.replace("$", r"\$")


def words(markup: str) -> list[str]:
    """Split at the spaces outside mathematics."""
    return re.findall(r"(?:\\\$|\$.*?(?<!\\)\$|\S)+", markup)


def latex(text: str) -> str:
    """ASCII that compiles with no package. Letters that LaTeX's own fonts lack are transliterated."""
    parts = _MATHEMATICS.split(markup_of(text))
    return "".join(
        _in_mathematics(part) if odd % 2 else "".join(map(_letter, part.replace(r"\$", "$")))
        for odd, part in enumerate(parts)
    )


def _letter(letter: str) -> str:
    if letter in _LATEX:
        return _LATEX[letter]
    if letter.isascii():
        return letter if letter.isprintable() else " "
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return "".join(map(_letter, anyascii(letter)))


def _in_mathematics(part: str) -> str:
    return anyascii("".join(f"{{\\{_SYMBOLS[letter]}}}" if letter in _SYMBOLS else letter for letter in part))


def _plain(mathematics: str) -> str:
    return re.sub(r"\\([A-Za-z]+) ?|\\[,;! ]|[${}]", _plain_token, mathematics)


def _plain_token(found: re.Match[str]) -> str:
    command = found[1] or ""
    return "" if command.startswith(("math", "text", "operatorname")) else _BY_COMMAND.get(command, command)
