"""What operators do to every table of a database, and so to ours."""

from time import sleep

# It goes with the damage, in one transaction, so that the log is sure to lose or miss a change.
WRITE = "update authors set name = left(md5(random()::text), 8)"
ROLES = "create role keeper; create role stranger"


def for_ours(kind, statement):
    """SQL that runs the statement for each of our tables, or each of our functions."""
    ours = {
        "table": "select oid::regclass::text from pg_class where relkind = 'r' and relnamespace",
        "function": "select oid::regprocedure::text from pg_proc where pronamespace",
    }[kind]
    return f"""do $$ declare name text; begin for name in {ours} = 'unstale'::regnamespace
               loop execute format('{statement}', name); end loop; end $$"""


# A superuser's trigger could log whatever befell the grants. This is how a plain role's install looks.
PLAIN_OWNER = f"""alter schema unstale owner to keeper; {for_ours("table", "alter table %s owner to keeper")};
                  {for_ours("function", "alter function %s owner to keeper")}"""


class Damage:
    def __init__(self, databases):
        self._databases, self._alter = databases, databases.alter

    @property
    def faults(self):
        return [self.truncate_ours, self.delete_ours, self.restore_ours, self.reown_ours, self.regrant_ours]

    def truncate_ours(self, rng):
        self._empty(rng, "truncate %s")

    def delete_ours(self, rng):
        self._empty(rng, "delete from %s")

    def restore_ours(self, rng):
        """An old dump of the data, into tables that may have been emptied first."""
        primary = self._databases.primary
        primary.run("pg_dump", "-d", primary.url(), "--data-only", "-n", "unstale", "-f", "ours.sql")
        sleep(rng.uniform(0.5, 2))
        if rng.random() < 0.5:
            self._alter(f"{WRITE}; {for_ours('table', 'truncate %s')}")
        primary.run("psql", "-X", "-d", primary.url(), "-v", "ON_ERROR_STOP=1", "-f", "ours.sql")

    def reown_ours(self, rng):
        harm, cure = (for_ours("table", f"alter table %s owner to {role}") for role in ("stranger", "keeper"))
        self._harm(rng, harm, cure)

    def regrant_ours(self, rng):
        what = rng.choice(["all tables in schema unstale", "schema unstale"])
        self._harm(rng, f"revoke all on {what} from keeper, public", f"grant all on {what} to keeper")

    def _empty(self, rng, statement):
        ours = rng.choice([statement % "unstale.log", for_ours("table", statement)])
        self._alter(f"{WRITE}; {ours}")
        sleep(rng.uniform(0.5, 2))

    def _harm(self, rng, harm, cure):
        """It is undone before any worker can see it, or after a while, or left for `install`."""
        self._alter(PLAIN_OWNER)
        sleep(rng.uniform(1, 2))
        ending = rng.choice(["at once", "later", "never"])
        self._alter(f"{harm}; {WRITE}; {cure if ending == 'at once' else ''}")
        sleep(rng.uniform(0.5, 3))
        if ending == "later":
            self._alter(cure)
