-- KEYS: the queue; the namespace's queues and uses. ARGV: its name.
--include store.lua
local q, queues, uses, name = open(0), KEYS[BELL + 1], KEYS[BELL + 2], ARGV[1]
if not q then return {'no queue'} end
local use = call('ZRANGEBYLEX', uses, '[' .. name .. '\n', '(' .. name .. '\v', 'LIMIT', 0, 1)[1]
if use then return {'in use', sub(use, #name + 2)} end
call('ZREM', uses, call('HGET', KEYS[HASH], 'dead') .. '\nqueue ' .. name)
call('SREM', queues, name)
if q.listening then
  -- Removing the bell would not wake those who wait on it.
  ring(q)
  call('PEXPIRE', KEYS[BELL], 10000)
else
  call('UNLINK', KEYS[BELL])
end
call('UNLINK', KEYS[HASH], KEYS[HELD], KEYS[READY], KEYS[WAITING])
return {'ok'}
