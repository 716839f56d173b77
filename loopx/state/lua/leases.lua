-- A lease is a few fields of the goal's hash. Renewing one does not change the goal's revision.
-- A turn that runs alone has the bare fields and the goal's own alarm. One that runs beside
-- others has its key after each field's name, and an alarm of its own.

local function lease_names(goal, turn_key, beside)
  if beside then
    return ':' .. turn_key, 'turn/' .. goal .. '/' .. turn_key
  end
  return '', 'turn/' .. goal
end

local function extend(goal, suffix, alarm, millis)
  redis.call('HSET', K.goal .. goal,
    'lease_until' .. suffix, whole(NOW + millis), 'seen_at' .. suffix, whole(NOW))
  set_alarm(alarm, NOW + millis)
end

function write.lease(goal, turn_key, beside, millis, started)
  local suffix, alarm = lease_names(goal, turn_key, beside == '1')
  redis.call('HSET', K.goal .. goal, 'turn' .. suffix, turn_key, 'started' .. suffix, started)
  extend(goal, suffix, alarm, millis)
end

function write.end_lease(goal, turn_key, beside)
  local s, alarm = lease_names(goal, turn_key, beside == '1')
  redis.call('HDEL', K.goal .. goal,
    'turn' .. s, 'lease_until' .. s, 'seen_at' .. s, 'started' .. s, 'usage' .. s)
  if beside == '1' then
    set_alarm(alarm, 'never')
  end
end

-- Returns the goal's status, or nothing if the lease has passed on.
function write.renew(goal, turn_key, millis, started, usage)
  local found = redis.call('HMGET', K.goal .. goal, 'turn', 'turn:' .. turn_key, 'status')
  if found[1] ~= turn_key and not found[2] then
    return false
  end
  local suffix, alarm = lease_names(goal, turn_key, found[2])
  if usage ~= '' then  -- The meter stores its own, which a slow renewal must not overwrite.
    redis.call('HSET', K.goal .. goal, 'usage' .. suffix, usage)
  end
  if started == '1' then
    redis.call('HSET', K.goal .. goal, 'started' .. suffix, started)
  end
  extend(goal, suffix, alarm, millis)
  return found[3]
end

function write.present(name, site, millis, description)
  local was_alive = (tonumber(redis.call('ZSCORE', K.alive, name)) or 0) > NOW
  redis.call('HSET', K.workers, name, description)
  redis.call('ZADD', K.alive, NOW + millis, name)
  redis.call('ZADD', K.sites, NOW + millis, site)
  redis.call('ZREMRANGEBYSCORE', K.sites, 0, NOW)
  for _, gone in ipairs(redis.call('ZRANGEBYSCORE', K.alive, 0, NOW)) do
    redis.call('ZREM', K.alive, gone)
    redis.call('HDEL', K.workers, gone)
  end
  if not was_alive then
    redis.call('HINCRBY', K.fleet, 'joins', 1)
    wake_topic(WORKERS_TOPIC)
  end
end

function read.workers()
  local names = redis.call('ZRANGEBYSCORE', K.alive, NOW + 1, '+inf')
  return #names > 0 and redis.call('HMGET', K.workers, unpack(names)) or {}
end
