"""What a cell's text looks like, judged without its neighbours."""

import re
import unicodedata

_MISSING_WORDS = {"", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "none", "<na>", "\\n", "missing"}
_MISSING_SIGNS = {"?", ":", ".", "..", "...", "-", "--", "---", "*", "**", "***", "****", "*****"}
_SPREADSHEET_ERRORS = {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv"}
MISSING = frozenset(_MISSING_WORDS | _MISSING_SIGNS | _SPREADSHEET_ERRORS)
TOTAL = re.compile(
    r"((grand|sub|column)[ -]?)?(totals?|sum|summe|gesamt|insgesamt|totale|totaal|totaux|suma|average|avg|mean):?",
    re.IGNORECASE,
)
_MONTH_NAMES = (
    "january januar janvier enero gennaio janeiro januari jänner",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mars marzo março maart maerz mrz mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)


def fold(text: str) -> str:
    """Lower case, without accents."""
    return "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))


MONTHS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, start=1)
    for name in fold(names).split()
    for length in (3, 4, None)
    if name[:length] != "jui"
}
_NUMBER = re.compile(
    r"[<(+\-\u2212]*\s*([A-Z]{0,2}[$€£¥₹]|[A-Z]{3} )?\s*-?([\d.,'\u2019\s]*\d)\.?([eE][-+]?\d+)?\s*\D{0,6}"
)
_DOTTED = re.compile(r"\d{1,4}\.\d\d?\.(\d\d?|\d{4})")
_DATE = re.compile(r"\d[-/:.]\s?\d|\d{4}\W?[qwmh]\d|\bq\d\W?\d\d|\dq\W?\d\d|\d[年년]", re.IGNORECASE)


def kind(text: str) -> str:
    """One of empty, number, date and word. It finds a header; what a column holds is decided from all its cells."""
    text = text.strip()
    if text.casefold() in MISSING:
        return "empty"
    if not any(char.isdigit() for char in text):
        return "word"
    letters = re.findall(r"[a-z]+", fold(text))
    if any(word in MONTHS for word in letters) and len(letters) <= 5:
        return "date"
    if _NUMBER.fullmatch(text) and not _DOTTED.fullmatch(text):
        return "number"
    return "date" if _DATE.search(text) and sum(map(len, letters)) <= 12 and len(letters) <= 3 else "word"
