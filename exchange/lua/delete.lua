-- KEYS: the queue. ARGV: receipts. Reply: those that are stale.
local time = now()

-- A batch that is deleted as it was received is one run in HELD, which is much
-- cheaper to check and remove than its members one by one.
local function run_start()
  local deadline = #ARGV >= 32 and call('ZSCORE', KEYS[HELD], ARGV[1])
  if not deadline or deadline + 0 <= time then return nil end
  local rank = call('ZRANK', KEYS[HELD], ARGV[1])
  local run = call('ZRANGE', KEYS[HELD], rank, rank + #ARGV - 1)
  for i = 1, #ARGV do
    if run[i] ~= ARGV[i] then return nil end
  end
  return rank
end

local rank = run_start()
if rank then
  call('ZREMRANGEBYRANK', KEYS[HELD], rank, rank + #ARGV - 1)
  forget(ARGV)
  return {'ok', {}}
end

local live, stale = redeem(1, time)
if #live == 0 and call('EXISTS', KEYS[HASH]) == 0 then return {'no queue'} end
remove(live)
return {'ok', stale}
