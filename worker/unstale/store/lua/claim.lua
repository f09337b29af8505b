-- Takes renders that are due. They stay in the queue, due later, in case this worker dies.
local time = now()
local due = time + ARGV[2] * 1000
local jobs = redis.call('ZRANGEBYSCORE', queue, 0, time, 'LIMIT', 0, ARGV[1])
for _, job in ipairs(jobs) do redis.call('ZADD', queue, due, job) end
return {due, jobs}
