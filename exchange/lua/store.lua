-- Putting messages into the queue whose keys follow KEYS[at].

-- open reads what storing needs. It returns nil if there is no such queue.
local function open(at)
  local f = call('HMGET', KEYS[at + HASH], 'last', 'capacity', 'largest', 'due', 'listening')
  if not f[1] then return nil end
  return {at = at, last = f[1] + 0, capacity = f[2] + 0, largest = f[3] + 0, due = f[4] + 0, listening = f[5]}
end

-- bundled counts the bundled messages whose deadline is after the given time.
local function bundled(at, time)
  local sum = 0
  for _, count, deadline in string.gmatch(call('HGET', KEYS[at + HASH], 'bundles') or '', BUNDLE) do
    if deadline + 0 > time then sum = sum + count end
  end
  return sum
end

local function length(at)
  return bundled(at, 0) + call('LLEN', KEYS[at + READY]) + call('ZCARD', KEYS[at + HELD]) + call('ZCARD', KEYS[at + WAITING])
end

-- room is how many more messages the queue takes.
local function room(q)
  if q.capacity == 0 then return NEVER end
  return q.capacity - length(q.at)
end

-- ring wakes the receivers that wait for the queue. It is free if there are none.
local function ring(q)
  if q.listening then
    call('XADD', KEYS[q.at + BELL], 'MAXLEN', '1', '*', 'ring', '')
    call('HDEL', KEYS[q.at + HASH], 'listening')
    q.listening = false
  end
end

-- expect notes that a hidden message becomes visible at the given time.
local function expect(q, time)
  if time < q.due then
    q.due = time
    call('HSET', KEYS[q.at + HASH], 'due', time)
    ring(q)
  end
end

-- append stores values[first..last] as new messages. If there are delays,
-- delays[i] is that of values[i] in milliseconds.
local function append(q, values, first, last, delays)
  local count = last - first + 1
  local fields, ready, waiting = list(2 * count + 4), list(count), {}
  local number, largest, due, time = q.last, q.largest, NEVER, delays and now()
  local f, r = 2, 0
  for i = first, last do
    number = number + 1
    local sequence, value = format('%012x', number), values[i]
    fields[f + 1], fields[f + 2], f = sequence, value, f + 2
    if #value > largest then largest = #value end
    if delays and delays[i] > 0 then
      waiting[#waiting + 1] = time + delays[i]
      waiting[#waiting + 1] = sequence .. '0'
      due = math.min(due, time + delays[i])
    else
      r = r + 1
      ready[r] = sequence
    end
  end
  fields[1], fields[2] = 'last', format('%d', number)
  if largest > q.largest then fields[f + 1], fields[f + 2] = 'largest', largest end
  spread('HSET', KEYS[q.at + HASH], fields)
  spread('RPUSH', KEYS[q.at + READY], ready)
  spread('ZADD', KEYS[q.at + WAITING], waiting)
  expect(q, due)
  if r > 0 then ring(q) end
end
