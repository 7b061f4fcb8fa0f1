"""What a panel's arrays mean. A saved model keeps this, so that later tables are read as its training table was."""

from dataclasses import asdict, dataclass, field
from typing import Any

from tftexp.files import Format
from tftexp.forecast.data.timeline import Timeline
from tftexp.migrations.data import schema_1_to_2, schema_2_to_3, schema_3_to_4

_FORMAT = Format("The data schema", [schema_1_to_2, schema_2_to_3, schema_3_to_4])
BLOCKS = ("static_real", "static_cat", "known_real", "known_cat", "past_real", "past_cat")


@dataclass(frozen=True)
class Schema:
    timeline: Timeline
    season: int
    """Steps in a seasonal cycle, for MASE and seasonal naive; 1 if there is none."""
    horizon: int
    time: str
    """The name of the time column in results."""
    ids: list[str]
    """The names of the id columns in results; empty for a single series."""
    target: str
    static_real: list[str] = field(default_factory=list)
    """The name of each column of the panel's array of the same name, as for the next five."""
    static_cat: list[str] = field(default_factory=list)
    known_real: list[str] = field(default_factory=list)
    known_cat: list[str] = field(default_factory=list)
    past_real: list[str] = field(default_factory=list)
    past_cat: list[str] = field(default_factory=list)
    calendar: dict[str, str] = field(default_factory=dict)
    """The known covariates that are generated from the time: their names, each with its kind."""
    categories: dict[str, list[str]] = field(default_factory=dict)
    """The values of each categorical covariate. Value i has code i + 1; code 0 is missing or unseen."""
    holidays: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    """How the table was read: `DataConfig` fields, and what else `load_like` needs to read another the same way."""
    week_label: str | None = None
    """`start` or `end`: which day of a week its date is. Only holidays depend on it."""

    @property
    def freq(self) -> str:
        """A pandas alias, or `step` for whole-number steps."""
        return self.timeline.freq

    @property
    def shares_calendar(self) -> bool:
        """Whether a point of the timeline is the same time in all series, so that they are split there together."""
        return self.reading.get("split") == "date"

    @property
    def declared_known(self) -> list[str]:
        """The known covariates whose future values the user has to supply."""
        return [name for name in (*self.known_real, *self.known_cat) if name not in self.calendar]

    @property
    def group_columns(self) -> list[str]:
        """The columns by which series can be summed."""
        return list(dict.fromkeys([*self.ids, *self.static_cat, *self.static_real]))

    @property
    def inputs(self) -> list[str]:
        """The covariates that come from the table, the ids aside."""
        names = (name for block in BLOCKS for name in getattr(self, block))
        return [name for name in names if name not in self.calendar and name not in self.ids]

    @property
    def source_columns(self) -> list[str]:
        """The columns that `load_like` reads; empty when their names are not fixed, as in the wide layouts."""
        time = self.reading.get("time", self.time)
        time = [time] if isinstance(time, str) else time
        if self.reading.get("layout", "long") != "long" or any(name.startswith("unnamed") for name in time):
            return []
        return list(dict.fromkeys([*self.ids, *time, self.target, *self.inputs]))

    def cardinality(self, name: str) -> int:
        """How many codes a categorical covariate has, 0 included."""
        return len(self.categories[name]) + 1

    def to_json(self) -> dict[str, Any]:
        return _FORMAT.marked({**vars(self), "timeline": asdict(self.timeline)})

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Schema":
        fields = _FORMAT.upgraded(content)
        return cls(timeline=Timeline(**fields.pop("timeline")), **fields)
