-- The queue of refreshes. A job's score is its page's heat, so the most read comes first. queue.py reads the jobs.
--
-- The record of a page that may be refreshed has a space after its name, then REFRESH, and then its request. So the
-- record alone makes a job, even when the page is gone. pages.py says what the fields of REFRESH are.

-- Returns nil if the page may not be refreshed.
local function read_refresh(value)
  local space = value and value:find(' ', PAGE_RECORD_LENGTH + 1, true)
  if not space then return nil end
  local after_drop, unread, hits, sample_after, milliseconds, at = struct.unpack(REFRESH, value, space + 1)
  return {
    heat = struct.unpack('>I4', value), name = value:sub(PAGE_RECORD_LENGTH + 1, space - 1), request = value:sub(at),
    before = value:sub(1, space), after_drop = after_drop, unread = unread, hits = hits, sample_after = sample_after,
    milliseconds = milliseconds,
  }
end

local function write_refresh(page)
  return page.before
    .. struct.pack(REFRESH, page.after_drop, page.unread, page.hits, page.sample_after, page.milliseconds)
    .. page.request
end

-- Removes up to `most` of the least read jobs, while the queue is over its share of the limit. Returns how many.
local function trim_queue(most)
  local bytes, room, removed = number('queue_bytes'), share(QUEUE_SHARE), 0
  while bytes > room and removed < most do
    local coldest = redis.call('ZPOPMIN', queue)[1]
    bytes, removed = coldest and bytes - member_size(coldest) or 0, removed + 1
  end
  if removed > 0 then redis.call('HSET', state, 'queue_bytes', math.max(bytes, 0)) end
  return removed
end

-- Takes a list of each job, followed by its heat.
local function queue_jobs(jobs)
  local bytes = 0
  for i = 1, #jobs, 2 do
    if redis.call('ZADD', queue, jobs[i + 1], jobs[i]) == 1 then bytes = bytes + member_size(jobs[i]) end
  end
  if bytes == 0 then return end
  redis.call('HINCRBY', state, 'queue_bytes', bytes)
  trim_queue(2 * #jobs)
end

-- `field` is that of the page which the refresh is to replace.
local function make_job(cause, page, field, time)
  return struct.pack(JOB, cause, time / 1e6, 0, page.unread, page.milliseconds, field) .. page.name .. ' ' .. page.request
end

-- Takes a page's record and its new uses, and returns the record. A page that is read is worth refreshing again,
-- and one that is read often is sampled.
local function note_reads(field, value, uses)
  local page = read_refresh(value)
  if not page then return value end
  page.unread = 0
  if page.hits ~= SAMPLED then page.hits = math.min(page.hits + uses, SAMPLE_HITS) end
  if page.hits == SAMPLE_HITS and now() / 1e6 >= page.sample_after then
    page.hits = SAMPLED
    queue_jobs({make_job(CAUSE_SAMPLE, page, field, now()), page.heat})
  end
  return write_refresh(page)
end
