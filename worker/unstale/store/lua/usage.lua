-- Returns the bytes that the shard uses, its limit (-1 until a worker sets one), and whether that was
-- set without knowing maxmemory.
local used = usage()
return {used + redis.call('ZCARD', seen) * SEEN_SIZE, tonumber(redis.call('HGET', state, 'limit')) or -1, number('guessed')}
