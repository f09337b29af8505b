-- The index finds pages by tag. An entry is a tag followed by a page's id.
--
-- A member of a sorted set costs five times an entry's own length, so each member is a chunk of entries.
-- A chunk starts with its bound. It holds, in any order, the entries that sort after the bound of the
-- chunk before it, up to its own. The last chunk's bound sorts after everything.
--
-- Taking entries out is slow, so an invalidation leaves that for later: members that start with GONE
-- hold the ids and tags of pages that are gone. An id is never used again, so its entries find nothing.
local ENTRY = TAG_LENGTH + PAGE_ID_LENGTH
local FULL_CHUNK, THIN_CHUNK = 25 * ENTRY, 6 * ENTRY
local GONE, AFTER_GONE, GONE_PAGE = '\0', '\1', '>c' .. PAGE_ID_LENGTH .. 'I4c0'

-- The state counts the index's bytes.
local grown = 0
local function count_growth()
  if grown ~= 0 then redis.call('HINCRBY', state, 'index_bytes', grown) end
  grown = 0
end

local function add_member(member)
  grown = grown + member_size(member) * redis.call('ZADD', index, '0', member)
end

local function remove_member(member)
  grown = grown - member_size(member) * redis.call('ZREM', index, member)
end

local function chunk_from(start)
  return redis.call('ZRANGEBYLEX', index, '[' .. start, '+', 'LIMIT', '0', '1')[1]
end

-- Sorts after every member that starts with this bound, and before the next bound.
local function after(chunk)
  return chunk:sub(1, ENTRY) .. '\255'
end

-- The position of the next entry that starts with `prefix`.
local function find(chunk, prefix, at)
  while at <= #chunk do
    at = chunk:find(prefix, at, true)
    if not at or (at - 1) % ENTRY == 0 then return at end
    at = at - (at - 1) % ENTRY + ENTRY
  end
end

-- Lua's own `<` follows the server's locale, and the sorted set does not.
local function precedes(a, b)
  for i = 1, ENTRY do
    local x, y = a:byte(i), b:byte(i)
    if x ~= y then return x < y end
  end
  return false
end

local function add_chunk(chunk)
  if #chunk <= FULL_CHUNK then return add_member(chunk) end
  local entries = {}
  for at = ENTRY + 1, #chunk, ENTRY do entries[#entries + 1] = chunk:sub(at, at + ENTRY - 1) end
  table.sort(entries, precedes)
  local half = math.floor(#entries / 2)
  add_member(entries[half] .. table.concat(entries, '', 1, half))
  add_member(chunk:sub(1, ENTRY) .. table.concat(entries, '', half + 1))
end

local function add_entries(id, tags)
  for at = 1, #tags, TAG_LENGTH do
    local entry = tags:sub(at, at + TAG_LENGTH - 1) .. id
    local chunk = chunk_from(entry)
    add_chunk(chunk .. entry)
    remove_member(chunk)
  end
  count_growth()
end

local function remove_entry(entry)
  local chunk = chunk_from(entry)
  local at = find(chunk, entry, ENTRY + 1)
  if not at then return end
  local rest = chunk:sub(1, at - 1) .. chunk:sub(at + ENTRY)
  local following = #rest <= THIN_CHUNK and chunk_from(after(chunk))
  if following then
    remove_member(following)
    rest = following .. rest:sub(ENTRY + 1)
  end
  add_chunk(rest)
  remove_member(chunk)
end

-- `pages` are records, each with its id as `field`.
local function remove_later(pages)
  local member = GONE
  for i, page in ipairs(pages) do
    member = member .. struct.pack(GONE_PAGE, page.field, #page.tags, page.tags)
    if i == #pages or #member >= FULL_CHUNK then
      add_member(member)
      member = GONE
    end
  end
  count_growth()
end

-- Takes out about `budget` entries of pages that are gone, and returns how many it took.
local function tidy(budget)
  local taken = 0
  while taken < budget do
    local member, next_page = chunk_from(GONE), 2
    if member:sub(1, 1) ~= GONE then break end
    while next_page <= #member do
      local id, tags
      id, tags, next_page = struct.unpack(GONE_PAGE, member, next_page)
      for at = 1, #tags, TAG_LENGTH do remove_entry(tags:sub(at, at + TAG_LENGTH - 1) .. id) end
      taken = taken + #tags / TAG_LENGTH
    end
    remove_member(member)
  end
  count_growth()
  return taken
end

-- Appends to `found` the entries that start with `prefix`, until it holds `most` or a few more.
-- Returns a cursor if there may be others. The first cursor is ''.
local function search(prefix, cursor, found, most)
  local start = cursor ~= '' and cursor or prefix ~= '' and prefix or AFTER_GONE
  while true do
    local chunk = chunk_from(start)
    local at = find(chunk, prefix, ENTRY + 1)
    while at do
      found[#found + 1] = chunk:sub(at, at + ENTRY - 1)
      at = find(chunk, prefix, at + ENTRY)
    end
    if chunk:sub(1, #prefix) ~= prefix or chunk:byte(1) == 255 then return nil end
    start = after(chunk)
    if #found >= most then return start end
  end
end
