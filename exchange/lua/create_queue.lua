-- KEYS: the queue's hash; the namespace's queues and uses.
-- ARGV: name, timeout, batch, capacity, limit, dead queue or '', the most queues allowed.
local queues, uses, name, dead = KEYS[2], KEYS[3], ARGV[1], ARGV[6]
if call('EXISTS', KEYS[HASH]) == 1 then return {'exists'} end
if dead ~= '' and call('SISMEMBER', queues, dead) == 0 then return {'no queue'} end
if call('SCARD', queues) >= ARGV[7] + 0 then return {'too many'} end
call('HSET', KEYS[HASH], 'timeout', ARGV[2], 'batch', ARGV[3], 'capacity', ARGV[4], 'limit', ARGV[5], 'dead', dead,
  'last', 0, 'largest', 0, 'due', NEVER)
call('SADD', queues, name)
if dead ~= '' then call('ZADD', uses, 0, dead .. '\nqueue ' .. name) end
return {'ok'}
