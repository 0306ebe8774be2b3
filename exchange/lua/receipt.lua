-- A receipt is nnnnnnnn-nnnn-8ddd-8ddd-ssssssssssss in hexadecimal: a nonce,
-- the delivery count and the message's sequence number.

local function sequence_of(receipt)
  return sub(receipt, 25)
end

local function deliveries_of(receipt)
  return tonumber(sub(receipt, 16, 18) .. sub(receipt, 21, 23), 16)
end

-- redeem splits ARGV[first..] into the receipts whose timeout runs and the rest.
local function redeem(first, time)
  local receipts = ARGV
  if first > 1 then
    receipts = {}
    for i = first, #ARGV do receipts[i - first + 1] = ARGV[i] end
  end
  -- Each deadline is overwritten by a live receipt, or dropped: a new table costs more.
  local live, stale, count, running = spread('ZMSCORE', KEYS[HELD], receipts), {}, 0, nil
  for i = 1, #receipts do
    local deadline = live[i]
    live[i] = nil
    if deadline == running or (deadline and deadline + 0 > time) then
      count, running = count + 1, deadline
      live[count] = receipts[i]
    else
      stale[#stale + 1] = receipts[i]
    end
  end
  return live, stale
end

-- forget deletes the receipts' messages from the hash. It overwrites the receipts.
local function forget(receipts)
  for i = 1, #receipts do receipts[i] = sequence_of(receipts[i]) end
  spread('HDEL', KEYS[HASH], receipts)
end

-- remove takes held messages out of the queue. It overwrites the receipts.
local function remove(receipts)
  spread('ZREM', KEYS[HELD], receipts)
  forget(receipts)
end
