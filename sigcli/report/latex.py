"""Plain text as LaTeX that prints the same."""

import re
import unicodedata
from string import ascii_lowercase, ascii_uppercase

ESCAPES = (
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
        '"': r"\texttt{\char34}",
        "–": "--",
        "—": "---",
        "’": "'",
        "…": r"\dots{}",
        "€": r"\texteuro{}",
        "£": r"\pounds{}",
    }
)


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return f"\\{name.lower() if letter.islower() else name.title()} "


MATH = (
    {"±": r"\pm ", "−": "-", "·": r"\cdot ", "×": r"\times ", "≤": r"\le ", "≥": r"\ge "}
    | {chr(ord("₀") + digit): f"{{}}_{digit}" for digit in range(10)}
    | {"²": "{}^2"}
    | {letter: _greek(letter) for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"}
    | {chr(ord("𝐴") + n): letter for n, letter in enumerate(ascii_uppercase + ascii_lowercase)}
)


def latex(text: str) -> str:
    text = re.sub(r"(?<![^\s(\[])-(?=\d)", "−", " ".join(text.split()))
    return re.sub(f"([{''.join(MATH)}]+)|.", _spelt, text).replace(" = ", "~=~")


def _spelt(match: re.Match[str]) -> str:
    if match[1]:
        return f"${''.join(MATH[symbol] for symbol in match[1]).strip()}$"
    # pdfLaTeX stops at a character that its fonts lack, so those are shown by their number.
    printable = re.fullmatch("[ -~À-ÏÑ-Ýß-ïñ-ýÿ]", match[0])
    return ESCAPES.get(match[0], match[0] if printable else f"(U+{ord(match[0]):04X})")
