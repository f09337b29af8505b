-- Notes that someone has read a page that the worker rendered, so that it stays warm.
local page = KEYS[7]
local _, _, _, unread = header(page)
if unread and unread <= MAX_UNREAD then redis.call('SETRANGE', page, UNREAD_OFFSET, '\0') end
