-- Row triggers fire once their statement is over, so its size is known from the first row on. These
-- counts can include the session's last few transactions, so the first rows are logged regardless.
if greatest(pg_catalog.pg_stat_get_xact_tuples_inserted(tg_relid), pg_catalog.pg_stat_get_xact_tuples_updated(tg_relid),
            pg_catalog.pg_stat_get_xact_tuples_deleted(tg_relid)) operator(pg_catalog.>) {{bulk_rows}} then
  if pg_catalog.set_config({{bulk_counter}}, (
       pg_catalog.concat(0, pg_catalog.current_setting({{bulk_counter}}, true))::integer operator(pg_catalog.+) 1
     )::pg_catalog.text, true) operator(pg_catalog.=) '{{bulk_grace}}' then
    changed := null;
    before := null;
    after := null;
  end if;
end if;
