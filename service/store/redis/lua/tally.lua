-- Adds to the counts of the current minute.
-- KEYS: marks
-- ARGV: shard TTL, tally key prefix, minutes to keep, then name, count, name, count...
local key = ARGV[2] .. math.floor(stamp(KEYS[1], ARGV[1]) / 60000000)
for i = 4, #ARGV, 2 do redis.call("HINCRBY", key, ARGV[i], ARGV[i + 1]) end
redis.call("EXPIRE", key, (ARGV[3] + 1) * 60)
