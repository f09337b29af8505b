-- One step of housekeeping. Returns where to go on in the records, and how much it cleared away.
local cursor = ARGV[1] == '' and '0' or ARGV[1]
if not intact() then return {'', 0} end
-- Dropping pages comes first, while there are many to drop.
if math.abs(now() - number('draining')) < 100000 then return {cursor, 0} end
local cleared = 0

-- Forgets old invalidations. `floor` is the newest forgotten one: a lease from before it cannot store.
local old = redis.call('ZRANGEBYSCORE', seen, 0, now() - MAX_LEASE, 'WITHSCORES', 'LIMIT', 0, 1000)
if #old > 0 then
  redis.call('HSET', state, 'floor', old[#old])
  cleared = redis.call('ZREMRANGEBYRANK', seen, 0, #old / 2 - 1)
end
if redis.call('EXISTS', queue) == 0 then redis.call('HDEL', state, 'queue_bytes') end

-- A step that has found much to do ends there, to keep it short, and asks for the next one soon.
cleared = cleared + tidy(PAGES_PER_CALL)
if cleared >= PAGES_PER_CALL / 2 then return {ARGV[1], cleared} end
local _, evicted = make_room(0, nil, 4)
if evicted > 0 then return {ARGV[1], PAGES_PER_CALL} end

-- After the records were lost, only a walk through all of Redis's keys finds what they told of.
local strays = redis.call('HGET', state, 'strays')
if strays then
  local step = redis.pcall('SCAN', strays, 'MATCH', shard .. '[:@]*', 'COUNT', 500, 'TYPE', 'string')
  for _, key in ipairs(step[2] or {}) do
    local field = key:sub(#shard + 1)
    if field:sub(1, 1) == ':' then field = header(key).id or 'none' end
    if redis.call('HEXISTS', records, field) == 0 then cleared = cleared + redis.call('UNLINK', key) end
  end
  strays = step[1] ~= '0' and step[1]
  if strays then redis.call('HSET', state, 'strays', strays) else redis.call('HDEL', state, 'strays') end
end

-- What was flushed, has expired, or was evicted by Redis. EXISTS does not count as a use for eviction.
local step, gone = redis.call('HSCAN', records, cursor, 'COUNT', PAGES_PER_CALL), {}
for _, record in ipairs(read_records(step[2])) do
  if record.flushed or redis.call('EXISTS', record.key) == 0 then gone[#gone + 1] = record end
end
delete(gone)
return {(step[1] ~= '0' or strays) and step[1] or '', cleared + #gone}
