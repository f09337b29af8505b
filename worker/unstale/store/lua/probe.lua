-- Tries two things that our scripts need and some hosts forbid. Returns the first that fails, with Redis's error.
-- Like `lease` and `store`, this script is refused by a full Redis.
local time = redis.pcall('TIME')
if time.err then return {'time', time.err} end

-- A drop finds its pages in the index, so their keys cannot be among KEYS. This key is named as a page's is.
local found = redis.pcall('EXISTS', shard .. ':probe')
if type(found) == 'table' then return {'keys', found.err} end
