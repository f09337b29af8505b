-- Returns the bytes that the shard uses, its limit (-1 until a worker sets one), and whether that was
-- set without knowing maxmemory.
local remembered = redis.call('HLEN', seen) + redis.call('HLEN', seen_before)
local used = usage() + remembered * SEEN_SIZE + number('journal_bytes')
return {used, tonumber(redis.call('HGET', state, 'limit')) or -1, number('guessed')}
