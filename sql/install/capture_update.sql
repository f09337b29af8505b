{{compare}}
if false operator(pg_catalog.=) all (changed) then
  {{leave}}
end if;
before := {{before}};
