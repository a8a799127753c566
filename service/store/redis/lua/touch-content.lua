-- Records uses of content, oldest first.
-- KEYS: marks, content index
-- ARGV: shard TTL, content key prefix, idle ms, byte budget, then the names
-- Returns: the names that are not there, or no longer
local now = stamp(KEYS[1], ARGV[1])
local gone = {}
for i = 5, #ARGV do
  local key = ARGV[2] .. ARGV[i]
  local size = redis.call("STRLEN", key)
  if size > 0 then use(KEYS[2], key, ARGV[i], size, now - #ARGV + i, ARGV[3]) else gone[#gone + 1] = ARGV[i] end
end
for _, name in ipairs(shed(KEYS[2], ARGV[2], now, ARGV[3], ARGV[4])) do gone[#gone + 1] = name end
return gone
