-- Deletes the pages under some prefixes of the index, until its budget is spent.
-- Returns the counter, how many prefixes it finished, and for each page its route's tag and index entry.
local session, counter, pages, requeue = ARGV[1], ARGV[2], ARGV[3], ARGV[4] == '1'
local FIRST = 5

-- A purge has no session, and leaves the counter alone: moving it could hide a restore from the worker.
if session ~= '' then
  counter = advance()
  if not counter then return nil end
elseif not intact() then
  return {0, #ARGV - FIRST + 1, {}}
end

local stamp, token = next_stamp(), redis.call('HGET', state, 'token')
local budget, finished, dropped, remembered = PAGES_PER_CALL, 0, {}, {}
-- Deleted together at the end, since a call costs more than the work that it does.
local keys, entries, taken = {}, {}, {}

local function drop(entry)
  entries[#entries + 1] = entry
  local name = entry:sub(TAG_LENGTH + 1)
  local page = pages .. name
  local page_token, _, url_tag, unread, length = header(page)
  if not page_token or taken[page] then return end
  if requeue and unread < MAX_UNREAD and page_token == token then
    local request = redis.call('GETRANGE', page, HEADER_LENGTH, HEADER_LENGTH + length - 1)
    -- The delay grows while no one reads the page, so a burst of edits costs few renders.
    local due = stamp + (2 ^ unread - 1) * 100000
    redis.call('ZADD', queue, 'LT', due, name .. ' ' .. unread .. ' ' .. request:sub(1, length))
  end
  taken[page], keys[#keys + 1] = true, page
  -- The page's other entries are left to the sweeper.
  entries[#entries + 1] = url_tag .. name
  dropped[#dropped + 1] = url_tag:sub(1, ID_LENGTH) .. entry
end

-- Formatting a number is the dearest part of a call, so it is done once.
local score, limit = string.format('%d', stamp), tostring(PAGES_PER_CALL)
for i = FIRST, #ARGV do
  local prefix = ARGV[i]
  remembered[#remembered + 1] = score
  remembered[#remembered + 1] = prefix:sub(1, TAG_LENGTH)
  local found = redis.call('ZRANGEBYLEX', index, '[' .. prefix, '(' .. prefix .. SENTINEL, 'LIMIT', '0', limit)
  for n = 1, math.min(#found, budget) do drop(found[n]) end
  budget = budget - #found
  if budget <= 0 then break end
  finished = finished + 1
end
if #keys > 0 then redis.call('UNLINK', unpack(keys)) end
if #entries > 0 then redis.call('ZREM', index, unpack(entries)) end
redis.call('ZADD', seen, unpack(remembered))

-- Past the limit the oldest are forgotten early, and leases from before them can no longer store.
local excess = redis.call('ZCARD', seen) - MAX_REMEMBERED
if excess > 0 then
  redis.call('HSET', state, 'floor', redis.call('ZRANGE', seen, excess - 1, excess - 1, 'WITHSCORES')[2])
  redis.call('ZREMRANGEBYRANK', seen, 0, excess - 1)
end
return {tonumber(counter), finished, dropped}
