-- Appends a change to the log, in the writer's transaction. It must never fail the write.
--
-- It runs as its owner, but with the writer's search path, since pinning another is slow. So each function,
-- operator, type and collation names its schema, and nothing implies an operator as IN or IS DISTINCT FROM do.
-- PL/pgSQL sets up an expression again in each transaction that reaches it, so a usual write reaches few.
declare
  changed boolean[];
  before pg_catalog.text;
  after pg_catalog.text;
  nothing boolean;  -- to return: even NULL is an expression
begin
  -- A migration can break whatever names a column, or the log, so that is all guarded. The guard only reads:
  -- a write in it would take a transaction id for each row.
  begin
    if (tg_op operator(pg_catalog.=) 'UPDATE')
       and (pg_catalog.pg_stat_get_xact_tuples_updated(tg_relid) operator(pg_catalog.<=) {{bulk_rows}}) then
      {{update}}
    elsif {{logged_whole_table}} then
      return nothing;
    else
      if tg_op operator(pg_catalog.=) 'INSERT' then
        after := {{after}};
      elsif tg_op operator(pg_catalog.=) 'DELETE' then
        before := {{before}};
      elsif tg_op operator(pg_catalog.=) 'UPDATE' then
        {{update}}
      end if;
      {{count_bulk}}
    end if;
    {{insert_no_row}}
    -- One test for all that is rare. Most updates leave the captured values alone, and `before` serves for both.
    if {{captured_changed}} or {{log_is_hidden}} or {{half_too_long}} then
      if changed is not null then
        after := {{after}};
      end if;
      if {{log_is_hidden}} or {{too_long}} then
        raise program_limit_exceeded;
      end if;
    end if;

  -- The same again, a step at a time.
  exception when others then
    if {{logged_whole_table}} then
      return nothing;
    end if;
    {{need_row_type}}
    -- A session keeps the plans that it made before a column's type changed. EXECUTE plans afresh.
    begin
      execute {{replanned}} into changed, before, after using old, new, tg_op;
      if (false operator(pg_catalog.=) all (changed)) and {{columns_are_listed}} then
        return nothing;
      elsif {{too_long}} then
        raise program_limit_exceeded;
      end if;
    exception when others then
      before := null;
      after := null;
    end;
    {{count_bulk}}
    -- If the log is gone or closed to us, let the write pass: the worker sees that in the catalog, and caches
    -- nothing.
    begin
      {{insert_no_row}}
      if {{log_is_hidden}} then
        raise insufficient_privilege;
      end if;
    exception when syntax_error_or_access_rule_violation or invalid_schema_name then
      -- The log may be repaired before this commits. The lock tells the worker to wait: see unlogged.sql.
      perform {{went_unlogged}};
      return nothing;
    end;
  end;

  insert into {{schema}}.log (at, relation, version, changed, before, after)
  values (pg_catalog.clock_timestamp(), {{table_text}}, {{version}}, changed, before,
          coalesce(after, case when changed is not null then before end));

  -- The worker holds this lock while it sleeps. NOTIFY would make PREPARE TRANSACTION fail.
  if not pg_catalog.pg_try_advisory_xact_lock_shared({{doorbell_lock}}) then
    if pg_catalog.current_setting('max_prepared_transactions') operator(pg_catalog.=) '0' then
      notify {{schema}};
    end if;
  end if;
  return nothing;
end
