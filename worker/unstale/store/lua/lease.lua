-- Grants the right to render a page and store it, or says why not.
local page, lock, route = KEYS[7], KEYS[8], KEYS[9]
local id, holder, milliseconds, variants = unpack(ARGV)

if not intact() or redis.call('EXISTS', live) == 0 then return {'unconfirmed'} end
local token, route_token, plan, stamp, replayed =
  unpack(redis.call('HMGET', state, 'token', 'token:' .. id, 'plan:' .. id, 'stamp', 'replayed'))
if not plan then redis.call('HSET', state, 'reader:' .. FORMAT, now()) end -- for `status`
if not route_token then return {plan and 'untracked' or 'unknown-route', plan} end

-- Hits read this copy. Writing it here also brings it back after an eviction.
redis.call('SET', route, route_token)
local page_token, page_route_token = header(page)
if page_token == token and page_route_token == route_token then return {'stored'} end

local held = redis.call('GET', lock)
if held and held:sub(1, 1) == '!' then return {'unstorable', held:sub(2)} end
if held and holder ~= '' and held ~= holder then return {'busy', held} end
if redis.call('ZLEXCOUNT', index, '[' .. variants, '(' .. variants .. SENTINEL) >= MAX_VARIANTS then
  return {'too-many-variants'}
end
if holder ~= '' then redis.call('SET', lock, holder, 'PX', milliseconds) end

-- A render may read a replica, so it is only as new as what they have all replayed.
return {'granted', plan, token .. route_token, replayed or stamp, replayed and 1 or 0}
