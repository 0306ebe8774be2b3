-- KEYS: the queue. ARGV: receipts. Reply: those that are stale.
local live, stale = redeem(1, now())
if #live == 0 and call('EXISTS', KEYS[HASH]) == 0 then return {'no queue'} end
remove(live)
return {'ok', stale}
