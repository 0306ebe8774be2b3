-- Ends deliveries without deleting their messages.
-- KEYS: the queue; once asked for, its dead queue.
-- ARGV: the dead queue whose keys were given, or ''; the queue's name; 'retry',
-- 'refund' or 'reject'; a delay in milliseconds; the reason for a burial; receipts.
-- Reply: the receipts that are stale, and the number buried.
--include store.lua
--include receipt.lua
--include bury.lua
local q, time, verdict = open(0), now(), ARGV[3]
if not q then return {'no queue'} end
local policy = call('HMGET', KEYS[HASH], 'limit', 'dead')
local limit = policy[1] + 0
if verdict == 'reject' and limit == 0 then return {'no dead queue'} end

unbundle()
local live, stale = redeem(6, time)
local due = ARGV[4] == '0' and 0 or time + ARGV[4]
local seen, spent, back, waiting = {}, {}, {}, {}
for _, receipt in ipairs(live) do
  if not seen[receipt] then
    seen[receipt] = true
    local count = deliveries_of(receipt) - (verdict == 'refund' and 1 or 0)
    if verdict == 'reject' or (limit > 0 and count >= limit) then
      spent[#spent + 1] = receipt
    else
      back[#back + 1] = receipt
      waiting[#waiting + 1] = due
      waiting[#waiting + 1] = sequence_of(receipt) .. count
    end
  end
end
if #spent > 0 and ARGV[1] ~= policy[2] then return {'need dead', policy[2]} end

despite_full_memory()
bury(spent, ARGV[2], ARGV[5])
spread('ZREM', KEYS[HELD], back)
spread('ZADD', KEYS[WAITING], waiting)
if #back > 0 then expect(q, due) end
return {'ok', stale, #spent}
