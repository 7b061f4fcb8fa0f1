"""Make a moved SQLite store find its files again. MLflow records their absolute paths, and cannot change them."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlparse

ARTIFACTS = "mlartifacts"
_LOCATIONS = {
    "experiments": ("artifact_location",),
    "runs": ("artifact_uri",),
    "logged_models": ("artifact_location",),
    "model_versions": ("source", "storage_location"),
}


def follow_move(database: Path) -> str | None:
    """Point at the folder beside the database whatever was in such a folder elsewhere. Return what to tell the user."""
    here = database.with_name(ARTIFACTS)
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        found = connection.execute(
            "SELECT artifact_location, run_uuid FROM experiments JOIN runs USING (experiment_id) "
            "WHERE artifact_location LIKE ? AND artifact_location != ?",
            (f"file:%/{ARTIFACTS}", here.as_uri()),
        ).fetchall()
        # A run's files beside the database show that they have come along, and were not put elsewhere on purpose.
        earlier = {old for old, run in found if (here / run).is_dir()}
        earlier = {old for old in earlier if Path(unquote(urlparse(old).path)).resolve() != here.resolve()}
        for old in earlier:
            for table, columns in _LOCATIONS.items():
                for column in columns:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                        {"old": old, "new": here.as_uri()},
                    )
    return f"The MLflow store has moved, so its runs now use the files in {here}." if earlier else None
