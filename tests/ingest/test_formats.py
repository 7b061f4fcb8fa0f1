"""The same table in any format gives the same panel, or a message that names the cause."""

import bz2
import csv
import gzip
import json
import lzma
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from data_tables import noted, read, sales
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tftexp.errors import InputError
from tftexp.forecast.ingest.load import load_like

FRAME = sales(stores=("Café 007", "Zoë; Nord, Süd"))
TEXT = FRAME.to_csv(index=False)
LINES = TEXT.splitlines()


@cache
def expected():
    return read(FRAME, target="units").fingerprint()


def same(source, **options) -> bool:
    return read(source, target="units", **options).fingerprint() == expected()


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("__MACOSX/._sales.csv", "metadata")
        archive.writestr("sales.csv", TEXT)


def excel_with_notes(path):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        pd.DataFrame({"Notes": ["Read me"]}).to_excel(writer, sheet_name="About", index=False)
        FRAME.to_excel(writer, sheet_name="Sales", index=False, startrow=3, startcol=2)
        writer.sheets["Sales"]["A1"] = "Sales report"


WRITERS = {
    "parquet": lambda path: FRAME.sample(frac=1, random_state=0).to_parquet(path),
    "parquet with an index": lambda path: FRAME.set_index(["store", "date"]).to_parquet(path),
    "parquet with periods": lambda path: FRAME.assign(date=FRAME.date.dt.to_period("D")).to_parquet(path),
    "parquet with dates": lambda path: FRAME.assign(date=FRAME.date.dt.date).to_parquet(path),
    "parquet folder": lambda path: FRAME.to_parquet(path, partition_cols=["store"]),
    "gzip": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "bzip2": lambda path: path.write_bytes(bz2.compress(TEXT.encode(), 1)),
    "xz": lambda path: path.write_bytes(lzma.compress(TEXT.encode())),
    "zip": zipped,
    "excel": excel_with_notes,
    "json lines": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "json array": lambda path: FRAME.to_json(path, orient="records", date_format="iso", indent=1),
    "json epoch": lambda path: FRAME.assign(date=FRAME.date.astype("M8[ms]").astype("int64")).to_json(
        path, orient="records", lines=True
    ),
    "row numbers": lambda path: FRAME.to_csv(path),
    "spaces": lambda path: FRAME.to_csv(path, sep=" ", index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_panel(name):
    WRITERS[name](Path("table.xlsx"))
    assert same(Path("table.xlsx"))


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    number=st.sampled_from(["{}", "{:,.2f}", "${:,.2f}", "{:.2f} €", "{:e}"]),
    comma=st.booleans(),
    date=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y%m%d"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from([[], [["Sales report"], []], [["Exported", "2024-03-01"], ["Rows", "80"]]]),
    footer=st.sampled_from([[], [[], [""] * 6], [["Source: till system"]]]),
    trailing=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_way_of_saving_text_gives_the_same_panel(
    separator, encoding, line_end, number, comma, date, quoting, title, footer, trailing, seed
):
    marks = str.maketrans(".,", ",.") if comma else {}
    frame = FRAME.assign(
        date=FRAME.date.dt.strftime(date),
        **{
            name: [number.format(value).translate(marks) for value in FRAME[name]]
            for name in ("units", "area", "price")
        },
    )
    frame = frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    rows = [[*row, *[""] * trailing] for row in [list(frame.columns), *frame.to_numpy().tolist()]]
    with Path("table.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows(title + rows + footer)
    assert same(Path("table.csv"))


@pytest.mark.parametrize(
    "lines",
    [
        ["sep=,", *LINES],
        ["# Source: till", "# Exported: 2024-03-01", *LINES],
        ["Where,,Figures,,,", *LINES],
        [LINES[0], "-,-,pcs,m2,EUR,-", *LINES[1:]],
        [*LINES[:9], "", "   ", ",,,,,", *LINES[9:]],
        [*LINES[:41], LINES[0], *LINES[41:]],
        [*LINES, "Total,,81234.5,,,"],
        [*LINES[:41], ",Subtotal,4321,,,", *LINES[41:]],
        [LINES[0], *(line + "," for line in LINES[1:])],
    ],
    ids=["sep", "comments", "groups", "units", "blanks", "two-headers", "total", "subtotal", "trailing"],
)
def test_what_surrounds_a_table_is_left_out(lines):
    assert same("\n".join(lines))


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1251", "Продажи за день"), ("cp1250", "Sprzedaż łączna"), ("cp932", "売上の合計金額"), ("cp1252", "µg/m³")],
)
def test_the_named_target_decides_the_encoding(encoding, name):
    panel = read(sales(stores=["a"]).rename(columns={"units": name}).to_csv(index=False).encode(encoding), target=name)
    assert panel.schema.target == name


NAMES = [
    *(("cp1252", name) for name in ("Logroño", "São Paulo", "Crème brûlée", "€ net", "°C", "München,Köln")),
    *(("cp1250", name) for name in ("Kraków,Poznań,Wrocław", "Plzeň,České Budějovice", "Győr,Pécs")),
    *(("cp1257", name) for name in ("Rīga,Liepāja", "Šiauliai,Klaipėda,Panevėžys")),
    ("cp1254", "İstanbul,Eskişehir,Muğla"),
    ("cp1251", "Москва"),
    ("cp932", "東京,大阪,名古屋"),
    *(("utf-8", name) for name in ("€ net", "→ ✓ ★", "東京")),
    *((encoding, "Zürich") for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
]


@pytest.mark.parametrize("in_header", [False, True])
@pytest.mark.parametrize(("encoding", "names"), NAMES)
def test_the_encoding_is_detected_and_a_code_page_is_noted(encoding, names, in_header):
    stores = [*names.split(","), "b"]
    frame = sales(stores=stores)[["store", "date", "units"]].set_index(["date", "store"]).units
    panel = read((frame.unstack() if in_header else frame).to_csv().encode(encoding))
    assert set(panel.labels) == set(stores)
    assert noted(panel, "Read as cp") == encoding.startswith("cp")


def test_the_note_on_a_code_page_shows_several_words():
    content = sales(stores=("Kraków", "Poznań", "Wrocław")).to_csv(index=False).encode("cp1250")
    assert noted(read(content, target="units"), "Kraków, Poznań, Wrocław", "data.encoding")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late_in_a_large_file(encoding):
    frame = sales(4000, ("a", "b", "c", "Zürich"))
    assert "Zürich" in read(frame.to_csv(index=False).encode(encoding), target="units").labels


RECORDS = json.loads(FRAME.to_json(orient="records", date_format="iso"))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        {"source": "an office", "rows": RECORDS},
        {"result": {"fields": [{"id": "store", "type": "text"}], "records": RECORDS, "tags": ["a"]}},
        [{"page": 1, "pages": 1}, RECORDS],
    ],
    ids=["key", "beside-fields", "after-paging"],
)
def test_records_are_found_within_a_json_document(document, indent):
    assert same(json.dumps(document, indent=indent))


def test_records_under_several_keys_are_refused_until_they_are_joined():
    with pytest.raises(InputError, match=r"several keys: /north, /south\. Join them"):
        read(json.dumps({"north": RECORDS[:40], "south": RECORDS[40:]}), target="units")
    assert same(json.dumps({"both": RECORDS}))


def test_one_accent_deep_in_a_file_is_read_as_western_european():
    frame = sales(600)
    frame.loc[333, "weather"] = "grêle"
    assert "grêle" in read(frame.to_csv(index=False).encode("cp1252"), target="units").schema.categories["weather"]


def test_garbled_column_names_point_to_the_encoding_override():
    content = FRAME.rename(columns={"units": "Größe"}).to_csv(index=False).encode("cp850")
    with pytest.raises(InputError, match=r"no column 'Größe'.*data\.encoding"):
        read(content, target="Größe")
    assert read(content, target="Größe", encoding="cp850").schema.target == "Größe"


@pytest.mark.parametrize("top", ["", "day;sales, net\n", "Sales, net\n\nday;sales\n"])
def test_commas_within_values_do_not_hide_a_semicolon(top):
    panel = read(top + "".join(f"Jan {day}, 2024;{day},5\n" for day in range(1, 31)))
    assert panel.history(0).tolist() == [day + 0.5 for day in range(1, 31)]
    assert load_like(panel.schema, Path("table.csv")).fingerprint() == panel.fingerprint()


def test_spaces_within_values_do_not_hide_a_comma():
    panel = read("time,sales\n" + "".join(f"{day} Jan 2024 12:00 AM,{day}\n" for day in range(1, 31)))
    assert panel.history(0).tolist() == list(range(1, 31))


def test_a_separator_within_every_rows_text_is_never_misread_silently():
    text = "day,tags,sales\n" + "".join(f"2024-01-{day:02},a;{day % 3},{day}\n" for day in range(1, 31))
    with pytest.raises(InputError, match=r"data\.separator"):
        read(text, target="sales")
    assert read(text, target="sales", separator=",").history(0).tolist() == list(range(1, 31))


def test_a_zero_byte_in_a_cell_is_ignored():
    assert same(TEXT.replace(",rain", ",rain\0", 1))


def test_a_zip_of_several_files_is_refused():
    zipped(Path("two.zip"))
    with zipfile.ZipFile("two.zip", "a") as archive:
        archive.writestr("other.csv", TEXT)
    with pytest.raises(InputError, match=r"must hold one file.*sales\.csv, other\.csv"):
        read(Path("two.zip"))


def test_a_table_without_a_header_loses_no_row():
    panel = read(sales(stores=["a"])[["date", "units"]].to_csv(index=False, header=False))
    assert panel.lengths.tolist() == [40]
    assert noted(panel, "no header")


def test_names_match_loosely_and_come_out_as_they_went_in():
    frame = sales(stores=("007", "7")).rename(columns={"units": " Unités.vendues ", "store": "Store No."})
    panel = read(frame.to_csv(index=False), target="unités.VENDUES", ids="store no.")
    assert panel.schema.target == "Unités.vendues"
    assert panel.keys(np.array([0, 1]), np.array([0, 0]))["Store No."].tolist() == ["007", "7"]


def test_the_digits_before_a_files_cut_off_end_are_no_value():
    panel = read(TEXT[: TEXT.rindex("2024-02-09,") + 12], target="units")
    assert noted(panel, "line 81", "cut off") and panel.facts["target_sum"] == FRAME.units[:-1].sum()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("date,units\n", "no rows of data"),
        (bytes(range(256)) * 9, "not a table"),
        ("<!DOCTYPE html>\n<html><body>Not found</body></html>", "web page"),
        (gzip.compress(TEXT.encode())[:200], "cannot be read"),
        (gzip.compress(TEXT.encode())[:20] + bytes(range(256)), "cannot be read"),
        (lzma.compress(TEXT.encode())[:40] + bytes(200), "cannot be read"),
        (b"PAR1 and nothing else", "cannot be read"),
        (b"PK\x03\x04 and nothing else", "cannot be read"),
        ('{"date": "2024-01-01", "units": 1}\n{"date": oops}', "Line 2 .* not valid JSON"),
        ("\n".join([*LINES[:5], LINES[5] + ",9", *LINES[6:]]), "Line 6 .* more fields"),
        (sales().to_csv(index=False).replace(",rain", ',"rain', 1), "quote"),
        (TEXT.replace("units", "sold"), "no column 'units'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_file_is_refused_with_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content, target="units")


def test_a_missing_file_names_the_working_directory():
    with pytest.raises(InputError, match=f"no file nowhere.csv.*{Path.cwd().name}"):
        read(Path("nowhere.csv"))


def test_two_sheets_of_data_need_a_choice():
    with pd.ExcelWriter("two.xlsx") as writer:
        FRAME.to_excel(writer, sheet_name="2024", index=False)
        FRAME.head(30).to_excel(writer, sheet_name="draft", index=False)
    with pytest.raises(InputError, match=r"several sheets.*data\.sheet"):
        read(Path("two.xlsx"), target="units")
    assert same(Path("two.xlsx"), sheet="2024")


def test_a_workbook_with_a_far_cell_is_refused_before_it_is_loaded():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "date", 1
    book.save("far.xlsx")
    with pytest.raises(InputError, match="no stray cells"):
        read(Path("far.xlsx"))


@pytest.mark.slow
def test_an_archive_that_unpacks_too_far_is_refused():
    with pytest.raises(InputError, match="unpacks to over 256 MB"):
        read(gzip.compress(b"0" * 10_000_000) * 40)
