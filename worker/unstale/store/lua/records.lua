-- All that we keep about a URL has a record of its size and its use, so that we can stay within max_memory.
--
-- A page's record is a field of `records`, named by the start of the page's id. It also holds the count of flushes, the
-- number of its tags, its route's tag, when it expires, its name and what jobs.lua needs: the page itself may expire or
-- be evicted before they are needed. Any other key's record is named as the key is, without the shard's name. Every URL
-- has a history, so the records of those are packed in chunks, under the heading '@'.
local USE, USE_LENGTH = '>I4I4', 8
local HISTORIES = {key = histories, heading = 1, width = HISTORY_LENGTH - 1 + USE_LENGTH, bytes = 'histories_bytes'}

-- `heat` is the logarithm of the number of uses, each of which fades by half in an hour, plus the hour.
-- Two heats can so be compared, whenever they were written.
local DOUBLING = 2048 -- the heat of an hour, or of twice the uses

local function heat_of(uses)
  return DOUBLING * math.log(uses) / math.log(2)
end

local function heat_now()
  return DOUBLING * now() / 3.6e9
end

local flushes
local function flush_count()
  flushes = flushes or number('flushes') % 65536
  return flushes
end

local function is_history(field)
  return #field == HISTORY_LENGTH and field:sub(1, 1) == '@'
end

-- Replaces a record's value with `change(value)`. In the argument and in the result, nil means that there is no record.
local function amend(field, change)
  if not is_history(field) then
    local old = redis.call('HGET', records, field) or nil
    local new = change(old)
    if new == old then return end
    return new and redis.call('HSET', records, field, new) or redis.call('HDEL', records, field)
  end
  local chunk, name = chunk_for(HISTORIES, field), field:sub(2)
  local at = find(HISTORIES, chunk, name)
  local new = change(at and chunk:sub(at + #name, at + HISTORIES.width - 1))
  at = at or #chunk + 1
  replace_chunk(HISTORIES, chunk, chunk:sub(1, at - 1) .. (new and name .. new or '') .. chunk:sub(at + HISTORIES.width))
  count_growth(HISTORIES)
end

-- `name` and `expires` are set for a page, and `flushed` if that is from before the last flush and so not in the index.
local function read_record(field, value)
  if not value or value == '' then return nil end
  if #value < PAGE_RECORD_LENGTH then
    local heat, size = struct.unpack(USE, value)
    return {field = field, key = shard .. field, heat = heat, size = size}
  end
  local heat, size, flush, _, _, expires, at = struct.unpack(PAGE_RECORD, value)
  local name, flushed = value:match('^[^ ]*', at), flush ~= flush_count()
  return {
    field = field, key = shard .. ':' .. name, heat = flushed and 0 or heat, size = size, name = name,
    expires = expires, flushed = flushed,
  }
end

-- Whether a page is gone before its time. An edge may then still hold a copy, so the journal must tell it to purge.
local function was_evicted(record)
  return record.name and redis.call('EXISTS', record.key) == 0 and now() / 1000 < record.expires
end

local function record_of(field)
  local found
  amend(field, function(value)
    found = read_record(field, value)
    return value
  end)
  return found
end

local function records_in(fields_and_values)
  local found = {}
  for i = 1, #fields_and_values, 2 do
    found[#found + 1] = read_record(fields_and_values[i], fields_and_values[i + 1])
  end
  return found
end

local function add_histories(found, chunk)
  for _, entry in ipairs(entries_of(HISTORIES, chunk)) do
    found[#found + 1] = read_record('@' .. entry:sub(1, HISTORY_LENGTH - 1), entry:sub(HISTORY_LENGTH))
  end
  return found
end

-- The records of the pages that some entries of the index lead to, each once.
local function pages_of(fields)
  local pages, taken = {}, {}
  for i, value in ipairs(#fields > 0 and redis.call('HMGET', records, unpack(fields)) or {}) do
    if not taken[fields[i]] then taken[fields[i]], pages[#pages + 1] = true, read_record(fields[i], value) end
  end
  return pages
end

-- `group` is the address's tag and the start of a page's id, which all copies of a URL in one release share.
local function copies_of(group)
  local fields = {}
  search(group:sub(1, ID_LENGTH), group:sub(ID_LENGTH + 1), nil, nil, fields, 4000)
  return pages_of(fields)
end

-- Deletes pages and their records, and tells the journal their `cause`. Only a page that is being replaced has none.
-- Returns their names, joined, how many each route had, and how many they were. A drain spends its time here, so it
-- makes no table for a page, and leaves it to gather.lua to make jobs of the records.
local function delete_pages(fields, cause, then_refresh)
  local gone, names, keys, taken, routes, scheduled, kept, freed, dead = {}, {}, {}, {}, {}, {}, {}, 0, 0
  if #fields == 0 then return '', routes, 0 end
  local values, prefix, present, unpack_record = redis.call('HMGET', records, unpack(fields)), shard .. ':', flush_count(), struct.unpack
  for i = 1, #fields do
    local field, value = fields[i], values[i]
    if value and not taken[field] then
      local _, size, flush, tags, route, _, at = unpack_record(PAGE_RECORD, value)
      local space = value:find(' ', at, true)
      local name = value:sub(at, space and space - 1 or -1)
      taken[field], gone[#gone + 1], names[#names + 1], freed = true, field, name, freed + size
      if space then scheduled[#scheduled + 1], kept[#kept + 1] = field, value end
      if flush == present then
        keys[#keys + 1], routes[route], dead = prefix .. name, (routes[route] or 0) + 1, dead + tags
      elseif header(prefix .. name).field == field then -- or else its name has passed to a new page
        keys[#keys + 1] = prefix .. name
      end
    end
  end
  local joined, waiting = table.concat(names, ' '), nil
  if #scheduled > 0 and cause and then_refresh then
    waiting = cmsgpack.pack(scheduled, kept)
  elseif #scheduled > 0 then
    redis.call('ZREM', schedule, unpack(scheduled))
  end
  if #names > 0 and cause then note_drop(cause, joined, waiting) end
  if #keys > 0 then redis.call('UNLINK', unpack(keys)) end
  if #gone > 0 then
    redis.call('HDEL', records, unpack(gone))
    redis.call('HINCRBY', state, 'bytes', -freed)
    redis.call('HINCRBY', state, 'dead', dead)
    for route, pages in pairs(routes) do redis.call('HINCRBY', state, 'pages:' .. route, -pages) end
  end
  return joined, routes, #names
end

local function delete(unwanted, cause, then_refresh)
  local pages = {}
  for _, record in ipairs(unwanted) do
    if record.name then
      pages[#pages + 1] = record.field
    else
      redis.call('UNLINK', record.key)
      amend(record.field, function() end)
      redis.call('HINCRBY', state, 'bytes', -record.size)
    end
  end
  delete_pages(pages, cause, then_refresh)
end

-- The arguments from `first` on are pairs of a page's id, or a history's name, and the uses that a reader has counted.
local function count_uses(first)
  local single = first <= #ARGV and heat_now()
  for i = first, #ARGV, 2 do
    local field = is_history(ARGV[i]) and ARGV[i] or ARGV[i]:sub(1, FIELD_LENGTH)
    amend(field, function(value)
      if not value then return nil end
      local uses = 2 ^ math.min((struct.unpack('>I4', value) - single) / DOUBLING, 60) + ARGV[i + 1]
      return note_reads(field, struct.pack('>I4', single + heat_of(uses) + 0.5) .. value:sub(5), ARGV[i + 1])
    end)
  end
end
