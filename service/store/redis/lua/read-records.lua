-- KEYS: marks, then the records
-- ARGV: shard TTL, mark names
-- Returns: now, born, marks that are set, each record or nil
local now, born = stamp(KEYS[1], ARGV[1])
local records = {}
if #KEYS > 1 then records = redis.call("MGET", unpack(KEYS, 2)) end
return { now, born, marksAmong(KEYS[1], ARGV[2]), records }
