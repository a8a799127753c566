-- Stores content unless its name is taken.
-- KEYS: marks, content index, content
-- ARGV: shard TTL, content key prefix, idle ms, byte budget, name, bytes
-- Gives: the names evicted, and the bytes that were there first if they differ
local now = stamp(KEYS[1], ARGV[1])
local first = redis.call("SET", KEYS[3], ARGV[6], "NX", "GET", "PX", ARGV[3])
use(KEYS[2], KEYS[3], ARGV[5], #(first or ARGV[6]), now, ARGV[3])
return { shed(KEYS[2], ARGV[2], now, ARGV[3], ARGV[4]), first ~= ARGV[6] and first }
