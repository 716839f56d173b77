-- An alarm is named "turn/<goal>", "turn/<goal>/<turn key>", "poll/<goal>/<monitor>",
-- "forge/<goal>", "trigger/<id>", "notice/<id>", or after a topic.
-- It is in one place at a time: waiting in a due index, or rung and hinted on a queue.
--
-- Each stored format has indexes and queues of its own. A worker of format 1 knows nothing of
-- those of format 2, so it neither takes their hints nor drops their alarms.

local TURNS = {due = {K.due, K.due_v2}, queue = {QUEUE.turns, QUEUE.turns .. '.v2'}}
local MONITORS = {
  due = {K.due_monitors, K.due_monitors_v2}, queue = {QUEUE.monitors, QUEUE.monitors .. '.v2'},
}
local LANES = {K.lanes, K.lanes_v2}
-- A kind with no format has that of its goal.
local ALARMS = {
  turn = {lane = TURNS, task = 'loopx.turn', of_goal = true},
  poll = {lane = MONITORS, task = 'loopx.poll', of_goal = true},
  forge = {lane = MONITORS, task = 'loopx.forge', of_goal = true, format = 2},
  trigger = {lane = MONITORS, task = 'loopx.trigger', format = 2},
  notice = {lane = MONITORS, task = 'loopx.notice', format = 1},
}
local TOPIC_ALARM = {lane = TURNS, format = 1}
local hints_sent = 0

local function kind_of(alarm)
  return ALARMS[string.match(alarm, '^%a+')] or TOPIC_ALARM
end

local function goal_of(alarm)
  return string.match(alarm, '/([^/]*)')
end

local function format_of(alarm)
  local format = kind_of(alarm).format or (string.match(alarm, '^turn/.*/') and 2)
  return format or math.min(tonumber(redis.call('HGET', K.goal .. goal_of(alarm), 'schema')) or 1, 2)
end

local function format_of_queue(queue)
  return string.match(queue, '%.%a+%.v2') and 2 or 1
end

local function is_alive(site)
  return (tonumber(redis.call('ZSCORE', K.sites, site)) or 0) > NOW
end

-- A hint is a Celery message. Pushing it here makes it part of the commit that caused it.
local function push_hint(alarm, queue, kwargs)
  local args = '["' .. string.gsub(string.match(alarm, '/(.*)'), '/', '", "', 1) .. '"]'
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
  end
  for _, index in ipairs(kind_of(alarm).lane.due) do
    redis.call('ZREM', index, alarm)
  end
end

local function due_at(alarm)
  local due = kind_of(alarm).lane.due
  return tonumber(redis.call('ZSCORE', due[1], alarm) or redis.call('ZSCORE', due[2], alarm))
end

local function preferred_site(alarm)
  local site = kind_of(alarm).of_goal and redis.call('HGET', K.preferred, goal_of(alarm))
  return site and is_alive(site) and site
end

local function hint(alarm, site, kwargs)
  local format = format_of(alarm)
  local queue = kind_of(alarm).lane.queue[format] .. (site and '.' .. site or '')
  clear_alarm(alarm)
  redis.call('HSET', K.hinted, alarm, queue)
  redis.call('ZADD', K.ready .. queue, NOW, alarm)
  redis.call('SADD', LANES[format], queue)
  push_hint(alarm, queue, kwargs or '{}')
end

local function ring(alarm)
  local queue = redis.call('HGET', K.hinted, alarm)
  if not queue or format_of_queue(queue) ~= format_of(alarm) then
    hint(alarm, preferred_site(alarm))
  end
end

local function set_alarm(alarm, at)
  at = tonumber(at)
  if at and at <= NOW then
    return ring(alarm)
  end
  clear_alarm(alarm)
  if at then
    redis.call('ZADD', kind_of(alarm).lane.due[format_of(alarm)], at, alarm)
  end
end

write.alarm = set_alarm

-- Moves an alarm, if it is set, to where it belongs after its goal's format or site has changed.
function write.reroute(alarm)
  if redis.call('HEXISTS', K.hinted, alarm) == 1 then
    hint(alarm, preferred_site(alarm))
  else
    set_alarm(alarm, due_at(alarm))
  end
end

-- Only one of several hints for the same alarm gets to take it. It rings again unless it is reset.
function write.take(alarm, millis)
  if redis.call('HEXISTS', K.hinted, alarm) == 0 and (due_at(alarm) or math.huge) > NOW then
    return 0
  end
  set_alarm(alarm, NOW + millis)
  return 1
end

function write.forward(alarm, site, kwargs)
  if redis.call('HEXISTS', K.hinted, alarm) == 1 then
    hint(alarm, site, kwargs)
  end
end

-- A script of format 1 wakes any goal onto its own queues, through a topic. Its worker cannot read
-- a goal of format 2, and puts the alarm off for a minute. This finds such alarms, and rings them.
local function take_back(index)
  for _, alarm in ipairs(redis.call('ZRANGEBYSCORE', index, NOW + 45000, NOW + 60000, 'LIMIT', 0, BATCH)) do
    if format_of(alarm) == 2 then
      ring(alarm)
    end
  end
end

function read.rang_at(alarm)
  local queue = redis.call('HGET', K.hinted, alarm)
  return queue and redis.call('ZSCORE', K.ready .. queue, alarm)
end

-- A queue that is shorter than its list of rung alarms has lost hints. Send only that many.
local function top_up(lanes, grace)
  for _, queue in ipairs(redis.call('SMEMBERS', lanes)) do
    local ready = K.ready .. queue
    local site = string.match(queue, '%.(%x+)$')
    if site and not is_alive(site) then
      redis.call('DEL', queue)
      for _, alarm in ipairs(redis.call('ZRANGE', ready, 0, BATCH - 1)) do
        hint(alarm, preferred_site(alarm))
      end
    end
    local rung = redis.call('ZCARD', ready)
    local lost = math.min(rung - redis.call('LLEN', queue), BATCH)
    if rung == 0 then
      redis.call('SREM', lanes, queue)
    elseif lost > 0 then
      for _, alarm in ipairs(redis.call('ZRANGEBYSCORE', ready, 0, NOW - grace, 'LIMIT', 0, lost)) do
        push_hint(alarm, queue, '{}')
      end
    end
  end
end

function write.top_up(grace)
  for _, lanes in ipairs(LANES) do
    top_up(lanes, grace)
  end
end

-- The site counts as alive for `millis`, in which its worker starts.
function write.prefer_site(site, millis, ...)
  local preferred = redis.call('HGETALL', K.preferred)
  for i = 1, #preferred, 2 do
    if preferred[i + 1] == site or not is_alive(preferred[i + 1]) then
      redis.call('HDEL', K.preferred, preferred[i])
    end
  end
  redis.call('ZADD', K.sites, NOW + millis, site)
  for _, goal in ipairs({...}) do
    redis.call('HSET', K.preferred, goal, site)
    write.reroute('turn/' .. goal)
  end
end
