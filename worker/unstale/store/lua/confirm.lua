-- Tells readers that all that was committed before `noted` has been applied.
local counter, noted, milliseconds = advance(), unpack(ARGV, 3)
if not counter then return nil end

local token = redis.call('HGET', state, 'token')
if milliseconds == '' then
  redis.call('SET', live, token)
else
  redis.call('SET', live, token, 'PXAT', math.floor(noted / 1000) + milliseconds)
end
redis.call('HSET', state, 'confirmed', noted)
return {counter}
