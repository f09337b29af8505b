-- Returns the members and scores of some sorted sets, and deletes the sets if asked to.
local found = {}
for i, key in ipairs({unpack(KEYS, OWN_KEYS)}) do
  found[i] = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
  if ARGV[1] == '1' then redis.call('UNLINK', key) end
end
return found
