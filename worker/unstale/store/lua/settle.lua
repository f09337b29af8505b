-- Finishes or postpones a claimed render, unless a later change has queued it again.
local job, claimed, milliseconds = unpack(ARGV)
if tonumber(redis.call('ZSCORE', queue, job) or 0) ~= tonumber(claimed) then return 0 end
if milliseconds == '' then
  redis.call('ZREM', queue, job)
  local size = member_size(job)
  if number('queue_bytes') >= size then redis.call('HINCRBY', state, 'queue_bytes', -size) end
  return 0
end
local due = now() + milliseconds * 1000
redis.call('ZADD', queue, due, job)
return due
