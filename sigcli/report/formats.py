"""One table as text, Markdown, LaTeX or CSV. In each of them, users' text stays text."""

import re
import textwrap
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from sigcli.report.latex import latex
from sigcli.runs.tables import defused

LINE_WIDTH = 100
ROWS_ON_A_PAGE = 45
DOCUMENT = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx,longtable}
\begin{document}
%s
\end{document}
"""
FLOAT = r"""\begin{table}[ht]
\centering
\caption{%(caption)s}
\medskip
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
\begin{tabular}{%(alignment)s}
\toprule
%(header)s
\midrule
%(body)s
\bottomrule
\end{tabular}}%(notes)s
\end{table}"""
# A float that is taller than the page would lose its last rows.
SEVERAL_PAGES = r"""{\footnotesize\setlength{\LTcapwidth}{\linewidth}
\begin{longtable}{%(alignment)s}
\caption{%(caption)s} \\
\toprule %(header)s \midrule \endfirsthead
\toprule %(header)s \midrule \endhead
\bottomrule \endfoot
%(body)s
\end{longtable}%(notes)s}"""


@dataclass(frozen=True)
class TextTable:
    caption: str
    header: list[str]
    blocks: list[list[list[str]]]
    """Groups of rows, with a rule between them."""
    label_columns: int
    """The number of leading columns that name a row. They are aligned left, unless numeric."""
    notes: list[str] = field(default_factory=list)
    """They stand under the table, numbered from 1."""

    def text(self) -> str:
        blocks = [
            [[cell + " " * len(pad) for cell, pad in self._padded(row)] for row in block]
            for block in self.blocks
        ]
        rows = [self.header, *(row for block in blocks for row in block)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        sides = self._alignment("<", ">")

        def line(row: list[str]) -> str:
            cells = zip(row, sides, widths, strict=True)
            return "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()

        rule = line(["-" * width for width in widths])
        body = [text for block in blocks for text in (rule, *map(line, block))]
        caption = textwrap.wrap(self.caption, max(LINE_WIDTH, len(rule)), break_long_words=False)
        notes = ["", *self._numbered_notes()] if self.notes else []
        return _upright("\n".join([*caption, "", line(self.header), *body, *notes]))

    def markdown(self) -> str:
        def line(row: list[str]) -> str:
            return f"| {' | '.join(map(_markdown, row))} |"

        rule = f"| {' | '.join(self._alignment(':--', '--:'))} |"
        body = [line(row) for block in self.blocks for row in block]
        notes = [text for note in self._numbered_notes() for text in (_markdown(note), "")]
        return "\n".join([_markdown(self.caption), "", line(self.header), rule, *body, "", *notes])

    def latex(self) -> str:
        """A whole document. With the `standalone` package, a paper can `\\input` it as it is."""

        def line(row: list[str]) -> str:
            cells = (
                latex(cell) + (rf"\hphantom{{ {latex(pad)}}}" if pad else "")
                for cell, pad in self._padded(row)
            )
            return " & ".join(cells) + r" \\"

        notes = "".join(f"\n{latex(note)}\\par" for note in self._numbered_notes())
        parts = {
            "caption": latex(self.caption),
            "alignment": "".join(self._alignment("l", "r")),
            "header": " & ".join(map(latex, self.header)) + r" \\",
            "body": "\n\\midrule\n".join("\n".join(map(line, block)) for block in self.blocks),
            "notes": notes and f"\n\\par\\medskip\\footnotesize\\raggedright{notes}",
        }
        fits = sum(map(len, self.blocks)) + len(self.notes) <= ROWS_ON_A_PAGE
        return DOCUMENT % ((FLOAT if fits else SEVERAL_PAGES) % parts)

    def _alignment(self, left: str, right: str) -> list[str]:
        rows = [row for block in self.blocks for row in block]
        return [
            left if any(re.search(r"[^-\d./e]", row[n]) for row in rows) else right
            for n in range(self.label_columns)
        ] + [right] * (len(self.header) - self.label_columns)

    def _numbered_notes(self) -> list[str]:
        return [f"({number}) {note}" for number, note in enumerate(self.notes, start=1)]

    def _padded(self, row: list[str]) -> list[tuple[str, str]]:
        """Each cell with the room that it leaves for a bracketed number, to keep digits in line."""
        return [
            (cell, "" if cell.endswith(")") else pad)
            for cell, pad in zip(row, self._bracketed, strict=True)
        ]

    @cached_property
    def _bracketed(self) -> list[str]:
        pads = [""] * len(self.header)
        for row in (row for block in self.blocks for row in block):
            for column in range(self.label_columns, len(row)):
                if found := re.search(r"(?<=\d) \([-\d.]+\)$", row[column]):
                    pads[column] = found[0]
        return pads


def csv_text(frame: pd.DataFrame, float_format: str | None = None) -> str:
    safe = frame.map(defused).rename(columns=defused)
    return str(safe.to_csv(index=False, lineterminator="\n", float_format=float_format))


def _upright(text: str) -> str:
    """Few fonts for terminals have the mathematical italics."""
    return re.sub("[𝐴-𝑧]", lambda match: unicodedata.normalize("NFKC", match[0]), text)


def _markdown(text: str) -> str:
    # An underscore inside a word is plain already, and so is a bracket that opens no link.
    special = r"([\\`*<>|$&~]|\](?=[(\[:])|(?<!\w)_|_(?!\w))"
    return re.sub(special, r"\\\1", _upright(" ".join(text.split())))
