-- Sets when a page is next due for a spot check, if that very page is still there.
local page = KEYS[OWN_KEYS]
local plan_id, id, due = unpack(ARGV)
local stored = header(page)
if stored.id ~= id or stored.token ~= redis.call('HGET', state, 'token') then return 0 end
redis.call('SETRANGE', page, RECALLS_OFFSET, recalls(plan_id))
redis.call('SETRANGE', page, DUE_OFFSET, due)
return 1
