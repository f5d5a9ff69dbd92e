-- The transactions of table.py, run inside Redis.
--
-- KEYS: the format's, the receipt's, and then the operations' keys, in order.
-- ARGV: the format, the time, the request's number, the seconds to keep its receipt, and the
-- transactions as JSON: lists of operations, each an object.
-- A value is a hash of "value" and "until". A counter is a hash from each expiry to an amount.
-- Numbers travel as text, because cjson would round them.
--
-- A request that changes anything leaves its number and outcomes as a receipt. Sent again with no
-- transactions, it only asks for that receipt, and if there is none it can never be applied.

local format = redis.call("GET", KEYS[1])
if not format then
  redis.call("SET", KEYS[1], ARGV[1])
elseif format ~= ARGV[1] then
  return redis.error_reply("the data has format " .. format .. "; this release reads " .. ARGV[1])
end

local now, request, described = tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[5]

local function keep_receipt(outcomes)
  redis.call("HSET", KEYS[2], "request", ARGV[3], "outcomes", cmsgpack.pack(outcomes))
  redis.call("EXPIRE", KEYS[2], ARGV[4])
end

if (tonumber(redis.call("HGET", KEYS[2], "request")) or -1) >= request then
  return cmsgpack.unpack(redis.call("HGET", KEYS[2], "outcomes"))
elseif not described then
  keep_receipt(false)
  return false
end

local function value_of(key)
  local entry = redis.call("HMGET", key, "value", "until")
  return entry[1] and tonumber(entry[2]) > now and entry[1]
end

local function sum_of(key)
  local parts, sum = redis.call("HGETALL", key), 0
  for i = 1, #parts, 2 do
    if tonumber(parts[i]) > now then
      sum = sum + tonumber(parts[i + 1])
    else
      redis.call("HDEL", key, parts[i])
    end
  end
  return sum
end

-- Capped at 3,000 years, since PEXPIRE would refuse a huge number halfway through a transaction.
local function milliseconds_to(moment)
  return math.min(math.max(math.ceil((tonumber(moment) - now) * 1000), 1), 1e14 - 1)
end

local function look(key, op)
  if op.kind == "Add" then
    local sum = sum_of(key)
    return string.format("%.0f", sum), not op.limit or sum + tonumber(op.amount) <= tonumber(op.limit)
  elseif op.kind == "Get" then
    return value_of(key), true
  elseif op.kind == "Expect" then
    local value = value_of(key)
    if op.start then
      return value, value and string.sub(value, 1, #op.start) == op.start
    end
    return value, not value
  end
  return false, true
end

local function change(key, op)
  if op.kind == "Put" then
    redis.call("HSET", key, "value", op.value, "until", op["until"])
    redis.call("PEXPIRE", key, milliseconds_to(op["until"]))
  elseif op.kind == "Delete" then
    redis.call("DEL", key)
  elseif op.kind == "Add" and op.amount ~= "0" and tonumber(op["until"]) > now then
    if redis.call("HINCRBY", key, op["until"], op.amount) <= 0 then
      redis.call("HDEL", key, op["until"])
    elseif redis.call("PTTL", key) < milliseconds_to(op["until"]) then
      redis.call("PEXPIRE", key, milliseconds_to(op["until"]))
    end
  end
end

local outcomes, first_key, changed = {}, 2, false
for t, operations in ipairs(cjson.decode(described)) do
  local found, failed = {}, -1
  for i, op in ipairs(operations) do
    local holds = true
    found[i] = false
    if failed < 0 then
      found[i], holds = look(KEYS[first_key + i], op)
    end
    if not holds then
      failed = i - 1
    end
  end
  if failed < 0 then
    for i, op in ipairs(operations) do
      change(KEYS[first_key + i], op)
      changed = changed or op.kind == "Put" or op.kind == "Delete" or (op.amount or "0") ~= "0"
    end
  end
  first_key = first_key + #operations
  outcomes[t] = { failed, found }
end
if changed then
  keep_receipt(outcomes)
end
return outcomes
