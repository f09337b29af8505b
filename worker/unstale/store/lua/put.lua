-- Adds jobs to the queue. The arguments are pairs of a job and its heat.
if not intact() then return end
queue_jobs(ARGV)
