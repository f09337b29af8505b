-- Takes the most read job out of the queue, and returns it with its heat.
local first = redis.call('ZPOPMAX', queue)
if first[1] then redis.call('HSET', state, 'queue_bytes', math.max(number('queue_bytes') - member_size(first[1]), 0)) end
return first
