-- Returns the bytes that the shard uses, its limit (-1 until a worker sets one), and whether that was
-- set without knowing maxmemory.
local used = usage() + redis.call('ZCARD', seen) * SEEN_SIZE
return {used, tonumber(redis.call('HGET', state, 'limit')) or -1, number('guessed')}
