-- KEYS: marks
-- ARGV: shard TTL, tally key prefix, minutes
-- Gives: for each minute, oldest first: its number since the epoch, and name, count, name, count...
local last = math.floor(stamp(KEYS[1], ARGV[1]) / 60000000)
local minutes = {}
for minute = last - ARGV[3] + 1, last do
  minutes[#minutes + 1] = { minute, redis.call("HGETALL", ARGV[2] .. minute) }
end
return minutes
