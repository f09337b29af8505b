-- Removes those of the named plans whose last page expired a while ago, and returns them.
local counter = advance()
if not counter then return nil end

local before, expired = now() - ARGV[3], {}
for i = 4, #ARGV do
  local id = ARGV[i]
  if tonumber(redis.call('HGET', state, 'needed:' .. id) or 0) < before then
    redis.call('HDEL', state, 'plan:' .. id, 'token:' .. id, 'since:' .. id, 'needed:' .. id)
    expired[#expired + 1] = id
  end
end
return {counter, expired}
