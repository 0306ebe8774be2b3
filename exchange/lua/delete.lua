-- KEYS: the queue. ARGV: '' and receipts; or, if they are a series, the first
-- receipt and the sequences of all. Reply: the receipts that are stale.
local time, series = now(), table.remove(ARGV, 1)
local bundles = call('HGET', KEYS[HASH], 'bundles') or ''
if series ~= '' then
  local from, to = string.find(bundles, series .. format(' %d ', #ARGV), 1, true)
  local stop = from and string.find(bundles, '\n', to, true)
  if from and sub(bundles, to + 1, stop - 1) + 0 > time then
    local others = sub(bundles, 1, from - 1) .. sub(bundles, stop + 1)
    if others == '' then ARGV[#ARGV + 1] = 'bundles' end
    spread('HDEL', KEYS[HASH], ARGV)
    if others ~= '' then call('HSET', KEYS[HASH], 'bundles', others) end
    return 'ok'
  end
  local prefix = sub(series, 1, 24)
  for i = 1, #ARGV do ARGV[i] = prefix .. ARGV[i] end
end

--include receipt.lua
unbundle(bundles)

-- Any other batch that is deleted as it was received is one run in HELD, which is
-- much cheaper to check and remove than its members one by one.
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
