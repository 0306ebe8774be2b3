-- KEYS: the queue. Reply: the numbers of ready, in-flight and delayed messages.
--include store.lua
if call('EXISTS', KEYS[HASH]) == 0 then return {'no queue'} end
local later = format('(%d', now())
local flying, delayed = call('ZCOUNT', KEYS[HELD], later, '+inf'), call('ZCOUNT', KEYS[WAITING], later, '+inf')
return {'ok', length(0) - flying - delayed, flying, delayed}
