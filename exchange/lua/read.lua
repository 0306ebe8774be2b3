-- Runs one reading command on each key. As a script it goes to the primary and
-- fails at once in an outage, where a plain read might do neither.
-- ARGV: the command, and what follows the key. Reply: one for each key.
local replies = {'ok'}
for i, key in ipairs(KEYS) do replies[i + 1] = call(ARGV[1], key, unpack(ARGV, 2)) end
return replies
