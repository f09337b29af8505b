-- Deletes the pages under some tags, until its budget is spent. With `only`, just those whose names start so.
-- Returns the counter, how many tags it finished, the cursor within the next one, and for each page its
-- route's tag, the tag that found it, and its name.
local session, counter, requeue, only, cursor = ARGV[1], ARGV[2], ARGV[3] == '1', ARGV[4], ARGV[5]
local FIRST = 6

-- A purge has no session, and leaves the counter alone: moving it could hide a restore from the worker.
if session ~= '' then
  counter = advance()
  if not counter then return nil end
elseif not intact() then
  return {0, #ARGV - FIRST + 1, '', {}}
end

local stamp, limit = next_stamp(), tonumber(redis.call('HGET', state, 'limit')) or math.huge
local finished, entries, remembered = 0, {}, {}
-- Formatting a number is the dearest part of a call, so it is done once.
local score = string.format('%d', stamp)
for i = FIRST, #ARGV do
  remembered[#remembered + 1] = score
  remembered[#remembered + 1] = ARGV[i]
  cursor = search(ARGV[i], cursor, entries, PAGES_PER_CALL) or ''
  if cursor ~= '' then break end
  finished = finished + 1
  if #entries >= PAGES_PER_CALL then break end
end
redis.call('ZADD', seen, unpack(remembered))

local queued
local function render_again(page)
  local stored = header(page.key)
  queued = queued or number('queue_bytes')
  if not stored.id or stored.unread >= MAX_UNREAD or queued > limit * QUEUE_SHARE then return end
  local request = redis.call('GETRANGE', page.key, HEADER_LENGTH, HEADER_LENGTH + stored.request_length - 1)
  local job = page.name .. ' ' .. stored.unread .. ' ' .. request
  -- The delay grows while no one reads the page, so a burst of edits costs few renders.
  local due = stamp + (2 ^ stored.unread - 1) * 100000
  queued = queued + member_size(job) * redis.call('ZADD', queue, 'LT', due, job)
end

local gone, dropped = {}, {}
for _, page in ipairs(pages_of(entries)) do
  if only == '' or page.name:sub(1, #only) == only then
    if requeue and page.renders then render_again(page) end
    gone[#gone + 1] = page
    if redis.call('UNLINK', page.key) == 1 then
      dropped[#dropped + 1] = page.tags:sub(1, ID_LENGTH) .. page.entry:sub(1, TAG_LENGTH) .. page.name
    end
  end
end
forget(gone)
if #gone >= PAGES_PER_CALL / 2 then redis.call('HSET', state, 'draining', now()) end
if queued then redis.call('HSET', state, 'queue_bytes', queued) end

-- Past their share the oldest are forgotten early, and leases from before them can no longer store.
local most = math.min(math.floor(limit * SEEN_SHARE / SEEN_SIZE), MAX_REMEMBERED)
local excess = redis.call('ZCARD', seen) - math.max(most, PAGES_PER_CALL)
if excess > 0 then
  redis.call('HSET', state, 'floor', redis.call('ZRANGE', seen, excess - 1, excess - 1, 'WITHSCORES')[2])
  redis.call('ZREMRANGEBYRANK', seen, 0, excess - 1)
end
return {tonumber(counter), finished, cursor, dropped}
