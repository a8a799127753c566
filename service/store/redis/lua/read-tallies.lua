-- KEYS: marks, the time of the first count
-- ARGV: shard TTL, the tier's two key prefixes, its bucket's length in ms, how many buckets
-- Gives: that time, and for each bucket, oldest first: its number since the epoch, and its two hashes.
local last = math.floor(stamp(KEYS[1], ARGV[1]) / 1000 / ARGV[4])
local buckets = {}
for index = last - ARGV[5] + 1, last do
  buckets[#buckets + 1] = { index, redis.call("HGETALL", ARGV[2] .. index), redis.call("HGETALL", ARGV[3] .. index) }
end
return { redis.call("GET", KEYS[2]), buckets }
