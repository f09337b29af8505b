-- Ends the lives of all of a route's pages.
local route, id = KEYS[OWN_KEYS], ARGV[1]
local route_token = redis.call('HGET', state, 'token:' .. id)
if not route_token then return end
redis.call('HINCRBY', state, 'recalls:' .. id, 1)
redis.call('SET', route, route_token .. recalls(id))
