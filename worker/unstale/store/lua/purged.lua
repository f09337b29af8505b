-- Notes that the pages of a session's drops, up to a count, are gone from the edge. A worker that has lost the lead may
-- still finish its purges, and must not move the note backwards.
local session, drops = ARGV[1], tonumber(ARGV[2])
local held = redis.call('HMGET', state, 'session', 'purged_session', 'purged')
if session ~= held[1] or (session == held[2] and drops <= tonumber(held[3])) then return end
redis.call('HSET', state, 'purged_session', session, 'purged', drops)
