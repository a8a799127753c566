-- Compare-and-set on a session, whose value is its revision, a space and its record.
-- KEYS: marks, session index, session
-- ARGV: shard TTL, session name, expected revision, next value ("": delete), idle ms, most sessions, session key prefix
-- Returns: the values of the sessions evicted, or nil on a conflict
local now = stamp(KEYS[1], ARGV[1])
local current = redis.call("GET", KEYS[3])
if (current and string.match(current, "^%S*") or "") ~= ARGV[3] then return nil end

if ARGV[4] == "" then
  redis.call("DEL", KEYS[3])
  redis.call("ZREM", KEYS[2], ARGV[2])
  return {}
elseif current then
  redis.call("SET", KEYS[3], ARGV[4], "KEEPTTL")
  return {}
end

redis.call("SET", KEYS[3], ARGV[4], "PX", ARGV[5])
redis.call("ZADD", KEYS[2], now, ARGV[2])
redis.call("PEXPIRE", KEYS[2], ARGV[1])

-- Both clean-ups are bounded, so that no call blocks Redis; later calls finish the work.
local idle = redis.call("ZRANGE", KEYS[2], "-inf", now - ARGV[5] * 1000, "BYSCORE", "LIMIT", 0, 100)
if #idle > 0 then redis.call("ZREM", KEYS[2], unpack(idle)) end
local evicted = {}
for _ = 1, math.min(redis.call("ZCARD", KEYS[2]) - ARGV[6], 100) do
  local value = redis.call("GETDEL", ARGV[7] .. redis.call("ZPOPMIN", KEYS[2])[1])
  if value then evicted[#evicted + 1] = value end
end
return evicted
