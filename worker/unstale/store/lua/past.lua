-- What a shard remembers of its past, each within a share of the limit.

local function share(part)
  return (tonumber(redis.call('HGET', state, 'limit')) or DEFAULT_MEMORY) * part
end

-- `seen` holds the stamps of recent invalidations by tag, and `seen_before` holds the generation before. This function
-- forgets the older generation, and raises `floor` to its last stamp. A lease from before the floor cannot store, since
-- we no longer know whether its tags changed.
local function age_seen()
  local floor = math.max(number('floor'), number('seen_before_until'))
  redis.call('HSET', state, 'floor', floor, 'seen_before_until', number('stamp'), 'seen_since', now())
  redis.call('UNLINK', seen_before)
  redis.call('RENAME', seen, seen_before)
  redis.call('HSET', seen, END, '')
end

local function seen_is_full()
  return redis.call('HLEN', seen) > math.min(share(SEEN_SHARE) / SEEN_SIZE / 2, MAX_REMEMBERED)
end

-- Whether the worker is dropping many pages just now. Housekeeping waits meanwhile, so as not to slow it down.
local function is_draining()
  return math.abs(now() - number('draining')) < 100000
end

-- The parts of an entry in the journal: its time, its cause, the names of its pages, and what `take_waiting` takes.
local function read_drop(entry)
  local time, cause_length, names_length, cause_at = struct.unpack(DROP, entry)
  local names_at = cause_at + cause_length
  local waiting_at = names_at + names_length
  return time, entry:sub(cause_at, names_at - 1), entry:sub(names_at, waiting_at - 1), entry:sub(waiting_at)
end

-- A drop does not queue refreshes itself, so that it stays quick. It appends the records of the pages to its entry in
-- the journal, and gather.lua makes jobs of them later. Their bytes count with the pages', and not as the journal's.
--
-- This function takes those records off an entry, and their pages off the schedule. Returns the bare entry, and the
-- records.
local function take_waiting(entry)
  local _, _, _, packed = read_drop(entry)
  if packed == '' then return entry, {} end
  local fields, waiting = cmsgpack.unpack(packed)
  redis.call('ZREM', schedule, unpack(fields))
  redis.call('HINCRBY', state, 'waiting_bytes', -#packed)
  return entry:sub(1, #entry - #packed), waiting
end

-- Returns how many of the journal's oldest entries it removed.
local function trim_journal()
  local bytes, most, removed = number('journal_bytes'), share(JOURNAL_SHARE), 0
  while bytes > most and removed < PAGES_PER_CALL do
    local oldest = redis.call('RPOP', journal)
    bytes, removed = oldest and bytes - #(take_waiting(oldest)) - LIST_OVERHEAD or 0, removed + 1
  end
  if removed > 0 then redis.call('HSET', state, 'journal_bytes', bytes) end
  return removed
end

-- Every drop goes out through the journal. drops.py reads it for people, and gather.lua follows it by the count of
-- `drops`. `names` are those of the pages, with spaces between them. `waiting` is for `take_waiting`.
local function note_drop(cause, names, waiting)
  local bare = struct.pack(DROP, now(), #cause, #names) .. cause .. names
  redis.call('HINCRBY', state, 'drops', 1)
  if redis.call('LPUSH', journal, bare .. (waiting or '')) == 1 then
    redis.call('HDEL', state, 'journal_bytes', 'waiting_bytes')
  end
  redis.call('HINCRBY', state, 'journal_bytes', #bare + LIST_OVERHEAD)
  if waiting then redis.call('HINCRBY', state, 'waiting_bytes', #waiting) end
  trim_journal()
end
