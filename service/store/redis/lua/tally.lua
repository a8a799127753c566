-- Adds a batch to one bucket of each tier, unless it has been added before.
-- KEYS: marks, the sender's last serial, the time of the first count
-- ARGV: shard TTL, the batch as JSON (see redis-tallies.ts)
local batch = cjson.decode(ARGV[2])
local at = math.floor(stamp(KEYS[1], ARGV[1]) / 1000) - batch.ageMs
if batch.serial <= tonumber(redis.call("GET", KEYS[2]) or 0) then return end
redis.call("SET", KEYS[2], batch.serial, "PX", batch.serialTtlMs)
redis.call("SET", KEYS[3], math.min(at, tonumber(redis.call("GET", KEYS[3]) or at)), "PX", batch.sinceTtlMs)

local function add(key, prefix, counts)
  for field, count in pairs(counts) do redis.call("HINCRBY", key, prefix .. field, count) end
end

for _, tier in ipairs(batch.tiers) do
  local index = math.floor(at / tier.bucketMs)
  local key, basicKey = tier.prefix .. index, tier.basicPrefix .. index
  add(basicKey, "", batch.basic)
  add(key, "", batch.totals)
  for _, server in ipairs(batch.servers) do
    local id = server.id
    if id ~= "" and redis.call("HEXISTS", key, id .. " ") == 0 then
      if tonumber(redis.call("HGET", key, "#names") or 0) < batch.mostNames then
        redis.call("HSET", key, id .. " ", server.name)
        redis.call("HINCRBY", key, "#names", 1)
      else
        id = ""
      end
    end
    add(key, id .. " ", server.counts)
  end
  for _, each in ipairs({ key, basicKey }) do redis.call("PEXPIRE", each, tier.bucketMs * (tier.kept + 1)) end
end
