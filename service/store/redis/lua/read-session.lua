-- All that a warm plan needs.
-- KEYS: marks, session index, session
-- ARGV: shard TTL, mark names, session name, idle ms (0: do not touch)
-- Returns: now, born, marks that are set, the session or nil
local now, born, newSecond = stamp(KEYS[1], ARGV[1])
local session
if ARGV[4] == "0" then
  session = redis.call("GET", KEYS[3])
else
  session = redis.call("GETEX", KEYS[3], "PX", ARGV[4])
  local added = session and redis.call("ZADD", KEYS[2], now, ARGV[3]) == 1
  if added then redis.call("PEXPIRE", KEYS[2], ARGV[1]) end
end
if newSecond then redis.call("PEXPIRE", KEYS[2], ARGV[1]) end
return { now, born, marksAmong(KEYS[1], ARGV[2]), session }
