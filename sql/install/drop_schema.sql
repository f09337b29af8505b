-- No CASCADE: what others have put in the schema, or built on it, is not ours to drop.
if exists (select from pg_class where relnamespace = to_regnamespace({{schema_text}})
                                  and relname in ('log', 'canary', 'worker', 'migrations', 'history')) then
  if exists (select from pg_proc where pronamespace = to_regnamespace({{schema_text}})
                                   and starts_with(proname, 'capture_')) then
    raise 'triggers still write to the log in schema %. Uninstall again', {{schema_text}};
  end if;
  drop table if exists {{schema}}.log, {{schema}}.canary, {{schema}}.worker, {{schema}}.migrations;
  drop sequence if exists {{schema}}.history;
  drop function if exists {{schema}}.remove_canary(), {{schema}}.reset_worker(), {{schema}}.try_logging();
  drop schema {{schema}};
  raise info 'removed schema %', {{schema_text}};
end if;
