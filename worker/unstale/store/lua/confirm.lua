-- Tells readers that all that was committed before `noted` has been applied.
local session, counter, noted, milliseconds = unpack(ARGV)
counter = advance(session, counter)
if not counter then return nil end

local token, looked = unpack(redis.call('HMGET', state, 'token', 'looked'))
-- Since the last look at them, a read replica may have gone back.
noted = math.min(noted, looked or noted)
if milliseconds == '' then
  redis.call('SET', live, token)
else
  redis.call('SET', live, token, 'PXAT', math.floor(noted / 1000) + milliseconds)
end
redis.call('HSET', state, 'confirmed', noted)
return {counter}
