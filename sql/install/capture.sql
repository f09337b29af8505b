-- Appends a change to the log, in the writer's transaction. It must never fail the write.
declare
  changed boolean[];
  before text;
  after text;
begin
  -- This transaction has already logged "any row may have changed".
  if current_setting({{bulk_counter}}, true) = '{{bulk_grace}}' then
    return null;
  end if;

  -- A migration can break whatever names a column, so that is all guarded. The guard only reads:
  -- a write in it would take a transaction id for each row.
  begin
    if tg_op = 'UPDATE' then
{{compare}}
      before := {{before}};
      after := {{after}};
    elsif tg_op = 'INSERT' then
      after := {{after}};
    elsif tg_op = 'DELETE' then
      before := {{before}};
    end if;
    -- convert_to also refuses bytes that the worker could not read.
    if octet_length(convert_to(concat(before, after), 'UTF8')) > {{max_bytes}} then
      before := null;
      after := null;
    end if;
  exception when others then
    -- A session keeps the plans that it made before a column's type changed. EXECUTE plans afresh.
    begin
      execute {{replanned}} into changed, before, after using old, new, tg_op;
      if false = all (changed) and {{columns_are_listed}} then
        return null;
      end if;
      if octet_length(convert_to(concat(before, after), 'UTF8')) > {{max_bytes}} then
        raise program_limit_exceeded;
      end if;
    exception when others then
      before := null;
      after := null;
    end;
  end;

  -- Row triggers fire once their statement is over, so its size is known from the first row on. These
  -- counts can include the session's last few transactions, so the first rows are logged regardless.
  if greatest(pg_stat_get_xact_tuples_inserted(tg_relid), pg_stat_get_xact_tuples_updated(tg_relid),
              pg_stat_get_xact_tuples_deleted(tg_relid)) > {{bulk_rows}} then
    if set_config({{bulk_counter}}, (concat(0, current_setting({{bulk_counter}}, true))::integer + 1)::text,
                  true) = '{{bulk_grace}}' then
      before := null;
      after := null;
    end if;
  end if;

  -- If the log is gone or closed to us, let the write pass: the worker sees that in the catalog, and caches
  -- nothing. We try with no row, since guarding the real INSERT would take a transaction id for each. The
  -- lock that this takes holds off any ALTER or DROP until we are done.
  begin
    insert into {{schema}}.log (at, relation, version, changed, before, after)
    select clock_timestamp(), {{table_text}}, {{version}}, changed, before, after where false;
    if row_security_active({{log_text}}::regclass) then
      raise insufficient_privilege;
    end if;
  exception when syntax_error_or_access_rule_violation or invalid_schema_name then
    -- The log may be repaired before this commits. The lock tells the worker to wait: see unlogged.sql.
    perform pg_try_advisory_xact_lock_shared(hashtext({{schema_name}}), 1);
    return null;
  end;
  insert into {{schema}}.log (at, relation, version, changed, before, after)
  values (clock_timestamp(), {{table_text}}, {{version}}, changed, before, after);

  -- The worker holds this lock while it sleeps. NOTIFY would make PREPARE TRANSACTION fail.
  if not pg_try_advisory_xact_lock_shared({{doorbell_lock}}) then
    if current_setting('max_prepared_transactions') = '0' then
      notify {{schema}};
    end if;
  end if;
  return null;
end
