-- A goal that waits for something outside itself is listed under that topic, and has no timer.

local RECHECK = 1000

local function stop_waiting(goal)
  local topics = redis.call('HGET', K.goal .. goal, 'waits')
  if topics then
    for topic in string.gmatch(topics, '%S+') do
      redis.call('ZREM', K.waiting .. topic, goal)
    end
    redis.call('HDEL', K.goal .. goal, 'waits', 'wants')
  end
end

local function wake_goal(goal, topic)
  redis.call('ZREM', K.waiting .. topic, goal)
  stop_waiting(goal)
  ring('turn/' .. goal)
end

local function wake_all(topic)
  for _, goal in ipairs(redis.call('ZRANGE', K.waiting .. topic, 0, -1)) do
    wake_goal(goal, topic)
  end
end

local function check_again(topic, at)
  redis.call('ZADD', K.due, 'LT', at, topic)
end

-- Room in a pool goes to the goals that fit, longest unserved first, and wakes no others.
local function offer_room(topic)
  local pool, woken = load_pool(string.match(topic, '/(.*)')), false
  for _, goal in ipairs(redis.call('ZRANGE', K.waiting .. topic, 0, BATCH - 1)) do
    if pool.used[1] + pool.reserved[1] >= pool.limit[1] then
      break
    end
    local wanted = wants_of(goal)
    if take_room(pool, wanted) then
      wake_goal(goal, topic)
      woken = true
    elseif fits_in_time(pool, wanted) then
      break
    end
  end
  if pool.reserved[1] == 0 then  -- Those who hoped for reserved room find out that it is spent.
    wake_all('spent/' .. string.match(topic, '/(.*)'))
  end
  return woken and NOW + RECHECK or pool.renews_at
end

local function offer_folder(topic)
  if redis.call('HEXISTS', K.folders, topic) == 0 then
    wake_goal(redis.call('ZRANGE', K.waiting .. topic, 0, 0)[1], topic)
    return NOW + RECHECK
  end
end

local OFFERS = {pool = offer_room, folder = offer_folder}

-- A goal that was offered something may not take it, so the rest are offered it again soon.
local function wake_topic(topic)
  local waiting = K.waiting .. topic
  if redis.call('EXISTS', waiting) == 0 then
    return
  end
  local offer = OFFERS[string.match(topic, '^%a+')]
  if not offer then
    return wake_all(topic)
  end
  local again = offer(topic)
  if again and redis.call('EXISTS', waiting) == 1 then
    check_again(topic, again)
  end
end

write.wake_topic = wake_topic

function write.stop_waiting(goal)
  local pool = string.match(redis.call('HGET', K.goal .. goal, 'waits') or '', '^pool/%S+')
  stop_waiting(goal)
  if pool and redis.call('EXISTS', K.waiting .. pool) == 1 then
    check_again(pool, NOW)  -- The pool may have been keeping room for this goal.
  end
end

function write.wait(goal, served_at, wants, topics)
  redis.call('HSET', K.goal .. goal, 'waits', topics, 'wants', wants)
  for topic in string.gmatch(topics, '%S+') do
    redis.call('ZADD', K.waiting .. topic, served_at, goal)
    if string.match(topic, '^pool/') then
      check_again(topic, NOW)  -- Room may have come since the pool was read.
    end
  end
end

-- Rings the alarms of a lane that are due. Returns 1 if there may be more.
function write.tick(name)
  local lane, more = name == 'turns' and TURNS or MONITORS, 0
  take_back(lane.due[1])
  for _, index in ipairs(lane.due) do
    local alarms = redis.call('ZRANGEBYSCORE', index, 0, NOW, 'LIMIT', 0, BATCH)
    for _, alarm in ipairs(alarms) do
      redis.call('ZREM', index, alarm)
      if kind_of(alarm).task then
        ring(alarm)
      else
        wake_topic(alarm)
      end
    end
    more = #alarms == BATCH and 1 or more
  end
  return more
end
