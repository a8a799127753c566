-- Counts content that has just been set, and makes room for it.
-- KEYS: marks, content index, content
-- ARGV: shard TTL, content key prefix, idle ms, byte budget, name
-- Returns: the names evicted
local now = stamp(KEYS[1], ARGV[1])
local size = redis.call("STRLEN", KEYS[3])
if size > 0 then use(KEYS[2], KEYS[3], ARGV[5], size, now, ARGV[3]) end
return shed(KEYS[2], ARGV[2], now, ARGV[3], ARGV[4])
