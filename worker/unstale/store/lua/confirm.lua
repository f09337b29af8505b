-- Tells readers that all that was committed before `noted` has been applied, and sets the shard's limit.
local counter, noted, milliseconds, max_memory, shards = advance(), unpack(ARGV, 3)
if not counter then return nil end

local token = redis.call('HGET', state, 'token')
if milliseconds == '' then
  redis.call('SET', live, token)
else
  redis.call('SET', live, token, 'PXAT', math.floor(noted / 1000) + milliseconds)
end
redis.call('HSET', state, 'confirmed', noted)
if not redis.call('SET', KEYS[OWN_KEYS], '!', 'GET') then redis.call('HSET', state, 'reader:1', now()) end

-- Runs a command if it is allowed, and otherwise returns ''. Checking first keeps a denial out of the ACL log.
local function ask(...)
  local known, allowed = pcall(redis.acl_check_cmd, ...)
  local text = known and allowed and redis.pcall(...)
  return type(text) == 'string' and text or ''
end

local memory = ask('INFO', 'memory')
local function fact(name) return tonumber(memory:match('\n' .. name .. ':(%d+)')) end
local maxmemory, limit = fact('maxmemory'), (tonumber(max_memory) or DEFAULT_MEMORY) / shards
if maxmemory and maxmemory > 0 then
  local nodes = shards ~= '1' and tonumber(ask('CLUSTER', 'INFO'):match('cluster_size:(%d+)')) or 1
  local here = math.ceil(shards / math.max(nodes, 1))
  if max_memory == '' then limit = maxmemory / 4 / here end
  -- Lower our limit before Redis would evict or refuse the site's own keys. The exception is a max_memory in the map,
  -- on a Redis that evicts: such a Redis may be meant to be always full.
  if max_memory == '' or memory:find('maxmemory_policy:noeviction') then
    local free = 0.9 * maxmemory - fact('used_memory') + (fact('mem_not_counted_for_evict') or 0)
    local room = usage() + free / here
    if room < limit then limit = room < MIN_ROOM and 0 or room end
  end
end
redis.call('HSET', state, 'limit', math.floor(limit), 'guessed', maxmemory and 0 or 1)
return {counter}
