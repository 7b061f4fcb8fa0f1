"""Remove the passwords of URIs from whatever is shown or stored."""

import re

_USERINFO = re.compile(r"(://[^\s/:]*:)[^\s/]*@")
_QUERY = re.compile(r"([?&;](?:password|passwd|pwd|token|secret)\\?=)[^\s&;'\"]+", re.IGNORECASE)


def redact(text: str) -> str:
    return _QUERY.sub(r"\1***", _USERINFO.sub(r"\1***@", text))
