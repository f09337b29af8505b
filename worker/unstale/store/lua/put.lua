-- Adds jobs to the queue. The arguments are pairs of a job and its heat.
if not intact() then return end
for i = 1, #ARGV, 2 do add_job(ARGV[i], ARGV[i + 1]) end
