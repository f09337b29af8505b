-- A member of a sorted set costs eight times as much memory as one of our entries. So we pack many entries into each
-- member, and call that a chunk.
--
-- A chunk has three parts: a heading that all its entries share, a bound, and the entries in any order. It holds the
-- entries that sort after the previous chunk's bound, up to its own. Under each heading, the last chunk's bound sorts
-- after everything.
--
-- A `shelf` describes such a set: its key, the length of a heading, the width of an entry, and the field of the state
-- that counts its bytes.
local FULL_CHUNK, THIN_CHUNK = 640, 200 -- bytes

-- `grown` is how many bytes the chunks have gained. Call `count_growth` after changing chunks, to add it to the state.
local grown = 0
local function count_growth(shelf)
  if grown ~= 0 then redis.call('HINCRBY', state, shelf.bytes, grown) end
  grown = 0
end

-- The first chunk that may hold entries from `start` on, or else END.
local function chunk_from(shelf, start)
  return redis.call('ZRANGEBYLEX', shelf.key, '[' .. start, '+', 'LIMIT', '0', '1')[1] or END
end

local function empty_chunk(shelf, heading)
  return heading .. END:rep(shelf.width)
end

local function head_of(shelf, chunk)
  return chunk:sub(1, shelf.heading + shelf.width)
end

-- A string that sorts after this chunk and before the next. That holds for any entries, since each starts with ASCII.
local function after(shelf, chunk)
  return head_of(shelf, chunk) .. END
end

local function entries_of(shelf, chunk)
  local entries, width = {}, shelf.width
  for at = shelf.heading + width + 1, #chunk, width do entries[#entries + 1] = chunk:sub(at, at + width - 1) end
  return entries
end

-- The position of the first entry that starts with `prefix`, or of the first one after the position `last`.
local function find(shelf, chunk, prefix, last)
  local width = shelf.width
  local at = (last or shelf.heading + 1) + width
  while at <= #chunk do
    local found = chunk:find(prefix, at, true)
    if not found or (found - at) % width == 0 then return found end
    at = found - (found - at) % width + width
  end
end

-- Compares by bytes, as the sorted set does. Lua's own `<` follows the server's locale.
local function precedes(a, b)
  for i = 1, #a do
    local x, y = a:byte(i), b:byte(i)
    if x ~= y then return x < y end
  end
  return false
end

local function add_chunk(shelf, chunk)
  if #chunk + STRING_OVERHEAD <= FULL_CHUNK then
    grown = grown + member_size(chunk) * redis.call('ZADD', shelf.key, '0', chunk)
    return
  end
  local entries = entries_of(shelf, chunk)
  table.sort(entries, precedes)
  local half = math.floor(#entries / 2)
  add_chunk(shelf, chunk:sub(1, shelf.heading) .. entries[half] .. table.concat(entries, '', 1, half))
  add_chunk(shelf, head_of(shelf, chunk) .. table.concat(entries, '', half + 1))
end

local function remove_chunk(shelf, chunk)
  grown = grown - member_size(chunk) * redis.call('ZREM', shelf.key, chunk)
end

-- Adds the new chunk before it removes the old one, since a script that fails midway is not rolled back. A chunk that
-- has become thin is merged into the next.
local function replace_chunk(shelf, old, new)
  if new == old then return end
  local heading, head = new:sub(1, shelf.heading), shelf.heading + shelf.width
  if #new < #old and #new <= THIN_CHUNK and new:sub(#heading + 1, #heading + 1) ~= END then
    local following = chunk_from(shelf, after(shelf, old))
    replace_chunk(shelf, following, following .. new:sub(head + 1))
  else
    add_chunk(shelf, new)
  end
  remove_chunk(shelf, old)
  if #new == head and chunk_from(shelf, heading) == empty_chunk(shelf, heading) then
    remove_chunk(shelf, empty_chunk(shelf, heading))
  end
end

-- The chunk where an entry belongs, given its heading and enough of its start to tell it from all others.
-- Under a new heading that is an empty one, which is not in the set yet.
local function chunk_for(shelf, start)
  local chunk, heading = chunk_from(shelf, start), start:sub(1, shelf.heading)
  return chunk:sub(1, shelf.heading) == heading and chunk or empty_chunk(shelf, heading)
end
