-- Every watched write inserts here, so nothing about this table may refuse a row or make writers wait
-- for each other: no key, no index, no constraint. No sequence either, which would move lastval().
create table if not exists {{schema}}.log (
  at timestamptz,
  relation text,      -- the watched table's qualified name
  version text,       -- of the trigger function, which decides what the next three columns mean
  changed boolean[],  -- for an update: a flag for each watched column
  before text,        -- the captured values, as a row literal; with neither, any row may have changed
  after text
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
-- Without a replica identity, a publication of all tables would forbid DELETE and UPDATE.
alter table {{schema}}.log replica identity full;

-- A crash, a promotion or a restored base backup empties an unlogged table. That is how we notice them.
create unlogged table if not exists {{schema}}.canary (
  only_row boolean primary key default true check (only_row),
  value uuid not null default gen_random_uuid()
);

create table if not exists {{schema}}.worker (
  leader text,
  host text,
  expires timestamptz,
  clock timestamptz,
  positions jsonb not null default '{}',
  report jsonb not null default '{}'
);
alter table {{schema}}.worker replica identity full;
insert into {{schema}}.worker select where not exists (select from {{schema}}.worker);
