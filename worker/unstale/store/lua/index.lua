-- The index finds pages by tag. It is made of chunks: a heading is a rule's id, and an entry is the rest of a tag,
-- followed by the field of a page's record.
--
-- Taking entries out is slow, and a page's tags are written nowhere else. So a page that goes leaves its entries
-- behind, where they find no record. The state counts these dead entries, and `tidy` goes round to remove them.
local DIGEST_LENGTH = TAG_LENGTH - ID_LENGTH
local ENTRY = DIGEST_LENGTH + FIELD_LENGTH
local INDEX = {key = index, heading = ID_LENGTH, width = ENTRY, bytes = 'index_bytes'}
local BEFORE_BOUND = ID_LENGTH + 1 - ENTRY

-- Returns the chunk without its dead entries, and how many those were.
local function without_dead(chunk)
  local entries, fields, kept = entries_of(INDEX, chunk), {}, {}
  if #entries == 0 then return chunk, 0 end
  for i, entry in ipairs(entries) do fields[i] = entry:sub(DIGEST_LENGTH + 1) end
  for i, record in ipairs(redis.call('HMGET', records, unpack(fields))) do
    if record then kept[#kept + 1] = entries[i] end
  end
  return head_of(INDEX, chunk) .. table.concat(kept), #entries - #kept
end

local function count_entries(added, dead_removed)
  redis.call('HINCRBY', state, 'entries', added - dead_removed)
  if dead_removed > 0 then redis.call('HSET', state, 'dead', math.max(number('dead') - dead_removed, 0)) end
  count_growth(INDEX)
end

-- The page's record must be there already. A chunk sheds its dead entries before it is split, so those of a page
-- that is rendered again and again do not pile up under its tags.
local function add_entries(field, tags)
  local removed, any_dead = 0, number('dead') > 0
  for at = 1, #tags, TAG_LENGTH do
    local whole = tags:sub(at, at + TAG_LENGTH - 1) .. field
    local chunk = chunk_for(INDEX, whole)
    local new, dead = chunk .. whole:sub(ID_LENGTH + 1), 0
    if any_dead and #new + STRING_OVERHEAD > FULL_CHUNK then new, dead = without_dead(new) end
    replace_chunk(INDEX, chunk, new)
    removed = removed + dead
  end
  count_entries(#tags / TAG_LENGTH, removed)
end

-- Goes on through the index for a few chunks, and returns how many dead entries it removed.
local function tidy()
  local start, removed = redis.call('HGET', state, 'tidied') or '', 0
  for _ = 1, 16 do
    local chunk = chunk_from(INDEX, start)
    if chunk == END then
      start = ''
      break
    end
    local new, dead = without_dead(chunk)
    replace_chunk(INDEX, chunk, new)
    start, removed = after(INDEX, chunk), removed + dead
  end
  redis.call('HSET', state, 'tidied', start)
  count_entries(0, removed)
  return removed
end

-- Appends to `fields` those of the entries whose heading is `rule`, or any if that is '', and that start with
-- `prefix`. It stops once there are `most` or a few more, and then returns a cursor if there may be others.
--
-- It also returns the chunk where it ended. Pass that as `near` when searching for a later prefix under the same rule.
-- No earlier chunk can hold that prefix, so finding it in `near` saves a call.
local function search(rule, prefix, cursor, near, fields, most)
  local chunk, at = near, near and find(INDEX, near, prefix, BEFORE_BOUND)
  if not at then
    chunk = chunk_from(INDEX, cursor or rule .. prefix)
    if chunk == END or chunk:sub(1, #rule) ~= rule then return nil end
    at = find(INDEX, chunk, prefix, BEFORE_BOUND)
  end
  local goes_on = at == BEFORE_BOUND + ENTRY -- the bound has the prefix too, so the next chunk may hold more
  if goes_on then at = find(INDEX, chunk, prefix, at) end
  while at do
    fields[#fields + 1] = chunk:sub(at + DIGEST_LENGTH, at + ENTRY - 1)
    at = find(INDEX, chunk, prefix, at)
  end
  if not goes_on then return nil, chunk end
  if #fields >= most then return after(INDEX, chunk) end
  return search(rule, prefix, after(INDEX, chunk), nil, fields, most)
end
