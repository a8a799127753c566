-- Keeps a baseline. Where there is no room, those that nothing refers to go, and then for a key the longest unlisted.
-- KEYS: the latest by name, the changes by name, the latest by lineage, the baselines by digest with "#bytes"
-- ARGV: digest, the baseline, whether it is a key's, most bytes, most baselines, TTL
local baselines, digest, bytes = KEYS[4], ARGV[1], #ARGV[2]
if redis.call("HEXISTS", baselines, digest) == 1 then return end

local function isFull()
  local total = tonumber(redis.call("HGET", baselines, "#bytes") or 0)
  return total + bytes > tonumber(ARGV[4]) or redis.call("HLEN", baselines) > tonumber(ARGV[5])
end

if isFull() then
  local listedAt = {}
  for _, key in ipairs({ KEYS[1], KEYS[3] }) do
    for _, stored in ipairs(redis.call("HVALS", key)) do
      local at, used = string.match(stored, "^(%d+) ([^. ]+)")
      listedAt[used] = math.max(listedAt[used] or 0, tonumber(at))
    end
  end
  local all = redis.call("HKEYS", baselines)
  table.sort(all, function(a, b) return (listedAt[a] or 0) < (listedAt[b] or 0) end)
  for _, each in ipairs(all) do
    if listedAt[each] and (ARGV[3] == "0" or not isFull()) then break end
    if each ~= "#bytes" then
      redis.call("HINCRBY", baselines, "#bytes", -redis.call("HSTRLEN", baselines, each))
      redis.call("HDEL", baselines, each)
    end
  end
  if isFull() then return end
end
redis.call("HSET", baselines, digest, ARGV[2])
redis.call("HINCRBY", baselines, "#bytes", bytes)
redis.call("PEXPIRE", baselines, ARGV[6])
