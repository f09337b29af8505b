-- Returns the names of some pages under a tag, and the cursor for the next ones.
if not intact() then return {{}, ''} end
local entries, names = {}, {}
local cursor = search(ARGV[1], ARGV[2], entries, PAGES_PER_CALL)
for i, page in ipairs(pages_of(entries)) do names[i] = page.name end
return {names, cursor or ''}
