-- Queues refreshes for the pages that were dropped, and for those whose lives are about to end. Returns whether there
-- is more of that to do, the queue's length, and its first job with that job's heat.
if not intact() then return {0, 0} end
local time, budget = now(), PAGES_PER_CALL

local function follow_drops()
  local behind = math.min(number('drops') - number('followed'), redis.call('LLEN', journal))
  -- Dropping pages comes first, while there are many to drop and the journal has room to remember them.
  local draining = math.abs(time - number('draining')) < 100000
  if draining and number('journal_bytes') < share(JOURNAL_SHARE) / 2 then return false end
  while behind > 0 and budget > 0 do
    local entry = redis.call('LINDEX', journal, behind - 1)
    local dropped, cause_length, names_length, at = struct.unpack(DROP, entry)
    at = at + cause_length + names_length
    while at <= #entry do
      local record
      record, at = struct.unpack('>Hc0', entry, at)
      local page = read_refresh(record)
      if page.after_drop == 1 and page.unread < MAX_UNREAD then queue_refresh(CAUSE_DROP, page, NO_FIELD, dropped) end
      budget = budget - 1
    end
    behind, budget = behind - 1, budget - 1
  end
  local followed = number('drops') - behind
  if followed ~= number('followed') then redis.call('HSET', state, 'followed', followed) end
  return behind > 0
end

local function follow_schedule()
  local fields = redis.call('ZRANGEBYSCORE', schedule, 0, time, 'LIMIT', 0, PAGES_PER_CALL)
  if #fields == 0 then return false end
  redis.call('ZREM', schedule, unpack(fields))
  for i, record in ipairs(redis.call('HMGET', records, unpack(fields))) do
    local page = read_refresh(record)
    if page and page.unread < MAX_UNREAD then queue_refresh(CAUSE_LIFE, page, fields[i], time) end
  end
  return #fields == PAGES_PER_CALL
end

local more = follow_drops() or follow_schedule()
local first = redis.call('ZRANGE', queue, -1, -1, 'WITHSCORES')
return {more and 1 or 0, redis.call('ZCARD', queue), first[1], first[2]}
