declare
  applied integer := 0;
  done text[] := '{}';
  item record;
  existing oid[] := array(select oid from pg_class where relnamespace = to_regnamespace({{schema_text}}));
  installer regrole := coalesce(  -- the first one, or null if that is us
    (select relowner from pg_class where relnamespace = to_regnamespace({{schema_text}}) and relname = 'log'),
    (select min(proowner) from pg_proc where pronamespace = to_regnamespace({{schema_text}})));
begin
  -- REVOKE ALL can take an owner's own rights. It needs them below, and may grant them back.
  for item in
    select name, owner::regrole from (
      select 1, 'schema ' || {{schema_text}}, nspowner, nspacl, acldefault('n', nspowner)
      from pg_namespace where nspname = {{schema_name}}
      union all
      select 2, format('table %s.%I', {{schema_text}}, relname), relowner, relacl, acldefault('r', relowner)
      from pg_class where oid = any (existing) and relname in ('migrations', 'log', 'canary', 'worker')
    ) as objects(rank, name, owner, held, initial)
    where not held @> initial[1] and pg_has_role(owner, 'usage') order by rank, name
  loop
    execute format('grant all on %s to %s', item.name, item.owner);
    raise info 'repaired: role % had lost its own rights on %', item.owner, item.name;
  end loop;
  -- Not IF NOT EXISTS, which demands the right to create schemas even when this one is there.
  if to_regnamespace({{schema_text}}) is null then
    create schema {{schema}};
  end if;
  if to_regclass({{schema_text}} || '.migrations') is null then
    create unlogged table {{schema}}.migrations (number integer, name text, applied timestamptz default now());
  end if;
  begin
    applied := ({{version}});
  exception when undefined_column or datatype_mismatch then  -- the ledger is repaired below
  end;
  if applied > {{latest}} then
    raise 'schema % was installed by a newer unstale. Upgrade this one', {{schema_text}};
  end if;
  -- A migration expects the tables that earlier ones made.
  if applied < {{latest}} and 4 > (select count(*) from pg_class where relnamespace = to_regnamespace({{schema_text}})
                                   and relname in ('migrations', 'log', 'canary', 'worker')) then
    applied := 0;
  end if;
  -- The first migration writes a row to `worker`. Were that logged, a publication of all tables would send
  -- it to subscribers, and they would stop for want of the table.
  if to_regclass({{schema_text}} || '.worker') is null and applied = 0 then
    create unlogged table {{schema}}.worker (leader text, host text, expires timestamptz, clock timestamptz,
      positions jsonb not null default '{}', report jsonb not null default '{}');
  end if;

  -- The ledger can be lost, so each migration must bear running again.
{{migrations}}
  if done <> '{}' then
    raise info 'applied migration %', array_to_string(done, ', ');
  end if;
  -- Our triggers run as the log's owner, who must not become a superuser because one has run this.
  for item in
    select oid::regclass as name from pg_class
    where relnamespace = to_regnamespace({{schema_text}}) and relkind in ('r', 'S') and oid <> all (existing)
      and relowner <> installer
  loop
    execute format('alter table %s owner to %s', item.name, installer);
  end loop;

  for repairs in 0..1000 loop
    select * into item from ({{damage}}) as damage limit 1;
    exit when not found;
    if item.problem = any (done) then
      raise '%, and role % could not repair that. Run this as a superuser', item.problem, current_user;
    end if;
    done := done || item.problem;
    begin
      execute coalesce(item.repair, {{last_migration}});
    exception when insufficient_privilege then  -- it comes up again, and is reported above
      continue;
    end;
    -- Giving a migration's functions to the log's owner is part of that migration.
    if applied = {{latest}} then
      raise info 'repaired: %', item.problem;
    end if;
  end loop;

  if (select max(number) from {{schema}}.migrations) is distinct from {{latest}} and applied = {{latest}} then
    raise info 'repaired: %.migrations was empty', quote_ident({{schema_name}});
  end if;
  insert into {{schema}}.migrations (number, name)
  select * from (values {{ledger}}) as known(number, name)
  where number not in (select number from {{schema}}.migrations where number is not null);
  if obj_description(({{schema_text}} || '.migrations')::regclass, 'pg_class') is distinct from 'At migration {{latest}}' then
    comment on table {{schema}}.migrations is 'At migration {{latest}}';
  end if;
  if (select count(*) from {{schema}}.worker) <> 1 then
    perform {{schema}}.reset_worker();
    raise info 'repaired: %.worker did not have one row', quote_ident({{schema_name}});
  end if;
end;
