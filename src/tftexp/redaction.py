"""Keep secrets out of what is stored or shown.

A secret is a credential in a URL, a value under a name such as `api_key`, or text that a config reads from the
environment. Once `remember_secrets` has seen a config, its secrets are also found where they stand alone, as in an
error message. One from the environment is replaced by its reference, `${oc.env:NAME}`, and any other by `***`.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

MASK = "***"
REFERENCE = re.compile(r"\$\{\s*oc\.env:\s*['\"]?(\w+)[^}]*\}")
_SHORTEST_NAMED, _SHORTEST_UNNAMED = 4, 8
"""Shorter values occur in any text by chance. They are still masked under a secret's name."""

_WORDS = r"pass(?:word|wd|phrase)|pwd|secret|credentials?|authorization|token|(?:api|access|secret|private)[_-]?key"
_SECRET_NAME = re.compile(rf"(?:{_WORDS})\Z", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    rf"(?P<name>(?P<query>[?&;](?:token|key|accountkey|sig|[\w-]*signature|auth))|{_WORDS})(?P<equals>\\?=)"
    r"(?P<value>'[^'\n]+'|\"[^\"\n]+\"|[^\s&;'\"]+)",
    re.IGNORECASE,
)
_USERINFO = re.compile(
    r"(?P<scheme>\b\w+)(?P<driver>\+\w+)?://(?P<user>[^\s/:'\"]*)(?::(?P<password>(?:(?!://)\S)*))?@"
)
_LOGIN_SCHEMES = ("postgres", "mysql", "mariadb", "mssql", "oracle", "mongodb", "ssh", "sftp", "abfs", "wasb")
"""In these the user is an account's name. In any other it may be a token."""

_stand_ins: dict[str, str] = {}
_public: set[str] = set()
_presumed: set[str] = set()
"""Those of the secrets that only their coming from the environment marks as such."""


def remember_secrets(config: Any) -> None:
    """Note the secrets of a config, which is given as plain data with its interpolations unresolved."""
    for key, text in _leaves(config):
        for variable in REFERENCE.findall(text):
            value, stand_in = os.environ.get(variable, ""), f"${{oc.env:{variable}}}"
            if _is_secret(key, value) or _is_secret(variable, value):
                _remember(value, stand_in, _SHORTEST_NAMED)
            elif value not in _public and not _is_path(value):
                _remember(value, stand_in, _SHORTEST_UNNAMED)
                _presumed.add(value)
        if _is_secret(key, text):
            _remember(text, MASK, _SHORTEST_NAMED)
    for variable, value in os.environ.items():  # Libraries read these themselves, and may print them.
        if _is_secret(variable, value):
            _remember(value, f"${{oc.env:{variable}}}", _SHORTEST_UNNAMED)


def declare_public(texts: Iterable[str]) -> None:
    """Text that the user has listed openly is no secret just because a variable holds it too."""
    _public.update(texts)
    for text in _public & _presumed:
        _stand_ins.pop(text, None)


def known_secrets() -> dict[str, str]:
    """Each secret's stand-in, for another process's `adopt_secrets`."""
    return dict(_stand_ins)


def adopt_secrets(stand_ins: Mapping[str, str]) -> None:
    _stand_ins.update(stand_ins)


def redact(text: str) -> str:
    """The text without secrets."""
    if _stand_ins:
        text = _any_of(tuple(_stand_ins)).sub(lambda secret: _stand_ins.get(secret[0], secret[0]), text)
    if "://" in text:
        text = _USERINFO.sub(_without_userinfo, text)
    return _ASSIGNMENT.sub(_without_value, text) if "=" in text else text


def redact_data(value: Any, key: object = "") -> Any:
    """Plain data without secrets. `key` is the name that it stands under."""
    if isinstance(value, Mapping):
        return {name: redact_data(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_data(item, key) for item in value]
    cleaned = redact(value) if isinstance(value, str) else value
    return MASK if type(value) in (str, int) and _is_secret(key, str(cleaned)) else cleaned


def is_redacted(value: object) -> bool:
    return MASK in str(value) or bool(REFERENCE.search(str(value)))


def _is_secret(name: object, text: str) -> bool:
    word = _SECRET_NAME.search(str(name))
    if not word or "${" in text or text.lower() in ("", "null", "none", "true", "false") or _is_path(text):
        return False
    # A language model has `pad_token: [PAD]`, `n_token: 512` and `loss_per_token=0.25`.
    return word[0].lower() != "token" or not re.fullmatch(r".{,7}|[<\[].*[>\]],?|-?\d*\.[-\de]+,?", text)


def _is_path(text: str) -> bool:
    """A file's name is no secret, even where the file holds one. A key that begins with a slash names no folder."""
    return text.startswith("/") and os.path.isdir(Path(*Path(text).parts[:2]))  # noqa: PTH112  It never raises.


def _remember(secret: str, stand_in: str, shortest: int) -> None:
    if len(secret) >= shortest and _stand_ins.get(secret, MASK) == MASK:
        _stand_ins[secret] = stand_in


def _without_value(assignment: re.Match[str]) -> str:
    name, value = assignment["name"], assignment["value"].strip("'\"")
    is_secret = "${" not in value if assignment["query"] else _is_secret(name, value)
    return f"{name}{assignment['equals']}{MASK}" if is_secret else assignment[0]


def _without_userinfo(url: re.Match[str]) -> str:
    scheme, user, password = url["scheme"].lower(), url["user"], url["password"]
    is_port = scheme.startswith("http") and re.match(r"\d{1,5}[/?#]", password or "")  # The @ is then in the path.
    if is_port or re.fullmatch(r"(?:[^$]*:)?\$\{[^}]*\}", f"{user}:{password}"):
        return url[0]
    shown = user if scheme.startswith(_LOGIN_SCHEMES) or not user else MASK
    return f"{url['scheme']}{url['driver'] or ''}://{shown}{'' if password is None else f':{MASK}'}@"


def _leaves(node: Any, key: object = "") -> Iterator[tuple[object, str]]:
    if isinstance(node, Mapping):
        for name, item in node.items():
            yield from _leaves(item, name)
    elif isinstance(node, list | tuple):
        for item in node:
            yield from _leaves(item, key)
    elif type(node) in (str, int):
        yield key, str(node)


@functools.lru_cache(maxsize=1)
def _any_of(secrets: tuple[str, ...]) -> re.Pattern[str]:
    """The longest first, since one may hold another. A short one counts only as a whole word."""
    patterns = [
        re.escape(secret) if len(secret) > _SHORTEST_UNNAMED else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
        for secret in sorted(secrets, key=len, reverse=True)
    ]
    return re.compile("|".join([r"\$\{oc\.env:\w+\}", *patterns]))  # A stand-in stays as it is.
