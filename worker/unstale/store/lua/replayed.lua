-- Records a look at the read replicas: when it began, up to which stamp they have the changes behind all
-- invalidations, and which run of each server it met. `runs` is empty if one could not be reached.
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
