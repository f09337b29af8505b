-- Records the worker's check of the read replicas. `looked` is when it began. The replicas have replayed every change
-- whose invalidation has a stamp up to `stamp`. `runs` changes when one restarts, and is '' if one cannot be reached.
local session, looked, stamp, runs = unpack(ARGV)
local held = redis.call('HMGET', state, 'session', 'runs')
if held[1] ~= session then return end

-- A replica can start again from an earlier point than it had reached, and renders under way may have
-- read that. Ending the session makes the worker flush, which refuses them.
if runs ~= '' and held[2] and held[2] ~= runs then
  redis.call('HDEL', state, 'session', 'opened_from', 'replayed')
  redis.call('DEL', live)
  return
end
redis.call('HSET', state, 'looked', looked, 'replayed', stamp)
if runs ~= '' then redis.call('HSET', state, 'runs', runs) end
