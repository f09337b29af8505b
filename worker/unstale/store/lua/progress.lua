-- Changes one of the state's fields about refreshes or purges, if the shard is intact. Only `open` may create the
-- state.
local command, field, value = unpack(ARGV)
if intact() then redis.call(command, state, field, value) end
