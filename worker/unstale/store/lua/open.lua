-- Starts a worker's session, and flushes unless the shard is known to have seen every invalidation.
local session, identity, last_session, last_counter, token, secret, replicas = unpack(ARGV)
local position = last_session .. ' ' .. last_counter
local held = redis.call('HMGET', state, 'identity', 'session', 'counter', 'opened_from', 'replayed')

local cause = false
if not intact() then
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
  -- If the last flush is not yet swept up, the smaller lot of pages is left to expire.
  if redis.call('ZCARD', index) > redis.call('ZCARD', flushed) then
    redis.call('UNLINK', flushed)
    redis.call('RENAME', index, flushed)
  end
  redis.call('UNLINK', live, seen, index)
  redis.call('ZADD', index, 0, SENTINEL)
  redis.call('ZADD', seen, '+inf', SENTINEL)
  redis.call('HSETNX', state, 'stamp', 0)
  redis.call('HSET', state, 'token', token, 'secret', secret, 'identity', identity, 'floor', next_stamp())
  redis.call('HSET', state, 'replayed', 0, 'looked', now())
  redis.call('HDEL', state, 'runs')
end
if replicas ~= '1' then redis.call('HDEL', state, 'replayed', 'looked', 'runs') end
redis.call('HSET', state, 'session', session, 'counter', 0, 'opened_from', position)
return cause
