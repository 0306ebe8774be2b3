-- KEYS: the queue. ARGV: receipts. Reply: those that are stale.
--include receipt.lua
local time = now()

-- A batch that is deleted as it was received is one run in HELD, which is much
-- cheaper to check and remove than its members one by one.
local function find_run()
  local rank = #ARGV >= 4 and call('ZRANK', KEYS[HELD], ARGV[1])
  if not rank or rank < call('ZCOUNT', KEYS[HELD], '-inf', format('%d', time)) then return nil end
  local first, last = format('%d', rank), format('%d', rank + #ARGV - 1)
  local run = call('ZRANGE', KEYS[HELD], first, last)
  for i = 1, #ARGV do
    if run[i] ~= ARGV[i] then return nil end
  end
  return first, last
end

local first, last = find_run()
if first then
  call('ZREMRANGEBYRANK', KEYS[HELD], first, last)
  forget(ARGV)
  return 'ok'
end

local live, stale = redeem(1, time)
if #live == 0 and call('EXISTS', KEYS[HASH]) == 0 then return {'no queue'} end
remove(live)
return #stale == 0 and 'ok' or {'ok', stale}
