-- KEYS: the queue. Reply: the number of messages removed.
--include store.lua
local q = open(0)
if not q then return {'no queue'} end
local count, fields = length(0), {'largest', 0, 'due', NEVER}
for _, name in ipairs({'timeout', 'batch', 'capacity', 'limit', 'dead', 'last'}) do
  fields[#fields + 1] = name
  fields[#fields + 1] = call('HGET', KEYS[HASH], name)
end
call('UNLINK', KEYS[HASH], KEYS[HELD], KEYS[READY], KEYS[WAITING])
spread('HSET', KEYS[HASH], fields)
ring(q)
return {'ok', count}
