-- Deletes a page, if that very page is still there.
local id, cause = unpack(ARGV)
if not intact() then return end
local names = delete_pages({id:sub(1, FIELD_LENGTH)})
if names[1] then note_drop(cause, names[1]) end
