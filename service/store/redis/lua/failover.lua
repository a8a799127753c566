-- Put before marks.lua. docs/architecture.md tells how an invalidation survives a failover.
--
-- Three members of a shard's marks say whose the shard is:
--   "#primary"  a part of the replication id, which Redis makes anew at each start and each promotion
--   "#own"      1 on the primary that has claimed the shard, and 0 on its replicas
--   "#settled"  in ms: before then, someone may still be using the former primary
-- Each score has GUARD added, which is past any stamp, so that it is not pruned as an old mark.
local GUARD = 8e15

-- Longer than the lease in failover.ts.
local SETTLE_MS = 4000

-- Every script is given it last.
local connectionAgeMs = table.remove(ARGV)

local function msOf(stamp)
  return math.ceil(stamp / 1000)
end

-- Returns nothing where INFO is refused.
local function primaryId()
  local _, info = pcall(redis.call, "INFO", "replication")
  local digits = string.match(tostring(info), "master_replid:(%x+)")
  return digits and GUARD + tonumber(string.sub(digits, 1, 6), 16) * 2 ^ 24 + tonumber(string.sub(digits, 7, 12), 16)
end

local function isPromoted(ownScore)
  return tonumber(ownScore) == GUARD
end

-- Another process may have acknowledged a mark that this one lacks, so its shard can vouch for nothing older.
-- `last` is the shard's previous stamp. Returns the birth stamp.
local function claim(marks, now, last, born, ownScore)
  local id, known = primaryId(), tonumber(redis.call("ZSCORE", marks, "#primary"))
  local isAnothers
  if id then
    isAnothers = known and known ~= id
    redis.call("ZADD", marks, id, "#primary")
  else
    -- Nothing else shows a restart, so a new connection counts as one.
    isAnothers = born < now and math.max(last, born) < now - connectionAgeMs * 1000
  end
  if isAnothers or isPromoted(ownScore) then
    born = now + SETTLE_MS * 1000
    redis.call("ZADD", marks, born, "#born", GUARD + msOf(born), "#settled")
  end
  -- The second write stays on this node, so a replica that is promoted finds the first at once.
  redis.call("ZADD", marks, GUARD, "#own")
  local isKeptHere = pcall(redis.set_repl, redis.REPL_NONE)
  redis.call("ZADD", marks, GUARD + 1, "#own")
  if isKeptHere then redis.set_repl(redis.REPL_ALL) end
  return born
end
