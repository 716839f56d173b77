-- A lease is a few fields of the goal's hash. Renewing one does not change the goal's revision.

local function extend(goal, millis)
  redis.call('HSET', K.goal .. goal, 'lease_until', whole(NOW + millis), 'seen_at', whole(NOW))
  set_alarm('turn/' .. goal, NOW + millis)
end

function write.lease(goal, turn_key, millis, started)
  redis.call('HSET', K.goal .. goal, 'turn', turn_key, 'started', started)
  extend(goal, millis)
end

function write.end_lease(goal)
  redis.call('HDEL', K.goal .. goal, 'turn', 'lease_until', 'seen_at', 'started', 'usage')
end

-- Returns the goal's status, or nothing if the lease has passed on. A turn's key holds its epoch.
function write.renew(goal, turn_key, millis, started, usage)
  local held = redis.call('HMGET', K.goal .. goal, 'turn', 'status')
  if held[1] ~= turn_key then
    return false
  end
  redis.call('HSET', K.goal .. goal, 'usage', usage)
  if started == '1' then
    redis.call('HSET', K.goal .. goal, 'started', started)
  end
  extend(goal, millis)
  return held[2]
end

function write.present(name, site, millis, description)
  local was_alive = (tonumber(redis.call('ZSCORE', K.alive, name)) or 0) > NOW
  redis.call('HSET', K.workers, name, description)
  redis.call('ZADD', K.alive, NOW + millis, name)
  redis.call('ZADD', K.sites, 'GT', NOW + millis, site)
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
