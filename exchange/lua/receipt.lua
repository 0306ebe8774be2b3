-- A receipt is nnnnnnnn-nnnn-8ddd-8ddd-ssssssssssss in hexadecimal: a nonce,
-- the delivery count and the message's sequence number.

local function sequence_of(receipt)
  return string.sub(receipt, 25)
end

local function deliveries_of(receipt)
  return tonumber(string.sub(receipt, 16, 18) .. string.sub(receipt, 21, 23), 16)
end

-- redeem splits ARGV[first..] into the receipts whose timeout runs and the rest.
local function redeem(first, time)
  local receipts, live, stale = {}, {}, {}
  for i = first, #ARGV do receipts[i - first + 1] = ARGV[i] end
  local deadlines, count = spread('ZMSCORE', KEYS[HELD], receipts), 0
  for i = 1, #receipts do
    if deadlines[i] and deadlines[i] + 0 > time then
      count = count + 1
      live[count] = receipts[i]
    else
      stale[#stale + 1] = receipts[i]
    end
  end
  return live, stale
end

-- remove takes held messages out of the queue.
local function remove(receipts)
  local sequences = {}
  for i = 1, #receipts do sequences[i] = sequence_of(receipts[i]) end
  spread('ZREM', KEYS[HELD], receipts)
  spread('HDEL', KEYS[HASH], sequences)
end
