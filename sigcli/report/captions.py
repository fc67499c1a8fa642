"""What all the cells of a sweep have in common, in words."""

import re
from pathlib import PurePath

from sigcli.report.labels import SYMBOL, Labels, sentence
from sigcli.report.pooling import Cell

SECTIONS = {"problem": "payoff", "model": "model", "fitted on": "model"}
SECTIONS |= {"claim": "claim", "objective": "objective"}
"""Where the config has the keys that each line of a result's statement names."""


def shared_statement(cells: list[Cell], labels: Labels) -> dict[str, str]:
    """A sentence for each line of the statements, without the clauses in which they differ."""
    finished = [cell for cell in cells if cell.seeds]
    sentences = {}
    for line in finished[0].result.problem if finished else ():
        first, *others = (_clauses(cell, line, labels) for cell in finished)
        if shared := [clause for clause in first if all(clause in other for other in others)]:
            heading = f"{line}: " if line != "problem" and shared[0] == first[0] else ""
            sentences[line] = sentence(heading + ", ".join(shared))
    return sentences


def _clauses(cell: Cell, line: str, labels: Labels) -> list[str]:
    text, section = cell.result.problem.get(line, ""), SECTIONS.get(line, "")
    clauses = []
    if section not in ("", "payoff") and ": " in text:
        name, _, text = text.partition(": ")
        clauses.append(labels.value(section, name))
    # A comma within brackets belongs to a list of values.
    for clause in filter(None, re.split(r", (?![-\d.,\s\[\]e]*\])", text)):
        word, _, value = clause.partition(" ")
        key = f"{section}.{word}" if word in cell.result.config.get(section, ()) else word
        if value and (key != word or word == "horizon"):
            # A config has a file's absolute path, which is nothing for a paper.
            name, value = labels.key(key), PurePath(value).name if word == "file" else value
            clause = f"{name}{' =' if SYMBOL.search(name) else ''} {labels.value(key, value)}"
        clauses.append(clause)
    return clauses
