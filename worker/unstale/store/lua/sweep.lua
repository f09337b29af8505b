-- One step of housekeeping. Returns where to go on in the index, and how much it cleared away.
local pages, cursor = ARGV[1], ARGV[2]
if not intact() then return {'', 0} end
local cleared = 0

-- Forgets old invalidations. `floor` is the newest forgotten one: a lease from before it cannot store.
local old = redis.call('ZRANGEBYSCORE', seen, 0, now() - MAX_LEASE, 'WITHSCORES', 'LIMIT', 0, 5 * PAGES_PER_CALL)
if #old > 0 then
  redis.call('HSET', state, 'floor', old[#old])
  cleared = redis.call('ZREMRANGEBYRANK', seen, 0, #old / 2 - 1)
end

-- The pages of before the last flush.
local popped = redis.call('ZPOPMIN', flushed, PAGES_PER_CALL)
if #popped > 0 then
  local token = redis.call('HGET', state, 'token')
  for i = 1, #popped, 2 do
    local page = pages .. popped[i]:sub(TAG_LENGTH + 1)
    if header(page) ~= token then redis.call('UNLINK', page) end
  end
  return {cursor, cleared + #popped / 2}
end

-- Entries of pages that were deleted, evicted or expired. EXISTS does not count as a use for eviction.
local entries = redis.call('ZRANGEBYLEX', index, '(' .. cursor, '(' .. SENTINEL, 'LIMIT', 0, PAGES_PER_CALL)
for _, entry in ipairs(entries) do
  if redis.call('EXISTS', pages .. entry:sub(TAG_LENGTH + 1)) == 0 then
    cleared = cleared + redis.call('ZREM', index, entry)
  end
end
return {entries[PAGES_PER_CALL] or '', cleared}
