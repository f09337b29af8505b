-- Records that every read replica has the changes behind all invalidations up to a stamp.
local session, stamp = unpack(ARGV)
if redis.call('HGET', state, 'session') == session then redis.call('HSET', state, 'replayed', stamp) end
