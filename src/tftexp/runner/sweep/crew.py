"""Several drivers on one study. A roster in the study says which are alive, and each renews its lease there.

Every write is a transaction that first finds its driver on the roster. So one that was struck off, because it was
silent for the length of its lease, can never write again.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field

import optuna

from tftexp.errors import InputError
from tftexp.files import Format
from tftexp.runner.sweep import optuna_internals
from tftexp.runner.sweep.storage import STORAGE_ERRORS

POLL_S = 0.25
_KEY, _FORMAT = "tftexp:roster", Format("The study's roster")
_RENEWALS_PER_LEASE = 6


class Displaced(Exception):
    """This driver's lease has run out, so its trials may be another's by now."""


@dataclass
class Roster:
    leases: dict[str, float] = field(default_factory=dict)
    """When each driver's lease ends, by the database's clock."""
    idle: list[str] = field(default_factory=list)
    """Those that have no trial, and nothing left to send to MLflow."""
    turn: str | None = None
    """The one that is preparing or finishing."""
    total: int = 0
    """The sweep's number of trials, as the latest driver to join has it."""
    finished: int | None = None
    """The number of trials that had ended when a driver last finished the sweep."""

    def keep(self, names: set[str]) -> None:
        self.leases = {name: end for name, end in self.leases.items() if name in names}
        self.idle = [name for name in self.idle if name in names]
        self.turn = self.turn if self.turn in names else None


class Crew:
    def __init__(self, study: optuna.Study, lease_s: float) -> None:
        database = optuna_internals.database_of(study)
        if database is None or database.engine.name not in ("sqlite", "postgresql"):
            raise InputError("`join` needs the study in SQLite, on one machine, or in PostgreSQL. Name such a storage.")
        self.name, self._latest = secrets.token_hex(3), Roster()
        self._study, self._lease_s = study, lease_s
        self._inside = threading.local()
        self._renewed_at = 0.0
        self._struck_off, self._leaving = threading.Event(), threading.Event()

    @property
    def roster(self) -> Roster:
        """That of the open transaction, or else of the last one."""
        return getattr(self._inside, "roster", None) or self._latest

    @property
    def holds_lease(self) -> bool:
        """By this machine's clock, without asking the database."""
        return not self._struck_off.is_set() and time.time() < self._renewed_at + self._lease_s

    @property
    def others_at_work(self) -> bool:
        return bool(self.roster.leases.keys() - {self.name, *self.roster.idle})

    def check(self) -> None:
        if self._struck_off.is_set():
            raise Displaced

    @contextmanager
    def joined(self) -> Iterator[None]:
        with self.transaction(vouched=True):
            pass
        heart = threading.Thread(target=self._renew, name="tftexp-lease", daemon=True)
        heart.start()
        try:
            yield
        finally:
            self._leaving.set()
            heart.join(self._lease_s)
            with suppress(Displaced, *STORAGE_ERRORS), self.transaction() as roster:
                roster.keep(roster.leases.keys() - {self.name})

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until no other driver is preparing or finishing."""
        while True:
            with self.transaction() as roster:
                roster.turn = roster.turn or self.name
            if roster.turn == self.name:
                break
            time.sleep(POLL_S)
        yield
        with self.transaction() as roster:
            roster.turn = None

    @contextmanager
    def transaction(self, vouched: bool = False) -> Iterator[Roster]:
        """Changes to the roster are stored with all else. With `vouched`, this driver need not be on it yet."""
        if (outer := getattr(self._inside, "roster", None)) is not None:
            yield outer
            return
        started, (storage, study_id) = time.time(), optuna_internals.storage_of(self._study)
        try:
            with optuna_internals.transaction(self._study, idle_limit_s=self._lease_s / 2) as now:
                stored = storage.get_study_system_attrs(study_id).get(_KEY)
                roster = self._inside.roster = Roster(**_FORMAT.upgraded(stored)) if stored else Roster()
                if self.name not in roster.leases and not vouched:
                    raise Displaced
                if roster.leases.get(self.name, now) < now:  # What has held this driver up may have held all up.
                    roster.leases = dict.fromkeys(roster.leases, now + self._lease_s)
                roster.leases[self.name] = now + self._lease_s
                roster.keep({name for name, end in roster.leases.items() if end > now})
                yield roster
                storage.set_study_system_attr(study_id, _KEY, _FORMAT.marked(asdict(roster)))
        except STORAGE_ERRORS as error:
            if time.time() - started < self._lease_s / 2:
                raise
            raise Displaced from error
        finally:
            self._inside.roster = None
        self._latest, self._renewed_at = roster, started

    def _renew(self) -> None:
        while not self._leaving.wait(self._lease_s / _RENEWALS_PER_LEASE):
            try:
                with suppress(*STORAGE_ERRORS), self.transaction():
                    pass
            except Displaced:
                self._struck_off.set()
                return
