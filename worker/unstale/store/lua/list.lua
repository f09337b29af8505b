-- Returns the names of some pages under a tag, and the cursor for the next ones.
if not intact() then return {{}, ''} end
local tag, fields, names = ARGV[1], {}, {}
local cursor = search(tag:sub(1, ID_LENGTH), tag:sub(ID_LENGTH + 1), ARGV[2] ~= '' and ARGV[2], nil, fields, PAGES_PER_CALL)
for i, page in ipairs(pages_of(fields)) do names[i] = page.name end
return {names, cursor or ''}
