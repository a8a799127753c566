-- Makes a listing the latest of its name and of its lineage. Each is stored as "begunAt content address narrowed".
-- KEYS: marks, the latest by name, the changes by name, the latest by lineage, the baselines by digest
-- ARGV: shard TTL, name, lineage, the listing, whether it is a key's, most names, most lineages, TTL
-- Returns: a stamp, whether it has a baseline, and what the lineage had. Or nothing, if it is not noted.
local now = stamp(KEYS[1], ARGV[1])
local latest, changes, lineages = KEYS[2], KEYS[3], KEYS[4]
local name, lineage, listing, byApiKey, mostNames, mostLineages, ttl = unpack(ARGV, 2)

local function begunAt(stored)
  return tonumber(string.match(stored, "^%d+"))
end

local function addressOf(stored)
  return string.match(stored, "^%d+ %S+ (%S+)")
end

local function keep(key, field)
  local earlier = redis.call("HGET", key, field)
  if not earlier or begunAt(earlier) <= begunAt(listing) then redis.call("HSET", key, field, listing) end
  return earlier
end

local function isFull(key, field, most)
  return redis.call("HEXISTS", key, field) == 0 and redis.call("HLEN", key) >= tonumber(most)
end

local stored = redis.call("HGET", latest, name)
local isStranger = byApiKey == "0" and stored and addressOf(stored) ~= addressOf(listing)
if isStranger and redis.call("HEXISTS", lineages, lineage) == 0 then return false end
if isFull(latest, name, mostNames) then
  if byApiKey == "0" then return false end
  local all, oldest = redis.call("HGETALL", latest), 2
  for i = 4, #all, 2 do
    if begunAt(all[i]) < begunAt(all[oldest]) then oldest = i end
  end
  for _, key in ipairs({ latest, changes }) do redis.call("HDEL", key, all[oldest - 1]) end
end
if not (isStranger and addressOf(stored)) then keep(latest, name) end
if byApiKey == "1" and isFull(lineages, lineage, mostLineages) then
  redis.call("HDEL", lineages, redis.call("HRANDFIELD", lineages))
end
local earlier = not isFull(lineages, lineage, mostLineages) and keep(lineages, lineage)
for i = 2, 5 do redis.call("PEXPIRE", KEYS[i], ttl) end
return { now, redis.call("HEXISTS", KEYS[5], string.match(listing, "^%d+ ([^. ]+)")), earlier }
