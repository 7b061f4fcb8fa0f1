"""The record of one reading of a table: what was asked for, what was decided, and what the user should be told."""

from dataclasses import dataclass, field, replace
from typing import Any

from tftexp.data.config import DataConfig
from tftexp.data.schema import Schema
from tftexp.errors import InputError


@dataclass
class ReadContext:
    config: DataConfig
    trained: Schema | None = None
    """Set when the table is for a saved model, whose decisions then stand."""
    settled: dict[str, Any] = field(default_factory=dict)
    """Decisions, under the names of the `DataConfig` fields that pin them."""
    notices: list[str] = field(default_factory=list)

    def note(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    def before(self, key: str) -> Any:
        """What was settled when the model was trained; None if nothing was, or there is no model yet."""
        return self.trained.reading.get(key) if self.trained else None

    def named_columns(self) -> list[str]:
        """The columns that the table is expected to have, which helps to find its encoding, sheet and header."""
        return [name for key in ("target", "time", "ids", "known") for name in self.config.names(key) or []]

    def refuse(self, cause: str, override: str, otherwise: str) -> InputError:
        """An error whose fix is an override, or a change to the file for a saved model, which takes no overrides."""
        return InputError(f"{cause} {otherwise if self.trained else override}")

    def for_another_file(self, schema: Schema) -> "ReadContext":
        """A reading that keeps these decisions and notices, but finds the other file's own encoding and header."""
        config = replace(self.config, time=None, separator=None, encoding=None, header_row=None, sheet=None)
        return ReadContext(replace(config, target=None, decimal=None, dayfirst=None), schema, notices=self.notices)
