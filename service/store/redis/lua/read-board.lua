-- KEYS: marks, then the notices
-- ARGV: shard TTL, mark names
-- Gives: now, born, marks that are set, each notice or nil
local now, born = stamp(KEYS[1], ARGV[1])
local notices = {}
if #KEYS > 1 then notices = redis.call("MGET", unpack(KEYS, 2)) end
return { now, born, marksAmong(KEYS[1], ARGV[2]), notices }
