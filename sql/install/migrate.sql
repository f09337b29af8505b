-- Not IF NOT EXISTS, which demands the right to create schemas even when this one is there.
if to_regnamespace({{schema_text}}) is null then
  create schema {{schema}};
end if;
if to_regclass({{schema_text}} || '.migrations') is null then
  create table {{schema}}.migrations (number integer, name text, applied timestamptz default now());
  alter table {{schema}}.migrations replica identity full;
end if;
if exists (select from {{schema}}.migrations where number > {{latest}}) then
  raise 'schema % was installed by a newer unstale. Upgrade this one', {{schema_text}};
end if;
-- A schema-only dump has the tables and an empty ledger, so each migration must bear running again.
if not exists (select from {{schema}}.migrations where number = {{number}}) then
{{migration}}
  insert into {{schema}}.migrations (number, name) values ({{number}}, {{name}});
  raise info 'applied migration %', {{name}};
end if;
