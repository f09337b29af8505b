-- Queues refreshes for the pages that were dropped, and for those whose lives are about to end. Returns whether there
-- is more of that to do, the queue's length, and its first job with that job's heat.
if not intact() then return {0, 0} end
local time, budget, jobs = now(), PAGES_PER_CALL, {}

local function add_job(page, cause, field, since)
  jobs[#jobs + 1] = make_job(cause, page, field, since)
  jobs[#jobs + 1] = page.heat
end

local function follow_drops()
  local behind = math.min(number('drops') - number('followed'), redis.call('LLEN', journal))
  if is_draining() then return false end
  while behind > 0 and budget > 0 do
    local entry, waiting = take_waiting(redis.call('LINDEX', journal, behind - 1))
    if #waiting > 0 then redis.call('LSET', journal, behind - 1, entry) end
    local dropped = read_drop(entry)
    for _, record in ipairs(waiting) do
      local page = read_refresh(record)
      if page.after_drop == 1 and page.unread < MAX_UNREAD then add_job(page, CAUSE_DROP, NO_FIELD, dropped) end
    end
    behind, budget = behind - 1, budget - 1 - #waiting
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
    if page and page.unread < MAX_UNREAD then add_job(page, CAUSE_LIFE, fields[i], time) end
  end
  return #fields == PAGES_PER_CALL
end

local more = follow_drops() or follow_schedule()
queue_jobs(jobs)
local first = redis.call('ZRANGE', queue, -1, -1, 'WITHSCORES')
return {more and 1 or 0, redis.call('ZCARD', queue), first[1], first[2]}
