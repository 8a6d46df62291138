"""Submit runs in your own SQL transactions. `metadata` has the tables, for those who make them in migrations."""

from importlib.util import find_spec

if find_spec("sqlalchemy") is None:
    raise ModuleNotFoundError("perdure.sql needs SQLAlchemy: install perdure with its 'sql' extra.")

from perdure.producers.outbox import Outbox
from perdure.state.sql.app_tables import metadata

__all__ = ["Outbox", "metadata"]
