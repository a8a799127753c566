-- Put before the scripts that need a stamp or the marks.
--
-- A shard's marks are one sorted set, scored by stamp. Two more members live in it, so that they are lost together
-- with the marks: "#clock", the last stamp given, and "#born", before which the set can vouch for nothing.

-- Returns: a new stamp, the birth stamp, and whether this is the first stamp of its second.
-- It always writes first, so that a replica or a full Redis fails here, before anything is read or changed.
local function stamp(marks, ttl)
  local time = redis.call("TIME")
  local state = redis.call("ZMSCORE", marks, "#clock", "#born", "#own")
  local last, born = tonumber(state[1]) or 0, tonumber(state[2])
  local now = math.max(time[1] * 1000000 + time[2], last + 1)
  redis.call("ZADD", marks, now, "#clock")
  if not born then
    born = now
    redis.call("ZADD", marks, born, "#born")
  end
  local newSecond = born == now or math.floor(now / 1000000) > math.floor(last / 1000000)
  if newSecond or isPromoted(state[3]) then born = claim(marks, now, last, born, state[3]) end
  if newSecond then redis.call("PEXPIRE", marks, ttl) end
  return now, born, newSecond
end

local function markCount(marks)
  return redis.call("ZCOUNT", marks, 0, GUARD - 1) - 2
end

-- Returns: name, stamp, name, stamp... for the marks that are set, among the space-separated `names`.
local function marksAmong(marks, names)
  local found = {}
  if markCount(marks) == 0 then return found end
  local wanted = {}
  for name in string.gmatch(names, "%S+") do wanted[#wanted + 1] = name end
  if #wanted == 0 then return found end
  for i, score in ipairs(redis.call("ZMSCORE", marks, unpack(wanted))) do
    if score then
      found[#found + 1] = wanted[i]
      found[#found + 1] = tonumber(score)
    end
  end
  return found
end
