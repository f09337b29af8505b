"""Which of a render's writes commit. One that is rolled back fires no trigger, yet the page may show it."""

import re
from typing import Any, Literal
from weakref import WeakKeyDictionary, WeakSet

from unstale.recording.log import Query

# Of a connection, before a statement. With "implicit", the driver begins a transaction for it.
State = Literal["autocommit", "implicit", "open", "failed"]

_STEP = re.compile(
    r"(?:^|;|\*/)\s*+(?:(?P<begin>begin|start)|(?P<commit>commit|end)|(?P<rollback>rollback|abort))\b"
    r"|(?:^|[;()]|\*/)\s*+(?:insert|update|delete|merge|truncate)\b",
    re.I,
)


def libpq_state(conn: Any) -> State:
    """For psycopg and psycopg2."""
    if status := conn.info.transaction_status:
        return "open" if status < 3 else "failed"
    return "autocommit" if conn.autocommit else "implicit"


class Transactions:
    def __init__(self) -> None:
        self._young: WeakSet[object] = WeakSet()
        self._writes: WeakKeyDictionary[object, list[Query]] = WeakKeyDictionary()

    def is_young(self, connection: object) -> bool:
        """Whether the connection has been outside a transaction at some point in this render."""
        return connection in self._young

    def see(self, connection: object, state: State) -> None:
        if state in ("autocommit", "implicit"):
            self._young.add(connection)
        if state != "open":
            self.end(connection, committed=False)  # if it had committed, we would have seen that

    def end(self, connection: object, *, committed: bool) -> None:
        """Settles the connection's pending writes.

        A rollback to a savepoint marks all of them uncommitted.
        """
        for query in self._writes.pop(connection, ()):
            query.uncommitted = not committed

    def commit(self, connection: object, state: State) -> None:
        self.end(connection, committed=state == "open")

    def follow(self, connection: object, state: State, query: Query) -> None:
        self.see(connection, state)
        if len(query.statements) == 1 and query.sql[:7].lower() == "select " and ";" not in query.sql:
            return
        inside = state != "autocommit"
        steps = [step.lastgroup for step in _STEP.finditer(query.sql)]
        if None not in steps and any(statement.kind == "write" for statement in query.statements):
            steps.append(None)  # a write that `_STEP` missed, since it came after a comment
        for step in steps:
            if step in ("commit", "rollback"):
                self.end(connection, committed=step == "commit")
            elif step == "begin":
                inside = True
            elif inside:
                query.uncommitted = True
                self._writes.setdefault(connection, []).append(query)
