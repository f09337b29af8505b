-- Tells readers that all that was committed before `noted` has been applied.
local session, counter, noted, expires = unpack(ARGV)
counter = advance(session, counter)
if not counter then return nil end

local token = redis.call('HGET', state, 'token')
if expires == '' then
  redis.call('SET', live, token)
else
  redis.call('SET', live, token, 'PXAT', expires)
end
redis.call('HSET', state, 'confirmed', noted)
return {counter}
