-- Prepended to every script. keys.py says what each key holds.
local state, index, seen, seen_before, records, histories, live, queue, schedule, journal = unpack(KEYS)
local shard = state:match('^.-}')
local END = '\255' -- sorts after every tag

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

-- The FORMAT of the worker that opened the shard last, or nil.
local function shard_format()
  return tonumber((redis.call('HGET', state, 'identity') or ''):match('^%d+') or '')
end

-- Whether a script may go on. A shard of another format is left as it is.
--
-- Without its index a page could never be invalidated, so any loss ends all serving. None of these keys is ever
-- empty, so a missing one was evicted or deleted. TOUCH counts as a use, so a Redis that evicts takes them last.
local function intact()
  if (shard_format() or FORMAT) ~= FORMAT then return false end
  if redis.call('TOUCH', state, index, seen, seen_before, records, histories) == 6 then return true end
  redis.call('DEL', live)
  return false
end

-- A number in the state. One that was never set is 0.
local function number(field)
  return tonumber(redis.call('HGET', state, field)) or 0
end

-- A stamp tells whether an invalidation came after a lease. It is the time, but never repeats or goes back.
local function next_stamp()
  local stamp = math.max(now(), number('stamp') + 1)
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

-- The fields of HEADER in scripts.py, with which a page's value starts.
local function header(page)
  local text = redis.call('GETRANGE', page, '0', HEADER_END)
  if #text < HEADER_LENGTH then return {} end
  local token, route_token, _, id, _, _, failed, stale_if_error = struct.unpack(HEADER, text)
  return {
    token = token, route_token = route_token, id = id, field = id:sub(1, FIELD_LENGTH), failed = failed,
    stale_if_error = stale_if_error,
  }
end

-- How often `end_lives` was called for the route. A page that carries another count has had its life ended.
local function recalls(plan_id)
  return struct.pack('>I4', number('recalls:' .. plan_id))
end

-- What Redis's allocator takes for a string: it rounds up, to one of four sizes in each doubling.
local function allocated(length)
  length = length + (length < 256 and 4 or STRING_OVERHEAD)
  local _, bits = math.frexp(length - 1)
  local step = math.max(16, 2 ^ (bits - 3))
  return math.ceil(length / step) * step
end

local function member_size(member)
  return MEMBER_OVERHEAD + allocated(#member)
end
