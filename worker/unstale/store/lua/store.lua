-- Stores a page, unless something that it depends on changed after its lease began.
local page, lock = KEYS[7], KEYS[8]
local holder, stamp, name, value, milliseconds, plans = unpack(ARGV, 1, 6)
stamp = tonumber(stamp)
local FIRST_PLAN, FIRST_TAG = 7, 7 + plans

local function changed(tag)
  return tonumber(redis.call('ZSCORE', seen, tag) or 0) > stamp
end

if redis.call('GET', lock) == holder then redis.call('DEL', lock) end
if not intact() then return 0 end
local token, floor, replayed = unpack(redis.call('HMGET', state, 'token', 'floor', 'replayed'))
-- A replica has gone out of the worker's sight since the lease.
if replayed and tonumber(replayed) < stamp then return 0 end
if token ~= struct.unpack(HEADER, value) or tonumber(floor) > stamp or changed('') then return 0 end
for i = FIRST_PLAN, FIRST_TAG - 1 do
  local since, active = unpack(redis.call('HMGET', state, 'since:' .. ARGV[i], 'token:' .. ARGV[i]))
  if not active or tonumber(since) > stamp then return 0 end
end
for i = FIRST_TAG, #ARGV do
  if changed(ARGV[i]) or changed(ARGV[i]:sub(1, ID_LENGTH)) then return 0 end
end

local expires = now() + milliseconds * 1000
for i = FIRST_PLAN, FIRST_TAG - 1 do
  local field = 'needed:' .. ARGV[i]
  if tonumber(redis.call('HGET', state, field)) < expires then redis.call('HSET', state, field, expires) end
end
-- Scripts do not roll back, so the index comes before the page.
for i = FIRST_TAG, #ARGV do redis.call('ZADD', index, '0', ARGV[i] .. name) end
redis.call('SET', page, value, 'PX', milliseconds)
return 1
