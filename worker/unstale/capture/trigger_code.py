"""The PL/pgSQL of a trigger. Read sql/install/capture.sql first: its rules hold for the SQL here too."""

import msgspec

from unstale.capture.column_types import ALL_SETTINGS, Comparison
from unstale.capture.schema import lock_key, short_hash
from unstale.capture.trigger import BULK_GRACE, BULK_ROWS, MAX_BYTES, UNWATCHED, Trigger, function_name
from unstale.compiler.fields import field_sql, split_field
from unstale.postgres.quoting import dollar_quoted, identifier, literal
from unstale.postgres.templates import render

EQUALS = "operator(pg_catalog.=)"
CHUNK_ID = "pg_catalog.pg_column_toast_chunk_id"  # where a long value is stored, or NULL for a short one
HAS_CHUNK_IDS = "current_setting('server_version_num')::integer >= 170000"

# Comparing bytes is right for every type, where equality fails for json and misses 1.0 to 1.00 or a to A.
# The other two ways take a third of the time.
ONE_IS_NULL = "coalesce({0}, {1}) is not null"  # given that not both have a value
DIFFERS: dict[Comparison, str] = {
    "bytes": "pg_catalog.record_image_ne(row({0}), row({1}))",
    "value": "coalesce({0} operator(pg_catalog.<>) {1}, " + ONE_IS_NULL + ")",
    "text": 'coalesce({0} operator(pg_catalog.<>) {1} collate pg_catalog."C", ' + ONE_IS_NULL + ")",
}


def watch_sql(schema: str, trigger: Trigger) -> str:
    """A PL/pgSQL block that installs the trigger, and does nothing where it is already in order."""
    version = short_hash(capture(schema, trigger, chunk_ids=False), repr(trigger))
    trigger = msgspec.structs.replace(trigger, version=version)
    prefix = f"{schema}_{short_hash(schema, trigger.table)}"
    # A type that we do not know needs every setting. Its text may depend on the path too, as regclass's does.
    pinned = set(trigger.settings) == ALL_SETTINGS
    settings = [*trigger.settings, *["set search_path = pg_catalog, pg_temp"] * pinned]
    older, newer = (
        dollar_quoted(capture(schema, trigger, chunk_ids=chunk_ids), "capture") for chunk_ids in (False, True)
    )
    return render(
        "install/watch.sql",
        schema,
        table_text=literal(trigger.table),
        name=literal(function_name(schema, trigger.table)),
        description=literal(msgspec.json.encode(trigger).decode()),
        settings=literal(" ".join(settings)),
        setting_count=len(settings),
        pinned=literal(pinned),
        code=older if older == newer else f"case when {HAS_CHUNK_IDS} then {newer} else {older} end",
        functions=functions(schema, trigger),
        unwatched=literal(UNWATCHED),
        row_trigger=literal(f"{prefix}_rows"),
        truncate_trigger=literal(f"{prefix}_truncate"),
    )


def functions(schema: str, trigger: Trigger) -> str:
    """A row for each function: its arguments, its result and its body. `code` is what `capture` makes.

    A session compiles a trigger's function once for each partition, and a function of rows once for each of
    their types. So a partition's trigger is small: it strips its rows of their type, and passes them to a
    function that all share. That returns true where it needs the type, and then gets the rows as they are.
    """
    if not trigger.shared:
        return "('', 'trigger', code)"
    forward = render(
        "install/capture_partition.sql",
        function=f"{identifier(schema)}.{function_name(schema, trigger.table)}",
        version=trigger.version,
        went_unlogged=went_unlogged(schema),
    )
    return (
        f"('', 'trigger', {dollar_quoted(forward, 'forward')}),"
        f" ('typed record', 'record', 'begin return typed; end -- Version {trigger.version}'),"
        " ('old record, new record, tg_op text, tg_relid oid, typed boolean', 'boolean', code)"
    )


def capture(schema: str, trigger: Trigger, *, chunk_ids: bool) -> str:
    log = identifier(schema, "log")
    counter = literal(f"unstale.{function_name(schema, trigger.table)}")
    captured = {split_field(field)[0] for field in trigger.fields}
    captured_flags = [f"changed[{n}]" for n, name in enumerate(trigger.compared, 1) if name in captured]
    return render(
        "install/capture.sql",
        schema,
        table_text=literal(trigger.table),
        version=literal(trigger.version),
        update=render(
            "install/capture_update.sql",
            compare=compare(trigger, chunk_ids=chunk_ids),
            leave=leave(trigger),
            before=values(trigger, "old"),
        ),
        before=values(trigger, "old"),
        after=values(trigger, "new"),
        captured_changed=" or ".join(captured_flags) or "false",
        replanned=literal(replanned(trigger)),
        need_row_type=need_row_type(trigger),
        columns_are_listed=literal(trigger.ignored is None),
        too_long=longer("pg_catalog.concat(before, after)", MAX_BYTES),
        half_too_long=longer("coalesce(before, after)", MAX_BYTES // 2),
        bulk_rows=BULK_ROWS,
        count_bulk=render(
            "install/capture_bulk.sql", bulk_counter=counter, bulk_rows=BULK_ROWS, bulk_grace=BULK_GRACE
        ),
        logged_whole_table=f"pg_catalog.current_setting({counter}, true) {EQUALS} '{BULK_GRACE}'",
        insert_no_row=render("install/capture_no_row.sql", schema),
        log_is_hidden=f"pg_catalog.row_security_active({literal(log)}::pg_catalog.regclass)",
        went_unlogged=went_unlogged(schema),
        doorbell_lock=lock_key(schema, "doorbell"),
    )


def longer(text: str, limit: int) -> str:
    """SQL for whether the text is over `limit` bytes. It also fails on bytes that are not valid in UTF-8."""
    return f"(pg_catalog.octet_length(pg_catalog.convert_to({text}, 'UTF8')) operator(pg_catalog.>) {limit})"


def went_unlogged(schema: str) -> str:
    return f"pg_catalog.pg_try_advisory_xact_lock_shared(pg_catalog.hashtext({literal(schema)}), 1)"


def need_row_type(trigger: Trigger) -> str:
    return "if not typed then return true; end if;" if trigger.shared else ""


def compare(trigger: Trigger, *, chunk_ids: bool) -> str:
    """Statements that set `changed`. Most rows have no long value, so one test for that comes first."""
    long = [name for name, way in trigger.compared.items() if way != "value" and chunk_ids]
    if not long:
        return f"changed := {flags(trigger)};"
    return (
        f"if coalesce({', '.join(f'{CHUNK_ID}(old.{identifier(name)})' for name in long)}) is null then\n"
        f"  changed := {flags(trigger)};\nelse\n  changed := {flags(trigger, frozenset(long))};\nend if;"
    )


def leave(trigger: Trigger) -> str:
    """Statements for an update that sets no flag. They end the trigger if no watched column has changed."""
    if trigger.ignored is None:
        return "return nothing;"
    return render(
        "install/capture_later.sql",
        table_text=literal(trigger.table),
        commas="," * (len(trigger.compared) + len(trigger.ignored)),
        need_row_type=need_row_type(trigger),
        undo_ignored=" ".join(f"new.{name} := old.{name};" for name in map(identifier, trigger.ignored)),
    )


def replanned(trigger: Trigger) -> str:
    """The flags and values as dynamic SQL, which is planned anew each time.

    The inner selects use bare column names. If a column is dropped, `old.title` alone would call title(old).
    """
    columns = ", ".join(map(identifier, trigger.compared))
    return (
        f"select case when $3 {EQUALS} 'UPDATE' then {flags(trigger)} end,"
        f" case when $3 {EQUALS} any ('{{UPDATE,DELETE}}') then {values(trigger, 'old')} end,"
        f" case when $3 {EQUALS} any ('{{UPDATE,INSERT}}') then {values(trigger, 'new')} end"
        f' from (select {columns} from (select ($1).*) as " ") as old,'
        f' (select {columns} from (select ($2).*) as " ") as new'
    )


def flags(trigger: Trigger, long: frozenset[str] = frozenset()) -> str:
    """SQL for the array of changed flags. A column in `long` is not read if its value has not moved."""
    tests = []
    for name, way in trigger.compared.items():
        old, new = f"old.{identifier(name)}", f"new.{identifier(name)}"
        test = DIFFERS[way].format(old, new)
        if name in long:
            test = f"case when {CHUNK_ID}({old}) {EQUALS} {CHUNK_ID}({new}) then false else {test} end"
        tests.append(test)
    return f"array[{', '.join(tests)}]::boolean[]"


def values(trigger: Trigger, record: str) -> str:
    """SQL for the logged values, as one row cast to text.

    That calls only the types' output functions. Casting each field could run a user's cast with our rights.
    """
    return f"row({', '.join(field_sql(field, record) for field in trigger.fields)})::pg_catalog.text"
