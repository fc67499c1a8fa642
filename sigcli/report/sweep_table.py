"""The table of any sweep: a row a cell."""

from sigcli.report.formats import Table
from sigcli.report.pooling import Cell


def sweep_table(cells: list[Cell]) -> Table:
    keys = list(dict.fromkeys(key for cell in cells for key in cell.job.labels))
    pooled = any(cell.seeds > 1 for cell in cells)
    rows = [cell.job.labels | _figures(cell, pooled) for cell in cells]
    header = list(dict.fromkeys([*keys, *(column for row in rows for column in row)]))
    header.sort(key=lambda column: column in ("seconds", "seeds", "status"))
    body = [[row.get(column, "") for column in header] for row in rows]
    statements = [cell.result.problem for cell in cells if cell.seeds]
    shared = [
        f"{text[0].upper()}{text[1:]}." if label == "problem" else f"{label.capitalize()} {text}."
        for label, text in (statements[0] if statements else {}).items()
        if all(other.get(label) == text for other in statements)
    ]
    caption = " ".join([*shared, "Estimates are given with their standard errors."])
    return Table(caption, header, [body], len(keys))


def _figures(cell: Cell, pooled: bool) -> dict[str, str]:
    result = cell.result
    if result.status != "ok":
        return {"status": result.status}
    main = result.main_estimates()
    figures = {name: str(estimate) for name, estimate in main.items()}
    for name, estimate in result.estimates.items():
        if result.quantities[name].share_of:
            share = result.share(name)
            figures[name] = f"{share.value:.3f}%" if share else f"{estimate.value:.2g}"
    for name in main.keys() & result.references.keys():
        figures["optimum"] = main[name].rounded(result.references[name])
    if result.published:
        bare_bound = list(result.published) == ["lower"]
        values = " to ".join(f"{value:g}" for value in result.published.values())
        figures["published"] = f"at least {values}" if bare_bound else values
    figures["seconds"] = f"{result.seconds['total']:.1f}"
    return figures | ({"seeds": str(cell.seeds)} if pooled else {})
