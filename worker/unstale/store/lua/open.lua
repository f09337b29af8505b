-- Starts a worker's session, and flushes unless the shard is known to have seen every invalidation.
local session, identity, last_session, last_counter, token, secret, replicas = unpack(ARGV)
local position = last_session .. ' ' .. last_counter
local held = redis.call('HMGET', state, 'identity', 'session', 'counter', 'opened_from', 'replayed')
local format = shard_format()

local cause = false
if format and format ~= FORMAT then
  cause = 'new'
elseif not intact() then
  cause = last_session == '' and 'new' or 'lost'
elseif held[1] ~= identity then
  cause = 'database'
elseif replicas == '1' and not held[5] then
  cause = 'replica'
elseif held[2] == last_session then
  cause = tonumber(held[3]) < tonumber(last_counter) and 'behind'
else
  -- A session that ended before it committed anything leaves Postgres at the position it began from.
  cause = (last_session == '' or held[4] ~= position) and 'behind'
end

if cause then
  -- Flushed pages keep their records, so they count towards the limit until the sweeper has deleted them.
  if format ~= FORMAT or redis.call('EXISTS', records, histories) < 2 then
    redis.call('UNLINK', records, histories, queue, schedule, journal, unpack(KEYS, OWN_KEYS + 1))
    redis.call('HSET', records, '', '')
    redis.call('ZADD', histories, 0, END)
    redis.call('HSET', state, 'bytes', 0, 'histories_bytes', 0, 'queue_bytes', 0, 'journal_bytes', 0, 'strays', 0)
    redis.call('HDEL', state, 'waiting_bytes')
  end
  for _, field in ipairs(redis.call('HKEYS', state)) do
    if field:find('^pages:') then redis.call('HDEL', state, field) end
  end
  redis.call('HINCRBY', state, 'flushes', 1)
  redis.call('UNLINK', live, seen, seen_before, index)
  redis.call('SET', KEYS[OWN_KEYS], '!')
  -- Each key gets a member that is never removed, so that a missing key always means a loss.
  redis.call('ZADD', index, 0, END)
  redis.call('HSET', seen, END, '')
  redis.call('HSET', seen_before, END, '')
  redis.call('HSET', state, 'index_bytes', 0, 'entries', 0, 'dead', 0, 'seen_since', now())
  redis.call('HSET', state, 'token', token, 'secret', secret, 'identity', identity, 'floor', next_stamp())
  redis.call('HSET', state, 'replayed', 0, 'looked', now())
  redis.call('HDEL', state, 'runs')
  local flush = cmsgpack.pack({'flush', '', {}, '', '', cause}) -- a Cause: see drops.py
  redis.call('HSET', state, 'flush_cause', flush) -- for the sweeper, which deletes the pages
  if cause ~= 'new' then note_drop(flush, '') end
end
if replicas ~= '1' then redis.call('HDEL', state, 'replayed', 'looked', 'runs') end
redis.call('HSET', state, 'session', session, 'counter', 0, 'opened_from', position)
return cause
