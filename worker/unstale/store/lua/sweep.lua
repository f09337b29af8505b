-- One step of housekeeping. Returns where to go on in the index, and how much it cleared away.
local pages, cursor = ARGV[1], ARGV[2]
if not intact() then return {'', 0} end
local cleared = 0

-- Invalidations older than any lease. The floor refuses the lease that outlives them.
local old = redis.call('ZRANGEBYSCORE', seen, 0, now() - MAX_LEASE, 'WITHSCORES', 'LIMIT', 0, 5 * PAGES_PER_CALL)
if #old > 0 then
  redis.call('HSET', state, 'floor', old[#old])
  cleared = redis.call('ZREMRANGEBYRANK', seen, 0, #old / 2 - 1)
end

-- The pages of before the last flush.
local flushed = redis.call('ZPOPMIN', doomed, PAGES_PER_CALL)
if #flushed > 0 then
  local token = redis.call('HGET', state, 'token')
  for i = 1, #flushed, 2 do
    local page = pages .. flushed[i]:sub(TAG_LENGTH + 1)
    if header(page) ~= token then redis.call('UNLINK', page) end
  end
  return {cursor, cleared + #flushed / 2}
end

-- Entries of pages that were deleted, evicted or expired. EXISTS does not count as a use for eviction.
local entries = redis.call('ZRANGEBYLEX', index, '(' .. cursor, '(' .. SENTINEL, 'LIMIT', 0, PAGES_PER_CALL)
for _, entry in ipairs(entries) do
  if redis.call('EXISTS', pages .. entry:sub(TAG_LENGTH + 1)) == 0 then
    cleared = cleared + redis.call('ZREM', index, entry)
  end
end
return {entries[PAGES_PER_CALL] or '', cleared}
