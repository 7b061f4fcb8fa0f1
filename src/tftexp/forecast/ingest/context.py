"""The state of one read of a table: the user's settings, what was inferred, and the notices for the user."""

from dataclasses import dataclass, field, replace
from typing import Any

from tftexp.errors import InputError
from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.data.schema import Schema
from tftexp.text import format_list, pluralize

LATEST = "latest"


@dataclass
class ReadContext:
    config: DataConfig
    trained: Schema | None = None
    """Set when the table is for a saved model, which is then read with the settings of its training table."""
    inferred: dict[str, Any] = field(default_factory=dict)
    """What was worked out from the table, keyed by the `DataConfig` field that would set it."""
    notices: list[str] = field(default_factory=list)
    unseen_static: dict[str, list[str | None]] = field(default_factory=dict)
    """Each series' text in the static columns that have a value which training never saw, and so no code."""
    learn: bool = False
    """Whether a saved model will train on this table, so that new categories get codes of their own."""
    origin: object = None
    """The last time that a saved model's forecast may see, for all series. `LATEST` is that of the last target."""
    markers: dict[str, list[float]] = field(default_factory=dict)
    """By column, the numbers that were recognised as standing for a missing value."""

    @property
    def fill(self) -> str:
        return str(self.config.fill or self.inferred.get("fill", "mask"))

    @property
    def spellings(self) -> str | None:
        """None until a table has had a label in two spellings."""
        return self.config.spellings or self.from_training("spellings") or self.inferred.get("spellings")

    @property
    def merges_spellings(self) -> bool:
        return self.spellings != "keep"

    @property
    def shares_calendar(self) -> bool:
        return self.trained.shares_calendar if self.trained else (self.config.split or self.inferred["split"]) == "date"

    def note(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    def note_series(self, what: str, labels: list[str], advice: str = "") -> None:
        if labels:
            self.note(f"{what}: {pluralize(len(labels), 'series')} ({format_list(labels)}).{advice}")

    def from_training(self, key: str) -> Any:
        """The value that a setting had for the training table; None if it had none, or there is no model yet."""
        return self.trained.reading.get(key) if self.trained else None

    def named_columns(self) -> list[str]:
        """The columns that the table is expected to have, which helps to find its encoding, sheet and header."""
        return [name for key in ("target", "time", "ids", "known") for name in self.config.names(key) or []]

    def refuse(self, cause: str, override: str, otherwise: str) -> InputError:
        """An error whose fix is an override, or a change to the file for a saved model, which takes no overrides."""
        return InputError(f"{cause} {otherwise if self.trained else override}")

    def for_another_file(self, schema: Schema) -> "ReadContext":
        """A context for a second table: it shares the schema and notices, but infers its own file format."""
        config = replace(self.config, time=None, separator=None, encoding=None, header_row=None, sheet=None)
        return ReadContext(replace(config, target=None, decimal=None, dayfirst=None), schema, notices=self.notices)
