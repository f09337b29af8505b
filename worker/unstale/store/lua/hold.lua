-- Renews a lease's lock, frees it, or leaves in its place a hit-for-pass: why the page cannot be stored.
local lock = KEYS[OWN_KEYS]
local holder, value, milliseconds = unpack(ARGV)

if redis.call('GET', lock) ~= holder then return end
if value == holder then
  redis.call('PEXPIRE', lock, milliseconds)
elseif value == '' or not (intact() and keep(lock, value, 'PX', milliseconds)) then
  redis.call('DEL', lock)
end
