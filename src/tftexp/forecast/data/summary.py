"""The summary of a table that `tftexp check` and a sweep print."""

from typing import Any

from tftexp.forecast.data.schema import Schema
from tftexp.text import format_list, pluralize, printable

_LAYOUTS = {
    "long": "long: a row for each series and time",
    "columns": "columns: a column for each series",
    "rows": "rows: a row for each series, with time along the header",
    "grid": "grid: one part of the time down the rows, the other along the header",
}
_FILLS = {
    "zero": "absent steps are zeros",
    "mask": "absent steps were not measured",
    "closed": "steps that never occur get no forecast",
}


def describe(schema: Schema, facts: dict[str, Any], notices: list[str]) -> str:
    statics = [name for name in (*schema.static_cat, *schema.static_real) if name not in schema.ids]
    by = f", by {', '.join(schema.ids)}" if schema.ids else ""
    gaps = pluralize(facts["missing_steps"], "absent step")
    gaps += f", {pluralize(facts['missing_values'], 'missing target value')}"
    if facts.get("fill_reason") and (facts["missing_steps"] or facts["fill"] != "mask"):
        gaps += f"; {_FILLS[facts['fill']]}: {facts['fill_reason']}"
    shortest = f"{facts['shortest']:,} to " if facts["shortest"] < facts["longest"] else ""
    total = f"{facts['target_sum']:,.4f}".rstrip("0").rstrip(".")
    span = f"{facts['first']} to {facts['last']}"
    span = span if schema.time == "time" else f"{schema.time}: {span}"
    rows = [
        ("Data", facts["source"]),
        ("Layout", _LAYOUTS.get(facts.get("layout", ""))),
        ("Time", f"{span}, freq {schema.freq}, season {schema.season}"),
        ("Series", f"{facts['series']:,}{by}; {shortest}{pluralize(facts['longest'], 'step')} long"),
        ("Target", f"{schema.target}, sum {total}"),
        ("Static", format_list(statics, 20)),
        ("Known", format_list(schema.declared_known, 20)),
        ("Calendar", format_list(list(schema.calendar), 20)),
        ("Past only", format_list([*schema.past_real, *schema.past_cat], 20)),
        ("Gaps", gaps),
        ("Periods", facts.get("periods", None if schema.horizon else "add data.horizon to see them")),
        *(("Note", notice) for notice in notices),
        ("Guessed", ", ".join(facts.get("guessed", []))),
        ("Pin with", " ".join(facts.get("pin", []))),
    ]
    return printable("\n".join(f"{title:<10} {text}" for title, text in rows if text))
