-- Notes that the site has failed to render a page again, if that very page is still there. lease.lua heeds it.
local page, lock = unpack(KEYS, OWN_KEYS)
if header(page).id ~= ARGV[1] or not intact() then return end
redis.call('SETRANGE', page, FAILED_OFFSET, struct.pack('>I4', now() / 1e6))
redis.call('HSET', state, 'retrying', lock)
