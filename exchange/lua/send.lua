-- Stores messages in every one of several queues, or in none.
-- KEYS: the queues; for a publish, then the exchanges' revisions.
-- ARGV: the messages' delays joined by spaces, or ''; for each queue the index in
-- ARGV of its first and last message; the messages; for a publish, then the
-- exchange and the revision by which they were routed.
--include store.lua
local count = math.floor(#KEYS / BELL)
if #KEYS > count * BELL and call('HGET', KEYS[#KEYS], ARGV[#ARGV - 1]) ~= ARGV[#ARGV] then
  return {'changed'}
end

local queues = {}
for i = 1, count do
  local q = open((i - 1) * BELL)
  if not q then return {'no queue', i} end
  q.from, q.to = ARGV[2 * i] + 0, ARGV[2 * i + 1] + 0
  if q.to - q.from >= room(q) then return {'full', i} end
  queues[i] = q
end

local delays
if ARGV[1] ~= '' then
  local i = 2 * count + 2
  delays = {}
  for delay in string.gmatch(ARGV[1], '%d+') do
    delays[i], i = delay + 0, i + 1
  end
end
for i = 1, count do
  append(queues[i], ARGV, queues[i].from, queues[i].to, delays)
end
return 'ok'
