-- KEYS: the queue. Reply: the numbers of ready, in-flight and delayed messages.
--include store.lua
if call('EXISTS', KEYS[HASH]) == 0 then return {'no queue'} end
local time = now()
local later = format('(%d', time)
local flying = bundled(0, time) + call('ZCOUNT', KEYS[HELD], later, '+inf')
local delayed = call('ZCOUNT', KEYS[WAITING], later, '+inf')
return {'ok', length(0) - flying - delayed, flying, delayed}
