-- Staying within max_memory.
local SAMPLE, MAX_SAMPLES = 64, 200

-- The bytes in use and the limit. Both leave out remembered invalidations, the journal and readers' counts, which have
-- shares of their own.
local function usage()
  local held = redis.call('HMGET', state, 'limit', 'bytes', 'index_bytes', 'histories_bytes', 'queue_bytes', 'waiting_bytes')
  local limit, used = tonumber(held[1]) or math.huge, 0
  for i = 2, #held do used = used + (held[i] or 0) end
  return used, limit * (1 - SEEN_SHARE - JOURNAL_SHARE - TRAFFIC_SHARE)
end

-- Some records at random, the least used first.
local function sample_records()
  local sample = records_in(redis.call('HRANDFIELD', records, SAMPLE, 'WITHVALUES'))
  for _, chunk in ipairs(redis.call('ZRANDMEMBER', histories, 3)) do add_histories(sample, chunk) end
  table.sort(sample, function(a, b) return a.heat < b.heat end)
  return sample
end

-- Drops the least used of random samples, but never `spared`, until `size` more bytes fit.
-- Returns whether they do, and how much it cleared away.
local function make_room(size, spared, samples)
  local margin, cleared = 0.3 * DOUBLING, 0
  for _ = 1, samples or MAX_SAMPLES do
    local used, limit = usage()
    local excess = used + size - limit
    if excess <= 0 or size > limit / 2 then return excess <= 0 and size <= limit / 2, cleared end
    local tidied = number('dead') > number('entries') / 8 and tidy() or 0
    if tidied == 0 then
      local coldest = {}
      for _, record in ipairs(sample_records()) do
        if excess <= 0 or coldest[1] and record.heat > coldest[1].heat + margin then break end
        if record.field ~= spared then coldest[#coldest + 1], excess = record, excess - record.size end
      end
      if #coldest == 0 and number('dead') == 0 then break end
      delete(coldest, cmsgpack.pack({'room'}))
      -- If few records were that cold, take warmer ones next time. Or a few small ones would keep a large page out.
      if #coldest < SAMPLE / 8 then margin = margin + 0.05 * DOUBLING end
      cleared = cleared + #coldest
    end
    cleared = cleared + tidied
  end
  return false, cleared
end

-- The bytes that a key takes, with its expiry and its record. A history has no expiry, and its record is counted with
-- its chunk.
local function size_of(key, value, field, record_length)
  local size = KEY_OVERHEAD + allocated(#key) + allocated(#value)
  return is_history(field) and size or size + 2 * ENTRY_OVERHEAD + allocated(#field) + allocated(record_length)
end

-- Sets a key that is not a page, if there is room. Further arguments are those of SET.
local function keep(key, value, ...)
  local field = key:sub(#shard + 1)
  local size, old = size_of(key, value, field, USE_LENGTH), record_of(field) or {heat = heat_now(), size = 0}
  if not make_room(math.max(size - old.size, 0), field) then return false end
  amend(field, function() return struct.pack(USE, old.heat, size) end)
  redis.call('HINCRBY', state, 'bytes', size - old.size)
  redis.call('SET', key, value, ...)
  return true
end
