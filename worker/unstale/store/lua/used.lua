-- Takes the uses that a reader has counted.
if intact() then count_uses(1) end
