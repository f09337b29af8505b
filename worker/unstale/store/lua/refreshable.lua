-- Returns a cursor, and jobs with their heats for some of the pages that may be refreshed. With the cursor '', they
-- are picked at random. A pass through all of them starts with '0', and ends when that comes back.
local cursor, cause = unpack(ARGV)
if not intact() then return {'0', {}} end
local found
if cursor == '' then
  found = redis.call('HRANDFIELD', records, PAGES_PER_CALL, 'WITHVALUES')
else
  cursor, found = unpack(redis.call('HSCAN', records, cursor, 'COUNT', PAGES_PER_CALL))
end
local jobs, time = {}, now()
for i = 1, #found, 2 do
  local page = read_refresh(found[i + 1])
  if page then jobs[#jobs + 1] = {make_job(cause, page, found[i], time), page.heat} end
end
return {cursor, jobs}
