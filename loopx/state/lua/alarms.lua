-- An alarm is named "turn/<goal>", "poll/<goal>/<monitor>", "notice/<id>", or after a topic.
-- It is in one place at a time: waiting in a due index, or rung and hinted on a queue.

local ALARMS = {
  turn = {due = K.due, queue = QUEUE.turns, task = 'loopx.turn'},
  poll = {due = K.due_monitors, queue = QUEUE.monitors, task = 'loopx.poll'},
  notice = {due = K.due_monitors, queue = QUEUE.monitors, task = 'loopx.notice'},
}
local TOPIC_ALARM = {due = K.due}
local hints_sent = 0

local function kind_of(alarm)
  return ALARMS[string.match(alarm, '^%a+')] or TOPIC_ALARM
end

-- A hint is a Celery message. Pushing it here makes it part of the commit that caused it.
local function push_hint(alarm, queue, kwargs)
  local args = '["' .. string.gsub(string.match(alarm, '/(.*)'), '/', '", "') .. '"]'
  hints_sent = hints_sent + 1
  local id = NONCE .. '-' .. hints_sent
  redis.call('LPUSH', queue, cjson.encode({
    body = '[' .. args .. ', ' .. kwargs .. ', {}]',
    ['content-type'] = 'application/json',
    ['content-encoding'] = 'utf-8',
    headers = {lang = 'py', task = kind_of(alarm).task, id = id, argsrepr = args, kwargsrepr = kwargs},
    properties = {delivery_tag = id, delivery_info = {exchange = '', routing_key = queue}},
  }))
end

local function clear_alarm(alarm)
  local queue = redis.call('HGET', K.hinted, alarm)
  if queue then
    redis.call('HDEL', K.hinted, alarm)
    redis.call('ZREM', K.ready .. queue, alarm)
  else
    redis.call('ZREM', kind_of(alarm).due, alarm)
  end
end

local function hint(alarm, queue, kwargs)
  clear_alarm(alarm)
  redis.call('HSET', K.hinted, alarm, queue)
  redis.call('ZADD', K.ready .. queue, NOW, alarm)
  redis.call('SADD', K.lanes, queue)
  push_hint(alarm, queue, kwargs)
end

local function ring(alarm)
  if redis.call('HEXISTS', K.hinted, alarm) == 0 then
    hint(alarm, kind_of(alarm).queue, '{}')
  end
end

local function set_alarm(alarm, at)
  at = tonumber(at)
  if at and at <= NOW then
    return ring(alarm)
  end
  clear_alarm(alarm)
  if at then
    redis.call('ZADD', kind_of(alarm).due, at, alarm)
  end
end

write.alarm = set_alarm

-- Only one of several hints for the same alarm gets to take it. It rings again unless it is reset.
function write.take(alarm, millis)
  local due = tonumber(redis.call('ZSCORE', kind_of(alarm).due, alarm))
  if redis.call('HEXISTS', K.hinted, alarm) == 0 and not (due and due <= NOW) then
    return 0
  end
  set_alarm(alarm, NOW + millis)
  return 1
end

function write.forward(alarm, site, kwargs)
  if redis.call('HEXISTS', K.hinted, alarm) == 1 then
    hint(alarm, kind_of(alarm).queue .. '.' .. site, kwargs)
  end
end

function read.rang_at(alarm)
  local queue = redis.call('HGET', K.hinted, alarm)
  return queue and redis.call('ZSCORE', K.ready .. queue, alarm)
end

-- A queue that is shorter than its list of rung alarms has lost hints. Send only that many.
function write.top_up(grace)
  for _, queue in ipairs(redis.call('SMEMBERS', K.lanes)) do
    local ready = K.ready .. queue
    local site = string.match(queue, '%.%a+%.(%x+)$')
    if site and (tonumber(redis.call('ZSCORE', K.sites, site)) or 0) <= NOW then
      redis.call('DEL', queue)
      for _, alarm in ipairs(redis.call('ZRANGE', ready, 0, BATCH - 1)) do
        hint(alarm, kind_of(alarm).queue, '{}')
      end
    end
    local rung = redis.call('ZCARD', ready)
    local lost = math.min(rung - redis.call('LLEN', queue), BATCH)
    if rung == 0 then
      redis.call('SREM', K.lanes, queue)
    elseif lost > 0 then
      for _, alarm in ipairs(redis.call('ZRANGEBYSCORE', ready, 0, NOW - grace, 'LIMIT', 0, lost)) do
        push_hint(alarm, queue, '{}')
      end
    end
  end
end
