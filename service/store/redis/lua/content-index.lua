-- Put before the scripts that use content.
--
-- The content index is a sorted set of "name size", scored by last use. Its first member, "#bytes", has the sum of
-- the sizes as a negative score: whichever keys are lost, the sum and its parts stay in step.

local function use(index, key, name, size, now, idle)
  if redis.call("ZADD", index, now, name .. " " .. size) == 1 then redis.call("ZINCRBY", index, -size, "#bytes") end
  redis.call("PEXPIRE", key, idle)
  redis.call("PEXPIRE", index, idle)
end

-- Evicts what is idle or over budget, and gives the names. One call's work is bounded; later calls finish it.
local function shed(index, prefix, now, idle, budget)
  local evicted = {}
  while #evicted < 1000 do
    local head = redis.call("ZRANGE", index, 0, 1, "WITHSCORES")
    if not head[3] or (-head[2] <= tonumber(budget) and tonumber(head[4]) > now - idle * 1000) then break end
    local name, size = string.match(head[3], "^(%S+) (%d+)$")
    redis.call("UNLINK", prefix .. name)
    redis.call("ZREM", index, head[3])
    redis.call("ZINCRBY", index, size, "#bytes")
    evicted[#evicted + 1] = name
  end
  return evicted
end
