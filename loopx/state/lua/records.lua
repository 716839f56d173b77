-- Steps that any record can use.

function check.expect(key, field, value)
  return (redis.call('HGET', key, field) or '') == value
end

write.write = redis.call
read.read = redis.call

function write.stamp(key, field)
  redis.call('HSET', key, field, whole(NOW))
end

-- Keeps the address of the primary, and the time at which it last changed.
function write.note_primary(address)
  local before = redis.call('HGET', K.fleet, 'primary')
  if before ~= address then
    redis.call('HSET', K.fleet, 'primary', address, 'primary_at', before and whole(NOW) or 0)
  end
end

-- Redis checks its memory only at a script's first write, and lets a deletion through. Renewing
-- and settling start with this, so that a full server stops new turns and loses no paid one.
function write.even_if_full()
  redis.call('DEL', K.prefix)
end

function write.remember(key, operation, millis)
  redis.call('ZADD', key, NOW + millis, operation)
  redis.call('ZREMRANGEBYSCORE', key, 0, NOW)
  redis.call('PEXPIREAT', key, redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2])
end

-- Books a time at least `gap` after the last, with at most `most` in any minute. Returns the wait.
function write.pace(key, gap, most, longest)
  local function booked(back)
    return tonumber(redis.call('ZRANGE', key, -back, -back, 'WITHSCORES')[2]) or 0
  end
  local at = math.max(NOW, booked(1) + gap, booked(tonumber(most)) + 60000)
  if at - NOW <= tonumber(longest) then
    redis.call('ZADD', key, at, NONCE)
    redis.call('ZREMRANGEBYSCORE', key, 0, NOW - 60000)
    redis.call('PEXPIREAT', key, whole(at + 60000))
    return at - NOW
  end
end

-- The log is capped by bytes. Its chunks are counted, so that a reader can follow it.
function write.log(goal, key, limit, chunk)
  local record = K.goal .. goal
  if redis.call('EXISTS', record) == 0 then
    return
  end
  redis.call('RPUSH', key, chunk)
  redis.call('HINCRBY', record, 'log_count', 1)
  local size = redis.call('HINCRBY', record, 'log_bytes', #chunk)
  while size > tonumber(limit) and redis.call('LLEN', key) > 1 do
    size = redis.call('HINCRBY', record, 'log_bytes', -#redis.call('LPOP', key))
  end
end

function read.after(goal, key, counter, seen, most)
  local total = tonumber(redis.call('HGET', K.goal .. goal, counter)) or 0
  local wanted = math.min(total - seen, tonumber(most))
  return {total, wanted > 0 and redis.call('LRANGE', key, -wanted, -1) or {}}
end
