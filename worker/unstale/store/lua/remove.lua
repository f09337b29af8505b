-- Deletes a page, if that very page is still there.
local id, cause = unpack(ARGV)
if not intact() then return end
delete_pages({id:sub(1, FIELD_LENGTH)}, cause)
