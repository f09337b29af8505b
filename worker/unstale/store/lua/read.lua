-- Notes that someone has read a page that the worker rendered, so that it stays warm.
local page = KEYS[OWN_KEYS]
if header(page).id then redis.call('SETRANGE', page, UNREAD_OFFSET, '\0') end
