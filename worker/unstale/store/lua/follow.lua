-- Reads the journal from a cursor, which is a session and a count of drops. Returns the present session and count, and
-- then the cause and the names of each newer entry. The entries are left out if they are lost or too many.
local followed_session, followed, most_bytes = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local session, drops = redis.call('HGET', state, 'session') or '', number('drops')
local behind, entries, bytes = drops - followed, {}, 0
if session ~= followed_session or behind < 0 or behind > 5 * PAGES_PER_CALL then return {session, drops} end

for position = 0, behind - 1 do
  local entry = redis.call('LINDEX', journal, position)
  if not entry or bytes > most_bytes then return {session, drops} end
  local _, cause, names = read_drop(entry)
  entries[#entries + 1] = {cause, names}
  bytes = bytes + #entry
end
return {session, drops, entries}
