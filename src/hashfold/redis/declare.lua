-- Record facts about a table, unless any of them contradicts what is already recorded.
--
-- KEYS: the table's facts.
-- ARGV: an id for the table should it be new, then names and values in turn.
-- Returns the server's clock in seconds, then the recorded names and values in turn.

local agrees, news = true, false
for i = 2, #ARGV, 2 do
  local recorded = redis.call('HGET', KEYS[1], ARGV[i])
  if not recorded then
    news = true
  elseif recorded ~= ARGV[i + 1] then
    agrees = false
  end
end

if agrees and news then
  redis.call('HSETNX', KEYS[1], 'id', ARGV[1])
  redis.call('HSET', KEYS[1], unpack(ARGV, 2))
end
return {redis.call('TIME')[1], unpack(redis.call('HGETALL', KEYS[1]))}
