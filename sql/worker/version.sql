-- The last migration applied. A crash or a TRUNCATE empties the ledger, so its comment has the number too.
select coalesce(max(number), substring(obj_description(to_regclass({{schema_text}} || '.migrations'), 'pg_class')
                                       from '^At migration ([0-9]{1,4})$')::integer, 0)
from {{schema}}.migrations
