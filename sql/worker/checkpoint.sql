select json_build_object('leader', case when expires > now() then host end,
                         'clock', clock, 'positions', positions, 'report', report)::text
from {{schema}}.worker
