-- Stores a page, unless something that it depends on changed after its lease began.
-- Returns 1 if it did, 0 if the page was overtaken, and -1 if there is no room.
local page, lock, history, waiting, shared = unpack(KEYS, OWN_KEYS)
local holder, stamp, granted, name, value, milliseconds, within, tags, siblings, refresh, refresh_at = unpack(ARGV, 1, 11)
local FIRST_PLAN = 12 -- the route's, and then those of recorded statements
local page_token, _, _, id = struct.unpack(HEADER, value)
local field = id:sub(1, FIELD_LENGTH)
local time = now()
stamp = tonumber(stamp)

if redis.call('GET', lock) == holder then redis.call('DEL', lock) end
redis.call('HDEL', state, 'retrying') -- the site answers
if within ~= '' then
  -- Less one, since Redis keeps a key through its last millisecond.
  milliseconds = math.min(milliseconds, math.floor(within * 1000 - (time - granted) / 1000) - 1)
  if milliseconds < 1 then return 0 end
end
if not intact() then return 0 end
local token, floor, replayed = unpack(redis.call('HMGET', state, 'token', 'floor', 'replayed'))
if token ~= page_token then return 0 end
-- The worker has lost touch with a replica since the lease, so the render may have read old rows.
if replayed and tonumber(replayed) < stamp then return 0 end
for i = FIRST_PLAN, #ARGV do
  local since, active = unpack(redis.call('HMGET', state, 'since:' .. ARGV[i], 'token:' .. ARGV[i]))
  if not active or tonumber(since) > stamp then return 0 end
end
-- The call was sent again after its reply was lost.
if redis.call('HEXISTS', records, field) == 1 then return header(page).id == id and 1 or 0 end

local function changed(...)
  for _, generation in ipairs({seen, seen_before}) do
    for _, last in ipairs(redis.call('HMGET', generation, ...)) do
      if last and struct.unpack('>d', last) > stamp then return true end
    end
  end
end

local overtaken = tonumber(floor) > stamp or changed('')
for at = 1, #tags, TAG_LENGTH do
  overtaken = overtaken or changed(tags:sub(at, at + TAG_LENGTH - 1), tags:sub(at, at + ID_LENGTH - 1))
end
if overtaken then
  if redis.call('EXISTS', waiting) == 1 then
    -- A render that may have read a replica is only as new as what they had all replayed.
    local head = struct.pack('>dd', replayed and stamp or granted, number('suspensions'))
    keep(shared, head .. value, 'PX', math.min(milliseconds, SHARED_MILLISECONDS))
  end
  return 0
end

-- Delete the record of any earlier page of this name, even one that has expired, or its tags would drop the new page.
-- Count the URL's other variants on the way.
local others, least_used, heat = 0, nil, heat_now()
for _, copy in ipairs(copies_of(tags:sub(1, TAG_LENGTH) .. id:sub(1, GROUP_LENGTH))) do
  if copy.name == name then
    delete({copy}, was_evicted(copy) and cmsgpack.pack({'eviction'}))
    heat = math.max(heat, copy.heat)
  elseif (copy.name .. '#'):sub(1, #siblings) == siblings then
    others = others + 1
    if not least_used or copy.heat < least_used.heat then least_used = copy end
  end
end
if others >= MAX_VARIANTS then delete({least_used}, cmsgpack.pack({'room'})) end

-- The new page inherits a share of the heat of the URL's history, since a popular URL stays popular after a change.
local count, history_field = #tags / TAG_LENGTH, history:sub(#shard + 1)
local past = record_of(history_field)
heat = math.max(heat, past and past.heat - heat_of(1 + others) or 0)
local size = size_of(page, value, field, PAGE_RECORD_LENGTH + #name + #refresh)
if refresh_at ~= '' then size = size + member_size(field) end
if not make_room(size + count * 2 * ENTRY + MEMBER_OVERHEAD, history_field) then return -1 end

local expires = math.floor(time / 1000) + milliseconds
local needed = expires * 1000
for i = FIRST_PLAN, #ARGV do
  if number('needed:' .. ARGV[i]) < needed then redis.call('HSET', state, 'needed:' .. ARGV[i], needed) end
end
-- Write the page last. A script that fails midway is not rolled back, and must not leave a page that has no tags.
local route = tags:sub(1, ID_LENGTH) -- its first tag is its address's
local record = struct.pack(PAGE_RECORD, heat, size, flush_count(), count, route, expires) .. name .. refresh
redis.call('HSET', records, field, record)
redis.call('HINCRBY', state, 'bytes', size)
redis.call('HINCRBY', state, 'pages:' .. route, 1)
add_entries(field, tags)
if refresh_at ~= '' then redis.call('ZADD', schedule, granted + refresh_at * 1e6, field) end
redis.call('SET', page, value, 'PXAT', expires)
return 1
