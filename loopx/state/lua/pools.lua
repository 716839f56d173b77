-- The counters of a budget that several goals share. Amounts are {turns, tokens, micros}.

local MARKS_KEPT = 1000
local LOOKED_AT = 20

local function amounts(text)
  local turns, tokens, micros = string.match(text, '(%d+) (%d+) (%d+)')
  return {tonumber(turns), tonumber(tokens), tonumber(micros)}
end

local function load_pool(name)
  local f = redis.call('HMGET', K.pool .. name, 'turns', 'tokens', 'micros',
    'spent_turns', 'spent_tokens', 'spent_micros',
    'reserved_turns', 'reserved_tokens', 'reserved_micros', 'window', 'forgotten_at')
  local pool = {limit = {}, spent = {}, reserved = {}, used = {}, window = tonumber(f[10])}
  for d = 1, 3 do
    pool.limit[d] = tonumber(f[d]) or math.huge
    pool.spent[d] = tonumber(f[d + 3]) or 0
    pool.reserved[d] = tonumber(f[d + 6]) or 0
  end
  -- What a window holds is the total now, less the total just before its oldest charge.
  local before, forgotten_at = {0, 0, 0}, tonumber(f[11]) or 0
  if pool.window and forgotten_at > NOW - pool.window then
    pool.renews_at = forgotten_at + pool.window
  elseif pool.window then
    local oldest = redis.call('ZRANGEBYSCORE', K.pool_marks .. name,
      NOW - pool.window + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
    before = oldest[1] and amounts(oldest[1]) or pool.spent
    pool.renews_at = oldest[1] and tonumber(oldest[2]) + pool.window
  end
  for d = 1, 3 do
    pool.used[d] = pool.spent[d] - before[d]
  end
  return pool
end

local function take_room(pool, wanted)
  for d = 1, 3 do
    if pool.used[d] + pool.reserved[d] + wanted[d] > pool.limit[d] then
      return false
    end
  end
  for d = 1, 3 do
    pool.reserved[d] = pool.reserved[d] + wanted[d]
  end
  return true
end

local function add(name, counter, text, sign)
  local amount = amounts(text)
  for d, dimension in ipairs({'_turns', '_tokens', '_micros'}) do
    if amount[d] > 0 then
      redis.call('HINCRBY', K.pool .. name, counter .. dimension, whole(sign * amount[d]))
    end
  end
end

function check.pool_has_room(name, wanted)
  return take_room(load_pool(name), amounts(wanted))
end

function write.reserve(name, wanted)
  add(name, 'reserved', wanted, 1)
end

function write.release(name, reserved, charged)
  add(name, 'reserved', reserved, -1)
  if amounts(charged)[1] == 0 then
    return
  end
  local pool, marks = load_pool(name), K.pool_marks .. name
  -- Padded, so that the marks of one millisecond sort in the order in which they were made.
  redis.call('ZADD', marks, NOW, string.format('%016.0f %.0f %.0f', unpack(pool.spent)))
  add(name, 'spent', charged, 1)
  for _ = 1, math.min(redis.call('ZCARD', marks) - MARKS_KEPT, 2) do
    local oldest = redis.call('ZRANGE', marks, 0, 0, 'WITHSCORES')
    if tonumber(oldest[2]) <= NOW - (pool.window or 0) then
      redis.call('ZREM', marks, oldest[1])
      redis.call('HSET', K.pool .. name, 'forgotten_at', oldest[2])
    end
  end
end

local function wants_of(goal)
  return amounts(redis.call('HGET', K.goal .. goal, 'wants') or '1 0 0')
end

-- Whether a turn that does not fit now can, if those behind it stop taking the room.
local function fits_in_time(pool, wanted)
  local unreserved = {limit = pool.limit, used = pool.used, reserved = {0, 0, 0}}
  return pool.window or take_room(unreserved, wanted)
end

-- With no window, only reserved room comes back, and those who hope for it have a line of their own.
local function first_in_line(pool, name)
  local line = K.waiting .. (pool.window and 'pool/' or 'spent/') .. name
  local waiters = redis.call('ZRANGE', line, 0, pool.window and 0 or LOOKED_AT - 1, 'WITHSCORES')
  for i = 1, #waiters, 2 do
    local wanted = wants_of(waiters[i])
    if fits_in_time(pool, wanted) then
      return waiters[i], waiters[i + 1], wanted
    end
  end
end

function read.pool(name)
  local pool = load_pool(name)
  local fields = redis.call('HGETALL', K.pool .. name)
  return {fields, pool.used, pool.renews_at or false, first_in_line(pool, name)}
end
