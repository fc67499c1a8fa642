"""SQL that reads numbers and dates as people write them. It gives NULL where a cell holds none."""

OTHER_MARK = {".": ",", ",": "."}
DATE_FORMATS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d-%b-%Y", "%d %b %Y", "%b %d, %Y"),
)
EITHER_WAY = r"\d+,\d+"
"""In a file with no telling number, this could be 1,234 or 1.234."""


def number(cell: str, mark: str) -> str:
    """The other mark may group thousands, but only in threes."""
    other = OTHER_MARK[mark]
    grouped = rf"[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?"
    plain = (
        f"CASE WHEN NOT contains({cell}, '{other}') THEN {cell} "
        f"WHEN regexp_full_match({cell}, '{grouped}') THEN replace({cell}, '{other}', '') END"
    )
    return f"TRY_CAST(replace({plain}, ',', '.') AS DOUBLE)"


def telling_number(mark: str) -> str:
    """A pattern for the numbers in which `mark` cannot be grouping thousands: 1.25, 0.125."""
    other = OTHER_MARK[mark]
    not_three_decimals = rf"[\d{other}]*[{mark}](?:\d{{1,2}}|\d{{4,}})"
    not_a_first_group = rf"(?:0|\d{{4,}}|[\d{other}]+[{other}]\d+)[{mark}]\d+"
    return rf"(?:{not_three_decimals}|{not_a_first_group})(?:[eE][-+]?\d+)?"


def date_readings(cell: str) -> list[str]:
    """Each way to read the cell as a date, in seconds."""
    text = f"CAST({cell} AS VARCHAR)"
    dates = [f"TRY_CAST({text} AS TIMESTAMPTZ)"] + [
        f"try_strptime({text}, ['{form}', '{form} %H:%M', '{form} %H:%M:%S'])"
        for form in DATE_FORMATS
    ]
    # A two-digit year would otherwise pass for one in the first century.
    return [f"if(epoch({date}) > -1e10, epoch({date}), NULL)" for date in dates]


def trimmed(cell: str) -> str:
    """Also without the no-break spaces that group thousands in some locales."""
    return f"nullif(trim(replace(replace({cell}, chr(160), ''), chr(8239), '')), '')"
