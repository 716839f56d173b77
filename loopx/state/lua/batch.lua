-- Runs a batch. ARGV is a nonce, then each step as its argument count, its name and its arguments.
-- The caller puts checks first, as Redis cannot roll back, then writes, then reads.

local outcome, results = 'ok', {}
local position = 2
while position <= #ARGV do
  local last = position + 1 + tonumber(ARGV[position])
  local name = ARGV[position + 1]
  if name == 'once' then
    if redis.call('ZSCORE', ARGV[position + 2], ARGV[position + 3]) then
      outcome = 'repeated'
    end
  elseif read[name] then
    results[#results + 1] = read[name](unpack(ARGV, position + 2, last)) or false
  elseif check[name] then
    if outcome == 'ok' and not check[name](unpack(ARGV, position + 2, last)) then
      return {'conflict', NOW, {}}
    end
  elseif outcome == 'ok' then
    local result = write[name](unpack(ARGV, position + 2, last))
    if ANSWERS[name] then
      results[#results + 1] = result or false
    end
  end
  position = last + 1
end
return {outcome, NOW, results}
