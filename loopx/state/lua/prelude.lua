-- The files of this folder are joined into one script, after the names of the keys and queues.
-- It has no rule about goals: only leases, alarms, and the counters that goals share.

local time = redis.call('TIME')
local NOW = tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)
local NONCE = ARGV[1]
local BATCH = 1000
local ANSWERS = {take = true, tick = true, pace = true, renew = true}

local check, write, read = {}, {}, {}

local function whole(number)
  return string.format('%.0f', number)
end
