-- Prepended to every script. Key names come from keys.py alone.
local state, index, seen, live, queue, flushed = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6]

-- Keeps the sorted sets from vanishing when empty, so a missing one was evicted. Sorts after any tag.
local SENTINEL = '\255'

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

-- Without its index a page could never be invalidated, so any loss ends all serving.
local function intact()
  if redis.call('EXISTS', state, index, seen) == 3 then return true end
  redis.call('DEL', live)
  return false
end

-- A stamp tells whether an invalidation came after a lease. It is the time, but never repeats or goes back.
local function next_stamp()
  local stamp = math.max(now(), redis.call('HGET', state, 'stamp') + 1)
  redis.call('HSET', state, 'stamp', stamp)
  return stamp
end

-- Admits a call of the worker, whose first arguments are its session and counter, and returns the new
-- counter. An acknowledged write can still be lost to a failover or a restore: the counter is then behind.
local function advance()
  if not intact() then return nil end
  local held = redis.call('HMGET', state, 'session', 'counter')
  if held[1] ~= ARGV[1] or tonumber(held[2]) < tonumber(ARGV[2]) then return nil end
  return redis.call('HINCRBY', state, 'counter', 1)
end

-- A page's value starts with these fields. `pages.py` writes them.
local function header(page)
  local text = redis.call('GETRANGE', page, '0', HEADER_END)
  if #text < HEADER_LENGTH then return nil end
  return struct.unpack(HEADER, text)
end
