-- Replaces a plan, or removes it if none is given. A plan with no token is a refusal: no page is stored under it.
local counter, id, plan, token = advance(), unpack(ARGV, 3)
if not counter then return nil end

redis.call('HDEL', state, 'plan:' .. id, 'token:' .. id, 'since:' .. id, 'needed:' .. id, 'recalls:' .. id)
redis.call('DEL', KEYS[OWN_KEYS])
if plan ~= '' then
  local stamp = next_stamp()
  redis.call('HSET', state, 'plan:' .. id, plan, 'since:' .. id, stamp, 'needed:' .. id, stamp)
  if token ~= '' then redis.call('HSET', state, 'token:' .. id, token) end
end
return {counter}
