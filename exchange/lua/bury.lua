-- bury moves held messages to the dead queue, whose keys follow the queue's.
-- They are in Redis already, so the dead queue's maximum length does not apply.
local function bury(receipts, source, reason)
  if #receipts == 0 then return end
  local values = {}
  for i, receipt in ipairs(receipts) do
    values[i] = 'D' .. source .. '\n' .. reason .. '\n' .. (call('HGET', KEYS[HASH], sequence_of(receipt)) or '')
  end
  append(open(BELL), values, 1, #values)
  remove(receipts)
end
