-- Returns the milliseconds for which readers would go on serving that very page, if the worker stopped now. The page
-- and the confirmation are read in one script: read apart, the confirmation might follow the page's drop.
local page, route = unpack(KEYS, OWN_KEYS)
local found, route_token = header(page), redis.call('GET', route) or ''
if found.id ~= ARGV[1] or found.token ~= redis.call('GET', live) then return 0 end
if found.route_token ~= route_token:sub(1, TOKEN_LENGTH) then return 0 end

local kept, confirmed = redis.call('PTTL', page), redis.call('PTTL', live)
return confirmed < 0 and kept or math.min(kept, confirmed) -- with max_staleness off, a confirmation lasts
