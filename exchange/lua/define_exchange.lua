-- Creates, changes or deletes an exchange, if it is still at the revision that was read.
-- KEYS: the namespace's exchanges, revisions, queues and uses.
-- ARGV: name; revision read, or ''; new revision; definition, or '' to delete; the most
-- exchanges allowed; the number of queues to bind; those; the queues to unbind.
local exchanges, revisions, queues, uses, name = KEYS[1], KEYS[2], KEYS[3], KEYS[4], ARGV[1]
if (call('HGET', revisions, name) or '') ~= ARGV[2] then return {'changed'} end
if ARGV[2] == '' and call('HLEN', exchanges) >= ARGV[5] + 0 then return {'too many'} end
local bind, unbind = {}, {}
for i = 7, #ARGV do
  local use = ARGV[i] .. '\nexchange ' .. name
  if i >= 7 + ARGV[6] then
    unbind[#unbind + 1] = use
  elseif call('SISMEMBER', queues, ARGV[i]) == 1 then
    bind[#bind + 1] = 0
    bind[#bind + 1] = use
  else
    return {'no queue', ARGV[i]}
  end
end
spread('ZREM', uses, unbind)
if ARGV[4] == '' then
  call('HDEL', exchanges, name)
  call('HDEL', revisions, name)
else
  call('HSET', exchanges, name, ARGV[4])
  call('HSET', revisions, name, ARGV[3])
end
spread('ZADD', uses, bind)
return {'ok'}
