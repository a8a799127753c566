-- KEYS: marks, the time of the first count
-- ARGV: shard TTL
-- Returns: a stamp, and that time.
return { (stamp(KEYS[1], ARGV[1])), redis.call("GET", KEYS[2]) }
