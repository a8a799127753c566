-- Writes shared records, each stored as "rank writtenAt body".
-- KEYS: marks, then the records
-- ARGV: shard TTL, then for each record: rank, expected rank ("": any but a higher one), TTL, body ("": delete)
-- Returns: 1, or 0 with nothing changed if an expected rank is not there
local now = stamp(KEYS[1], ARGV[1])
local ranks = {}
for i = 2, #KEYS do
  ranks[i] = tonumber(string.match(redis.call("GET", KEYS[i]) or "", "^%d+") or 0)
  local expected = tonumber(ARGV[4 * i - 5])
  if expected and expected ~= ranks[i] then return 0 end
end
for i = 2, #KEYS do
  local rank, expected, ttl, body = unpack(ARGV, 4 * i - 6, 4 * i - 3)
  if expected ~= "" or tonumber(rank) >= ranks[i] then
    if body == "" then
      redis.call("DEL", KEYS[i])
    else
      redis.call("SET", KEYS[i], string.format("%s %.0f %s", rank, now, body), "PX", ttl)
    end
  end
end
return 1
