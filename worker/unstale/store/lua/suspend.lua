-- Stops a plan's pages from being served or stored. The plan itself stays until its pages are gone,
-- so a worker that dies midway leaves the next one enough to finish.
local counter, id = advance(), unpack(ARGV, 3)
if not counter then return nil end

redis.call('HDEL', state, 'token:' .. id, 'since:' .. id)
redis.call('HINCRBY', state, 'suspensions', 1)
redis.call('DEL', KEYS[OWN_KEYS])
return {counter}
