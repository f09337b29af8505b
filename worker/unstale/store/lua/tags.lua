-- Returns a page's tags in the next chunks of the index, and the cursor for those that follow, if any do.
-- Only the index holds them, so all of it has to be read. See chunks.lua and index.lua for its layout.
local field, cursor, tags = ARGV[1], ARGV[2], {}
local DIGEST_LENGTH, HEAD = TAG_LENGTH - ID_LENGTH, TAG_LENGTH + FIELD_LENGTH
local chunks = redis.call('ZRANGEBYLEX', index, '[' .. cursor, '+', 'LIMIT', 0, PAGES_PER_CALL)
for _, chunk in ipairs(chunks) do
  local at = chunk:find(field, HEAD + 1, true)
  while at do
    if (at - HEAD - 1) % (DIGEST_LENGTH + FIELD_LENGTH) == DIGEST_LENGTH then
      tags[#tags + 1] = chunk:sub(1, ID_LENGTH) .. chunk:sub(at - DIGEST_LENGTH, at - 1)
    end
    at = chunk:find(field, at + 1, true)
  end
end
return {tags, #chunks == PAGES_PER_CALL and chunks[#chunks]:sub(1, HEAD) .. END or ''}
