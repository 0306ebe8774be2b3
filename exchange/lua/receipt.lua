-- A receipt is nnnnnnnn-nnnn-8ddd-8ddd-ssssssssssss in hexadecimal: a nonce,
-- the delivery count and the message's sequence number.

local function sequence_of(receipt)
  return sub(receipt, 25)
end

local function deliveries_of(receipt)
  return tonumber(sub(receipt, 16, 18) .. sub(receipt, 21, 23), 16)
end

-- unbundle gives each bundled message its own entry in HELD. It must come before any
-- use of HELD by receipt or by deadline. A caller that has read the field passes it.
local function unbundle(bundles)
  bundles = bundles or call('HGET', KEYS[HASH], 'bundles') or ''
  if bundles == '' then return end
  local held, h = {}, 0
  for first, count, deadline in string.gmatch(bundles, BUNDLE) do
    local prefix, start = sub(first, 1, 24), tonumber(sequence_of(first), 16)
    for number = start + count - 1, start, -1 do
      held[h + 1], held[h + 2], h = deadline, format('%s%012x', prefix, number), h + 2
    end
  end
  call('HDEL', KEYS[HASH], 'bundles') -- first, so that a full Redis allows the rest
  spread('ZADD', KEYS[HELD], held)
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
