"""`unstale install` and `unstale uninstall`."""

import click

from unstale import capture
from unstale.capture.watches import left_out
from unstale.cli.common import console, map_option
from unstale.config import Map, database_url

LEFT_OUT = (
    "left out, since another role owns them: {tables}. A page that reads one is not cached."
    " To include them, install as a member of that role"
)
BACKUP_ROLE = (
    "role {role} can read your tables but not ours, so its pg_dump would fail. If it makes backups, run:"
    " grant usage on schema {schema} to {role}; grant select on all tables in schema {schema} to {role}"
)

sql_option = click.option(
    "--sql", "as_sql", is_flag=True, help="Print a script for psql, and change nothing."
)


@click.command()
@map_option
@sql_option
def install(config: Map, as_sql: bool) -> None:
    """Add the change log and the triggers that the map needs.

    Run it again after changing the map or migrating the database. It does only what is missing, repairs
    what is damaged, and removes the triggers that are no longer needed.
    """
    with capture.connect(database_url()) as conn:
        skipped = [] if as_sql else left_out(conn, config)  # a script may be run by another role
        watches = capture.map_watches(conn, config, without=skipped)
        done = None
        if as_sql:
            click.echo(capture.install_sql(conn, config.name, watches).encode(), nl=False)
        elif not (done := capture.install(conn, config.name, watches, tell=console.print)):
            console.print("already up to date")
        if skipped:
            click.echo(LEFT_OUT.format(tables=", ".join(skipped)), err=True)
        for role, read_only in capture.backup_roles(conn, config.name, watches).items():
            # A role that can write is most likely the site's own, so mention it only when something changes.
            if read_only or done or as_sql:
                click.echo(BACKUP_ROLE.format(role=role, schema=config.name), err=True)


@click.command()
@map_option
@sql_option
def uninstall(config: Map, as_sql: bool) -> None:
    """Remove the triggers and the change log. Stop the workers first."""
    if as_sql:
        click.echo(capture.uninstall_sql(config.name).encode(), nl=False)
        return
    with capture.connect(database_url()) as conn:
        if not capture.uninstall(conn, config.name, tell=console.print):
            console.print("nothing is installed")
