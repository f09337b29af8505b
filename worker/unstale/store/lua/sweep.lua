-- One step of housekeeping. Returns where to go on, and how much it cleared away.
local cursor = ARGV[1] == '' and '0' or ARGV[1]
if not intact() then return {'', 0} end
if is_draining() then return {cursor, 0} end

if math.abs(now() - number('seen_since')) > MAX_LEASE then age_seen() end
if redis.call('EXISTS', queue) == 0 then redis.call('HDEL', state, 'queue_bytes') end
if redis.call('EXISTS', journal) == 0 then redis.call('HDEL', state, 'journal_bytes', 'waiting_bytes') end

-- A step that has found much to do ends there, to keep it short, and asks for the next one soon.
local cleared = trim_journal() + trim_queue(PAGES_PER_CALL) + (number('dead') > 0 and tidy() or 0)
if cleared >= PAGES_PER_CALL / 2 then return {ARGV[1], cleared} end
local _, evicted = make_room(0, nil, 4)
if evicted > 0 then return {ARGV[1], PAGES_PER_CALL} end

-- If the records were lost, their pages and histories are strays. Only a scan of all Redis's keys finds those.
local strays = redis.call('HGET', state, 'strays')
if strays then
  local step = redis.pcall('SCAN', strays, 'MATCH', shard .. '[:@]*', 'COUNT', 500, 'TYPE', 'string')
  for _, key in ipairs(step[2] or {}) do
    local field = key:sub(#shard + 1)
    if field:sub(1, 1) == ':' then field = header(key).field or 'none' end
    if not record_of(field) then cleared = cleared + redis.call('UNLINK', key) end
  end
  strays = step[1] ~= '0' and step[1]
  if strays then redis.call('HSET', state, 'strays', strays) else redis.call('HDEL', state, 'strays') end
end

-- A pass goes through `records`, and then through the histories' chunks.
local found = {}
if tonumber(cursor) then
  local step = redis.call('HSCAN', records, cursor, 'COUNT', PAGES_PER_CALL)
  found, cursor = records_in(step[2]), step[1] == '0' and '@' or step[1]
end
while cursor:sub(1, 1) == '@' and #found < PAGES_PER_CALL do
  local chunk = chunk_from(HISTORIES, cursor)
  found, cursor = add_histories(found, chunk), chunk ~= END and after(HISTORIES, chunk) or ''
end

-- What was flushed, has expired, or was evicted by Redis. EXISTS does not count as a use for eviction.
local flushed, gone, evicted_pages = {}, {}, {}
for _, record in ipairs(found) do
  if record.flushed then
    flushed[#flushed + 1] = record
  elseif redis.call('EXISTS', record.key) == 0 then
    table.insert(was_evicted(record) and evicted_pages or gone, record)
  end
end
delete(flushed, redis.call('HGET', state, 'flush_cause'), true)
delete(gone, cmsgpack.pack({'expiry'}), true)
delete(evicted_pages, cmsgpack.pack({'eviction'}), true)
return {cursor == '' and (strays or number('dead') > 0) and '0' or cursor, cleared + #flushed + #gone + #evicted_pages}
