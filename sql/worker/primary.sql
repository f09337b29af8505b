-- The mark that tells our history from others, and how far the WAL has come. The mark is a new one at the
-- start, and after anyone else has set the sequence.
select case when last_value = {{mark}} then last_value else setval({{sequence}}, {{new_mark}}) end,
       pg_current_wal_insert_lsn() - '0/0'
from {{schema}}.history
