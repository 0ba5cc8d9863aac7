-- Apply one step of a write, once however often it arrives.
--
-- A failed script keeps its earlier writes, so everything that can fail comes before the first.
-- Returns the number of steps done, or the name of a refusal.

local facts, states, members, marker = unpack(KEYS)
local table_id, fingerprint, started, lifetime, step, action, texts, incoming = unpack(ARGV)

local STATE, STATE_BYTES = '<dddB', 25  -- count, head, tail, floating: see states.py
local INTEGER_LIMIT = 2 ^ 104
local pack, read, abs = struct.pack, struct.unpack, math.abs

-- Knuth's TwoSum: the rounded sum, and exactly what the rounding lost.
local function two_sum(a, b)
  local sum = a + b
  if sum - sum ~= 0 then return sum, 0 end  -- infinite or NaN
  local part = sum - a
  return sum, (a - (sum - part)) + (b - part)
end

-- Each takes two numbers as (head, tail, floating) and gives one.
local combine = {}

function combine.add(head, tail, floating, new_head, new_tail, new_floating)
  local sum, lost = two_sum(head, new_head)
  head, tail = two_sum(sum, tail + new_tail + lost)
  return head, tail, floating == 1 and 1 or new_floating
end

local function pick(sign)
  return function(head, tail, floating, new_head, new_tail, new_floating)
    local lead = new_head == head and new_tail - tail or new_head - head
    -- A stored NaN stays, as no comparison with it holds.
    if new_head ~= new_head or sign * lead > 0 then return new_head, new_tail, new_floating end
    return head, tail, floating
  end
end

combine.min, combine.max = pick(-1), pick(1)

local function split(joined)
  local items, n = {}, 0
  for item in string.gmatch(joined, '[^\253]+') do
    n = n + 1
    items[n] = item
  end
  return items
end

-- The arguments of HSET, or nil if an integer would no longer be exact.
local function merged_states(fields, f)
  local stored, arguments = redis.call('HMGET', states, unpack(fields)), {}
  for i = 1, #fields do
    local state, at = stored[i], (i - 1) * STATE_BYTES + 1
    local count, head, tail, floating = 0, 0, 0, 0
    if state then count, head, tail, floating = read(STATE, state) end
    if count == 0 then
      state = string.sub(incoming, at, at + STATE_BYTES - 1)
    else
      local new_count, new_head, new_tail, new_floating = read(STATE, incoming, at)
      if new_count > 0 then
        head, tail, floating = f(head, tail, floating, new_head, new_tail, new_floating)
        if floating == 0 and abs(head) >= INTEGER_LIMIT then return nil end
        state = pack(STATE, count + new_count, head, tail, floating)
      end
    end
    arguments[2 * i - 1], arguments[2 * i] = fields[i], state
  end
  return arguments
end

local function scored(items)
  local arguments = {}
  for i = 1, #items do
    arguments[2 * i - 1], arguments[2 * i] = '0', items[i]
  end
  return arguments
end

if redis.call('HGET', facts, 'id') ~= table_id then return 'deleted' end

local recorded, done = unpack(redis.call('HMGET', marker, 'fingerprint', 'done'))
step, done = tonumber(step), tonumber(done) or 0
if recorded and recorded ~= fingerprint then return 'other data' end
if step < done then return done end
-- After its lifetime, the lack of a marker no longer shows that the step was never applied.
local late = not recorded and tonumber(redis.call('TIME')[1]) >= started + lifetime
if late or step > done then return 'forgotten' end

if action == 'members' then
  redis.call('ZADD', members, unpack(scored(split(texts))))
else
  local arguments = merged_states(split(texts), combine[action])
  if not arguments then return 'overflow' end
  redis.call('HSET', states, unpack(arguments))
end
redis.call('HSET', marker, 'fingerprint', fingerprint, 'done', step + 1)
redis.call('EXPIRE', marker, lifetime)
return step + 1
