-- Sets a key for a while, if there is room for it.
if intact() then keep(KEYS[OWN_KEYS], ARGV[1], 'PX', ARGV[2]) end
