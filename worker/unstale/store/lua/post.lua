-- Leaves messages for the worker. Senders repeat what is lost, so a full inbox drops the rest.
local inbox = KEYS[OWN_KEYS]
for _, message in ipairs(ARGV) do
  if redis.call('LLEN', inbox) < MAX_INBOX then redis.call('RPUSH', inbox, message) end
end
