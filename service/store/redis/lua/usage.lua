-- KEYS: session index, content index
-- ARGV: idle ms
-- Returns: the shard's sessions that have not idled out, and its bytes of content
local since = redis.call("TIME")[1] * 1000000 - ARGV[1] * 1000
return { redis.call("ZCOUNT", KEYS[1], since, "+inf"), -(redis.call("ZSCORE", KEYS[2], "#bytes") or 0) }
