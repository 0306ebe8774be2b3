-- KEYS: the queue. ARGV: milliseconds from now; receipts. Reply: those that are stale.
--include store.lua
--include receipt.lua
local q, time = open(0), now()
if not q then return {'no queue'} end
unbundle()
local live, stale = redeem(2, time)
if #live > 0 then
  local deadline, held = time + ARGV[1], {}
  for i, receipt in ipairs(live) do held[2 * i - 1], held[2 * i] = deadline, receipt end
  despite_full_memory()
  spread('ZADD', KEYS[HELD], held)
  expect(q, deadline)
end
return {'ok', stale}
