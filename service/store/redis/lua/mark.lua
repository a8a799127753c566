-- Stamps one mark, and prunes a few old ones. The birth stamp moves past what is pruned, so nothing is forgiven.
-- KEYS: marks
-- ARGV: shard TTL, mark name, a mark's life in ms, most marks
-- Returns: the ms until a failover has settled
local now = stamp(KEYS[1], ARGV[1])
redis.call("ZADD", KEYS[1], now, ARGV[2])

local excess = markCount(KEYS[1]) - ARGV[4]
local oldest = redis.call("ZRANGE", KEYS[1], 0, GUARD - 1, "BYSCORE", "LIMIT", 0, 16, "WITHSCORES")
for i = 1, #oldest, 2 do
  local name, at = oldest[i], tonumber(oldest[i + 1])
  if name ~= "#born" and name ~= "#clock" and (excess > 0 or at < now - ARGV[3] * 1000) then
    redis.call("ZADD", KEYS[1], "GT", at + 1, "#born")
    redis.call("ZREM", KEYS[1], name)
    excess = excess - 1
  end
end
return math.max(0, (redis.call("ZSCORE", KEYS[1], "#settled") or GUARD) - GUARD - msOf(now))
