-- Deletes the pages under some tags, until its budget is spent. With `only`, just those whose names start with that.
--
-- The tags come in groups of four arguments: a cause, a rule's id, the rest of each tag, in order and with nothing
-- between them, and whether to remember only the rule's wide tag. A group with no digests stands for the wide tag.
-- Returns the counter, how many tags it finished, the cursor within the next one, the pages' names, and their number by
-- route.
local session, counter, only, cursor = ARGV[1], ARGV[2], ARGV[3], ARGV[4] ~= '' and ARGV[4]
local FIRST = 5

-- A purge has no session, and leaves the counter alone: moving it could hide a restore from the worker.
if session ~= '' then
  counter = advance()
  if not counter then return nil end
elseif not intact() then
  return {0, 1, '', '', {}}
end
local stamp = next_stamp()

local function named_so(fields)
  local wanted = {}
  for _, page in ipairs(pages_of(fields)) do
    if page.name:sub(1, #only) == only then wanted[#wanted + 1] = page.field end
  end
  return wanted
end

local remembered, packed_stamp = {}, struct.pack('>d', stamp)
local function remember(tag)
  remembered[#remembered + 1], remembered[#remembered + 2] = tag, packed_stamp
end

local budget, finished, deleted, dropped, by_route = PAGES_PER_CALL, 0, 0, {}, {}
for group = FIRST, #ARGV, 4 do
  local cause, rule, digests, bulk = ARGV[group], ARGV[group + 1], ARGV[group + 2], ARGV[group + 3] == '1'
  local fields, near = {}, nil
  if bulk then remember(rule) end
  for at = 1, math.max(#digests, 1), DIGEST_LENGTH do
    local digest = digests:sub(at, at + DIGEST_LENGTH - 1)
    if not bulk then remember(rule .. digest) end
    cursor, near = search(rule, digest, cursor, near, fields, budget)
    if cursor then break end
    finished = finished + 1
    if #fields >= budget then break end
  end
  local names, routes, count = delete_pages(only == '' and fields or named_so(fields), cause, true)
  if count > 0 then
    dropped[#dropped + 1] = names
    for route, pages in pairs(routes) do by_route[#by_route + 1] = {route, pages} end
  end
  deleted = deleted + count
  budget = budget - #fields - (count > 0 and 10 or 0) -- a group's own calls cost as much as ten pages
  if budget <= 0 then break end
end
redis.call('HSET', seen, unpack(remembered))
if seen_is_full() then age_seen() end
-- Tell the sweeper and gather.lua to wait while many pages are being dropped. Dead entries do not count here, since
-- only the sweeper could make them fewer.
if deleted >= PAGES_PER_CALL / 2 then redis.call('HSET', state, 'draining', stamp) end
return {tonumber(counter), finished, cursor or '', table.concat(dropped, ' '), by_route}
