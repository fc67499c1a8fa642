"""One table as text, Markdown, LaTeX or CSV. In each of them, users' text stays text."""

import re
from dataclasses import dataclass

import pandas as pd

LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # A bracket or star that starts a row would be read as an argument of the line break before it.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    blocks: list[list[list[str]]]
    """Groups of rows, with a rule between them."""
    label_columns: int
    """So many leading columns are aligned left, and the others right."""

    def text(self) -> str:
        rows = [self.header, *(row for block in self.blocks for row in block)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

        def line(row: list[str]) -> str:
            cells = zip(row, self._alignment("<", ">"), widths, strict=True)
            return "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()

        rule = line(["-" * width for width in widths])
        body = [text for block in self.blocks for text in (rule, *map(line, block))]
        return "\n".join([self.caption, "", line(self.header), *body])

    def markdown(self) -> str:
        def line(row: list[str]) -> str:
            return f"| {' | '.join(map(_markdown, row))} |"

        rule = f"| {' | '.join(self._alignment(':--', '--:'))} |"
        body = [line(row) for block in self.blocks for row in block]
        return "\n".join([_markdown(self.caption), "", line(self.header), rule, *body, ""])

    def latex(self) -> str:
        """A whole document. With the `standalone` package, a paper can `\\input` it as it is."""

        def line(row: list[str]) -> str:
            return " & ".join(map(_latex, row)) + r" \\"

        body = [text for block in self.blocks for text in (r"\hline", *map(line, block))]
        return "\n".join(
            [
                r"\documentclass{article}",
                r"\usepackage[margin=2cm]{geometry}",
                r"\usepackage{graphicx}",
                r"\begin{document}",
                r"\begin{table}[ht]",
                r"\centering",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{''.join(self._alignment('l', 'r'))}}}",
                r"\hline",
                line(self.header),
                *body,
                r"\hline",
                r"\end{tabular}}",
                rf"\caption{{{_latex(self.caption)}}}",
                r"\end{table}",
                r"\end{document}",
                "",
            ]
        )

    def _alignment(self, left: str, right: str) -> list[str]:
        return [left if n < self.label_columns else right for n in range(len(self.header))]


def csv_text(frame: pd.DataFrame, float_format: str | None = None) -> str:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""

    def defused(value: object) -> object:
        risky = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
        return f"'{value}" if risky else value

    safe = frame.map(defused).rename(columns=defused)
    return str(safe.to_csv(index=False, lineterminator="\n", float_format=float_format))


def _markdown(text: str) -> str:
    # An underscore inside a word is plain already.
    return re.sub(r"([\\`*\[\]<>|$&~]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(LATEX_ESCAPES)
    # pdfLaTeX stops at a character that its fonts lack, so those are shown by their number.
    return re.sub(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿ]", lambda match: f"(U+{ord(match[0]):04X})", escaped)
