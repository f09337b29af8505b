-- Replaces a URL's history if it is still the old one. Returns 1 if it did, 0 if not, -1 for no room.
local history = KEYS[OWN_KEYS]
local existed, old, new = unpack(ARGV, 1, 3)
if not intact() then return -1 end
count_uses(4)
if redis.call('GET', history) ~= (existed == '1' and old) then return 0 end
return keep(history, new) and 1 or -1
