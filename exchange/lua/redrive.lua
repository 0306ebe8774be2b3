-- Moves held messages back to the queue that buried them, as many as fit.
-- KEYS: the dead queue; that queue. ARGV: receipts.
-- Reply: the number moved, and the receipts of those that did not fit.
--include store.lua
--include receipt.lua
local source = open(BELL)
if not source then return {'no queue'} end
unbundle()
local free = room(source)
local moved, values, left = {}, {}, {}
for i, receipt in ipairs((redeem(1, now()))) do
  if i <= free then
    local value = call('HGET', KEYS[HASH], sequence_of(receipt))
    local _, mark = string.find(value, '^D[^\n]*\n[^\n]*\n')
    moved[i], values[i] = receipt, sub(value, mark + 1)
  else
    left[#left + 1] = receipt
  end
end
despite_full_memory()
append(source, values, 1, #values)
remove(moved)
return {'ok', #moved, left}
