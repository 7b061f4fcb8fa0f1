"""Open a study's storage, as its only driver or as one of several."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import optuna
import sqlalchemy
from optuna.storages import BaseStorage, RDBStorage

from tftexp.errors import InputError
from tftexp.files import lock_file, locked, taken
from tftexp.redaction import redact
from tftexp.text import format_list

RESTORE = "Restore it from a copy, or start in a new folder. The results and models in this one stay usable."
STORAGE_ERRORS = (optuna.exceptions.StorageInternalError, sqlalchemy.exc.SQLAlchemyError)
_SCHEMA_LOCK = int.from_bytes(b"tftexp")
_ADVISORY_LOCKS = {
    "postgresql": "SELECT pg_try_advisory_lock{shared}(:key)",
    "mysql": "SELECT GET_LOCK(:key, 0)",
    "mariadb": "SELECT GET_LOCK(:key, 0)",
}


def create_sqlite(path: Path, create: Callable[[str], object]) -> None:
    """Have `create(uri)` build a missing database aside, so that neither a kill nor a rival sees half a schema."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        return
    with locked(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
                create(sqlite_uri(Path(scratch, "new.db")))
                Path(scratch, "new.db").replace(path)


def check_database(uri: str, table: str, what: str, *, may_be_empty: bool = True) -> None:
    """Optuna and MLflow add their tables to any database that they open. `table` is one that marks it as theirs."""
    tables = sqlalchemy.inspect(sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)).get_table_names()
    if table not in tables and (tables or not may_be_empty):
        holds = f"It has the tables {format_list(tables)}" if tables else "It is empty"
        raise InputError(f"{redact(uri)} is not {what}. {holds}, and was left as it is. Name another database.")


def sqlite_uri(path: Path) -> str:
    if "?" in str(path):
        raise InputError(f"SQLite cannot be opened under a path with a question mark: {path}. Choose another folder.")
    return f"sqlite:///{path}"


@contextmanager
def open_storage(storage: str | BaseStorage, study_name: str, shared: bool = False) -> Iterator[BaseStorage]:
    if isinstance(storage, str):
        storage = _connect(storage)
    if not isinstance(storage, RDBStorage):
        yield storage
        return
    url = storage.engine.url
    what = f"the study '{study_name}' in {redact(url.render_as_string())}"
    digest = hashlib.sha256(study_name.encode()).digest()
    try:
        if url.get_backend_name() == "sqlite" and url.database:
            path = Path(url.database).with_name(f".{Path(url.database).name}.{digest.hex()[:8]}.lock")
            with lock_file(path, what, shared=shared, required=True):
                yield storage
        elif query := _ADVISORY_LOCKS.get(url.get_backend_name()):
            with storage.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.detach()  # Closing it then ends the session, and the lock with it.
                query = query.format(shared="_shared" if shared else "")
                if not connection.scalar(sqlalchemy.text(query), {"key": int.from_bytes(digest[:7])}):
                    raise InputError(taken(what))
                yield storage
        else:
            yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def _connect(uri: str) -> RDBStorage:
    try:
        url = sqlalchemy.make_url(uri)
        if url.get_backend_name() != "sqlite":
            with _schema_lock(url):
                return RDBStorage(uri, engine_kwargs={"pool_pre_ping": True})
        if url.database in (None, "", ":memory:"):
            raise InputError("An in-memory study cannot be resumed. Leave the storage out, or name a file.")
        create_sqlite(Path(str(url.database)).absolute(), lambda new: RDBStorage(new).engine.dispose())
        check_database(uri, "studies", "an Optuna storage")
        return RDBStorage(uri, engine_kwargs={"connect_args": {"timeout": 60}})
    except ImportError as error:
        raise InputError(
            f"The storage {redact(uri)} needs a database driver: {error.__cause__ or error}. "
            "For PostgreSQL, install tftexp's `postgres` extra."
        ) from None
    except (sqlalchemy.exc.SQLAlchemyError, OSError, RuntimeError) as error:
        cause = redact(str(error).splitlines()[0])
        if is_damage(cause):
            raise InputError(f"The study's database {redact(uri)} is damaged ({cause}). {RESTORE}") from None
        where = "the path and its permissions" if uri.startswith("sqlite") else "the URL and the server"
        raise InputError(f"Cannot open the storage {redact(uri)}: {cause}. Check {where}.") from None


@contextmanager
def _schema_lock(url: sqlalchemy.URL) -> Iterator[None]:
    """Drivers that start together on an empty database would all create its tables."""
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
        if url.get_backend_name() == "postgresql" and not _has_schema(connection):
            connection.exec_driver_sql(f"SELECT pg_advisory_lock({_SCHEMA_LOCK})")
        yield


def _has_schema(connection: sqlalchemy.Connection) -> bool:
    """Optuna stamps a new database last."""
    has_table = sqlalchemy.inspect(connection).has_table("alembic_version")
    return has_table and bool(connection.exec_driver_sql("SELECT count(*) FROM alembic_version").scalar())


def is_damage(cause: str) -> bool:
    return "disk image is malformed" in cause or "not a database" in cause
