set local synchronous_commit = off;
update {{schema}}.worker set expires = null where leader = {{me}} returning leader
