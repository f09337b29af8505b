-- All that we keep about a URL has a record of its size and its use, so that we can stay within max_memory.
--
-- A page's record is under its id, and adds its name and tags: the page itself may expire or be evicted
-- before they are needed. Any other key's record is under the key's name, without the shard's.
local USE, PAGE_RECORD = '>dI4', '>dI4HBHc0'
local USE_LENGTH = 12
local SAMPLE, MAX_SAMPLES = 64, 200

-- `heat` is the logarithm of the number of uses, each of which fades by half in an hour, plus the hour.
-- Two heats can so be compared, whenever they were written.
local function heat_of(uses)
  return now() / 3.6e9 + math.log(uses) / math.log(2)
end

local function uses_of(heat, single)
  return 2 ^ math.min(heat - single, 60)
end

local flushes
local function flush_count()
  flushes = flushes or number('flushes') % 65536
  return flushes
end

-- `tags` is set for a page, unless it is from before the last flush and so not in the index.
local function read_record(field, value)
  if not value or #value < USE_LENGTH then return nil end
  if #value == USE_LENGTH then
    local heat, size = struct.unpack(USE, value)
    return {field = field, key = shard .. field, heat = heat, size = size}
  end
  local heat, size, flush, renders, name, at = struct.unpack(PAGE_RECORD, value)
  local flushed = flush ~= flush_count()
  return {
    field = field, key = shard .. ':' .. name, heat = flushed and 0 or heat, size = size,
    name = name, renders = renders == 1, flushed = flushed, tags = not flushed and value:sub(at),
  }
end

local function read_records(fields_and_values)
  local found = {}
  for i = 1, #fields_and_values, 2 do
    found[#found + 1] = read_record(fields_and_values[i], fields_and_values[i + 1])
  end
  return found
end

-- The records of the pages that some entries of the index lead to, each once, with its entry.
local function pages_of(entries)
  local ids, pages, taken = {}, {}, {}
  for i, entry in ipairs(entries) do ids[i] = entry:sub(TAG_LENGTH + 1) end
  for i, value in ipairs(#ids > 0 and redis.call('HMGET', records, unpack(ids)) or {}) do
    local page = not taken[ids[i]] and read_record(ids[i], value)
    if page then page.entry, taken[ids[i]], pages[#pages + 1] = entries[i], true, page end
  end
  return pages
end

-- `group` is the start of an entry that all copies of a URL in one release share.
local function copies_of(group)
  local entries = {}
  search(group, '', entries, 4000)
  return pages_of(entries)
end

-- Removes the records of keys that are gone.
local function forget(gone)
  if #gone == 0 then return end
  local fields, freed, routes, indexed = {}, 0, {}, {}
  for i, record in ipairs(gone) do
    fields[i], freed = record.field, freed + record.size
    if record.tags then
      local route = record.tags:sub(1, ID_LENGTH) -- its first tag is its address's
      routes[route], indexed[#indexed + 1] = (routes[route] or 0) + 1, record
    end
  end
  remove_later(indexed)
  redis.call('HDEL', records, unpack(fields))
  redis.call('HINCRBY', state, 'bytes', -freed)
  for route, pages in pairs(routes) do redis.call('HINCRBY', state, 'pages:' .. route, -pages) end
end

local function delete(unwanted)
  for _, record in ipairs(unwanted) do
    -- A flushed page's name may have passed to a new one.
    if not record.flushed or header(record.key).id == record.field then redis.call('UNLINK', record.key) end
  end
  forget(unwanted)
end

-- The bytes in use and the limit, both without the share that is set aside to remember invalidations.
local function usage()
  local held = redis.call('HMGET', state, 'bytes', 'index_bytes', 'queue_bytes', 'limit')
  return (held[1] or 0) + (held[2] or 0) + (held[3] or 0), (tonumber(held[4]) or math.huge) * (1 - SEEN_SHARE)
end

-- Drops the least used of random samples, but never `spared`, until `size` more bytes fit.
-- Returns whether they do, and how much it cleared away.
local function make_room(size, spared, samples)
  local margin, cleared = 0.3, 0
  for _ = 1, samples or MAX_SAMPLES do
    local used, limit = usage()
    local excess = used + size - limit
    if excess <= 0 or size > limit / 2 then return excess <= 0 and size <= limit / 2, cleared end
    local tidied = tidy(PAGES_PER_CALL)
    if tidied == 0 then
      local sample, coldest = read_records(redis.call('HRANDFIELD', records, SAMPLE, 'WITHVALUES')), {}
      table.sort(sample, function(a, b) return a.heat < b.heat end)
      for _, record in ipairs(sample) do
        if excess <= 0 or coldest[1] and record.heat > coldest[1].heat + margin then break end
        if record.field ~= spared then coldest[#coldest + 1], excess = record, excess - record.size end
      end
      if #coldest == 0 then break end
      delete(coldest)
      -- A few cold crumbs must not keep a large page out.
      if #coldest < SAMPLE / 8 then margin = margin + 0.05 end
      cleared = cleared + #coldest
    end
    cleared = cleared + tidied
  end
  return false, cleared
end

local function size_of(key, value, field_length, record_length)
  local record = allocated(field_length) + allocated(record_length)
  return KEY_OVERHEAD + allocated(#key) + allocated(#value) + record
end

-- Sets a key that is not a page, if there is room. Further arguments are those of SET.
local function keep(key, value, ...)
  local field = key:sub(#shard + 1)
  local size = size_of(key, value, #field, USE_LENGTH)
  local old = read_record(field, redis.call('HGET', records, field)) or {heat = heat_of(1), size = 0}
  if not make_room(math.max(size - old.size, 0), field) then return false end
  redis.call('HSET', records, field, struct.pack(USE, old.heat, size))
  redis.call('HINCRBY', state, 'bytes', size - old.size)
  redis.call('SET', key, value, ...)
  return true
end

-- The arguments from `first` on are pairs of a record's field and the uses that a reader has counted.
local function count_uses(first)
  if first > #ARGV then return end
  local fields, changed, single = {}, {}, heat_of(1)
  for i = first, #ARGV, 2 do fields[#fields + 1] = ARGV[i] end
  for n, value in ipairs(redis.call('HMGET', records, unpack(fields))) do
    if value then
      local uses = uses_of(struct.unpack('>d', value), single) + ARGV[first + 2 * n - 1]
      changed[#changed + 1] = fields[n]
      changed[#changed + 1] = struct.pack('>d', single + math.log(uses) / math.log(2)) .. value:sub(9)
    end
  end
  if #changed > 0 then redis.call('HSET', records, unpack(changed)) end
end
